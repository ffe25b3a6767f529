// The downloads of models. The server runs them, and any tab can ask how far they are.

import { call } from "./api.js";
import { Pacer } from "./pace.js";
import { listModels, modelNamed } from "./server.js";
import { signal } from "./signal.js";

const POLL_MS = 400;

/** Each one's `name`, `state`, bytes (`completed`, `total`), and in the end its `model` or `error`. */
export let downloads = [];
/** The short names of models that fit the server. */
export let suggested = [];
export const downloadChanged = signal();

const request = (action, name) => call("POST", "page/download", { action, name });

const poller = new Pacer(async () => {
  const answer = await request("list").catch(() => null); // losing sight of one does not end it
  const isNew = ({ model }) => model && !modelNamed(model) && !downloads.some((known) => known.model === model);
  if (answer?.downloads.some(isNew)) await listModels();
  if (answer) ({ downloads, suggested } = answer);
  downloadChanged.emit();
  if (downloads.some(({ state }) => state === "running")) poller.soon();
}, POLL_MS);

export const followDownload = () => poller.now();

/** The `offer` of what would be downloaded, or the `model` if the server has it. */
export const offerOf = (name) => request("offer", name);
export const pull = (name) => request("start", name).finally(followDownload);
export const cancel = (name) => request("cancel", name).finally(followDownload);

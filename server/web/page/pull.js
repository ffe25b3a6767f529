// The download of a model. The server runs one at a time, and any tab can ask how far it is.

import { call } from "./api.js";
import { Pacer } from "./pace.js";
import { listModels } from "./server.js";
import { signal } from "./signal.js";

const POLL_MS = 400;
const FORGOTTEN = { message: "The server was restarted. Download it again to go on from where it stopped." };

/** The last one's `name`, its bytes (`completed`, `total`), and in the end its `model` or `error`. */
export let download = null;
export const downloadChanged = signal();

let unsent; // the name that the next request starts

export const isDownloading = () => download !== null && !download.model && !download.error;

async function ask(name) {
  try {
    const { download: known } = await call("POST", "page/download", { name });
    if (known?.model) await listModels();
    return known ?? (isDownloading() ? { ...download, error: FORGOTTEN } : download);
  } catch ({ message, code }) {
    return name ? { name, error: { message, code } } : download; // losing sight of it does not end it
  }
}

const poller = new Pacer(async () => {
  const name = unsent;
  unsent = undefined;
  const answer = await ask(name);
  if (!unsent) download = answer;
  downloadChanged.emit();
  if (isDownloading()) poller.soon();
}, POLL_MS);

export const followDownload = () => poller.now();

export function pull(name) {
  [download, unsent] = [{ name }, name];
  downloadChanged.emit();
  followDownload();
}

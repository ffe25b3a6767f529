// What the page knows of the server: whether it is up, its models, and how far they have loaded.

import { call, currentKey, NEEDS_KEY } from "./api.js";
import { asOwner } from "./key.js";
import { sleep } from "./pace.js";
import { ofBrowser } from "./preferences.js";
import { signal } from "./signal.js";

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 5000;
const TIMEOUT_MS = 10_000;

export const server = {
  up: true,
  refusal: null, // why the models could not be listed
  models: null, // every model file, damaged ones too, once the server has listed them
  loaded: [], // from /health
  changed: signal(),
  locked: signal(), // it answers nothing without the key
  returned: signal(), // it can be used again, after an outage or a refusal
};

export const modelNamed = (id) => server.models?.find((model) => model.id === id);

export const chatModels = () => (server.models ?? []).filter(({ kind }) => kind === "chat").map(({ id }) => id);

/** The one for a new chat. */
export function usualModel() {
  const ids = chatModels();
  const wishes = [ofBrowser.get("model"), server.models?.find((model) => model.default)?.id];
  return wishes.find((id) => ids.includes(id)) ?? ids[0];
}

/** Why a chat cannot go to this model, if that is known. */
export function whyUnusable(id) {
  if (!server.models || server.refusal || modelNamed(id)?.kind === "chat") return null;
  if (!id) return "There is no chat model yet.";
  return `The model ${id} ${modelNamed(id)?.kind === "invalid" ? "is damaged" : "is no longer on the server"}.`;
}

export const stageOf = (id) => server.loaded.find((model) => model.id === id);

const readyModels = () => server.loaded.map((model) => model.state === "ready" && model.id).join();

export async function listModels(signal) {
  const [refused, key] = [server.refusal, currentKey()];
  try {
    server.models = (await call("GET", "v1/models?all=true", undefined, signal)).data;
    server.refusal = null;
    if (refused) server.returned.emit();
  } catch (error) {
    if (key !== currentKey()) return; // the new key's own request will tell
    if (error.code !== "unreachable") server.refusal = error;
    if (error.code === NEEDS_KEY) server.locked.emit();
  }
  server.changed.emit();
}

async function check() {
  const [wasUp, wereReady] = [server.up, readyModels()];
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  const health = await call("GET", "health", undefined, timeout).catch(() => null);
  server.up = health !== null;
  server.loaded = health?.models ?? [];
  if (server.up && !wasUp) server.returned.emit();
  if (server.up && (!wasUp || wereReady !== readyModels())) listModels();
  server.changed.emit();
}

/** Returns when the server answers, or when `signal` aborts. */
export async function untilUp(signal) {
  const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve));
  await Promise.race([check(), aborted]);
  while (!server.up && !signal.aborted) await Promise.race([sleep(BUSY_POLL_MS).then(check), aborted]);
}

/** Follows the load stages closely until `pending` settles. */
export async function whileLoading(pending) {
  const timer = setInterval(check, BUSY_POLL_MS);
  try {
    return await pending;
  } finally {
    clearInterval(timer);
    check();
  }
}

export async function isAnswering(id) {
  await listModels();
  return modelNamed(id)?.requests > 0;
}

/** The `name` and `size` of each that deleting the model would erase. */
export const filesOf = async (id) => (await asOwner(() => call("POST", "page/files", { model: id }))).files;

/** `action` is "load" or "unload", with any query. */
export const manage = (id, action) =>
  whileLoading(call("POST", `v1/models/${encodeURIComponent(id)}/${action}`));

export const removeModel = (id) => asOwner(() => call("DELETE", "api/delete", { model: id })).finally(listModels);

export async function watch() {
  document.addEventListener("visibilitychange", () => document.hidden || check().then(() => listModels()));
  for (;;) {
    if (!document.hidden) await check();
    const loading = server.loaded.some((model) => model.state !== "ready");
    await sleep(loading || !server.up ? 2 * BUSY_POLL_MS : IDLE_POLL_MS);
  }
}

// The server's HTTP API: the key, errors and event streams.

import { ofBrowser } from "./preferences.js";
import { signal } from "./signal.js";

const LONGEST_SILENCE_MS = 30_000; // a live stream sends something every two seconds

/** Emits whether a key had been sent. */
export const keyRefused = signal();

export class ApiError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

const unreachable = () => new ApiError({ message: "The connection was lost.", code: "unreachable" });
const lost = () => Promise.reject(unreachable());
/** Under /api an error is only a text. */
const toError = (error, status) =>
  new ApiError(typeof error === "string" ? { message: error, code: status === 401 ? "invalid_api_key" : undefined } : error);

let key = ofBrowser.get("key");

export function useKey(given) {
  key = String.fromCharCode(...new TextEncoder().encode(given)); // a header holds bytes
  ofBrowser.set("key", key);
}

async function request(method, path, content, signal) {
  const sent = key;
  const [body, type] = content instanceof Blob ? [content, "octet-stream"] : [JSON.stringify(content), "json"];
  const headers = { "Content-Type": `application/${type}`, "X-Api-Key": sent };
  const response = await fetch(path, { method, headers, body, signal }).catch(lost);
  if (response.ok) return response;
  if (response.status === 401 && sent === key) keyRefused.emit(sent !== "");
  const refusal = await response.json().catch(() => null); // a proxy's is not JSON
  throw refusal?.error ? toError(refusal.error, response.status) : unreachable();
}

export async function call(method, path, body, signal) {
  const response = await request(method, path, body, signal);
  return response.headers.get("Content-Length") === "0" ? null : response.json().catch(lost);
}

export const fetchFile = async (path) => (await request("GET", path)).blob().catch(lost);
export const sendFile = (path, file) => call("POST", path, file);

/** Yields the events of a POST. A stream that ends early or falls silent is an error. */
export async function* stream(path, body, signal) {
  const response = await request("POST", path, body, signal);
  for await (const line of lines(response.body)) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data: ")) continue;
    const event = JSON.parse(line.slice("data: ".length));
    if (event.error) throw new ApiError(event.error);
    yield event;
  }
  throw unreachable();
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const watchdog = setTimeout(() => reader.cancel(), LONGEST_SILENCE_MS);
    const { value } = await reader.read().catch(() => ({}));
    clearTimeout(watchdog);
    if (value === undefined) return;
    const parts = (unfinished + value).split("\n");
    unfinished = parts.pop();
    yield* parts;
  }
}

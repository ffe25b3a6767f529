// The server's HTTP API: the key, errors and event streams.

import { ofBrowser } from "./preferences.js";

const LONGEST_SILENCE_MS = 30_000; // a live stream sends something every two seconds

export const NEEDS_KEY = "invalid_api_key";

export class ApiError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

const unreachable = () => new ApiError({ message: "The connection was lost.", code: "unreachable" });
const lost = () => Promise.reject(unreachable());

/** Under /api an error is only a text. */
function toError(error, status) {
  const { message, code } = typeof error === "string" ? { message: error } : error;
  return new ApiError({ message, code: status === 401 ? NEEDS_KEY : code });
}

let ownKey = ""; // for a browser that keeps nothing

/** Another tab may have been given it. */
export const currentKey = () => ofBrowser.get("key") || ownKey;

export function useKey(given) {
  ownKey = String.fromCharCode(...new TextEncoder().encode(given)); // a header holds bytes
  ofBrowser.set("key", ownKey);
}

async function request(method, path, content, signal) {
  const [body, type] = content instanceof Blob ? [content, "octet-stream"] : [JSON.stringify(content), "json"];
  const headers = { "Content-Type": `application/${type}` };
  if (currentKey()) headers.Authorization = `Bearer ${currentKey()}`;
  const response = await fetch(path, { method, headers, body, signal }).catch(lost);
  if (response.ok) return response;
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

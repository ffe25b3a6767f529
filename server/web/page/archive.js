// A chat and its session as one file: a line with the size of the chat's JSON, that JSON, and
// then the server's export of the session, if there is one.

import { newCacheKey, newId } from "./ids.js";
import { noHtml } from "./markdown.js";
import { checked } from "./settings.js";
import { pathTo, titleOf } from "./tree.js";

const VERSION = 2; // which added files; a chat without any is still written as 1
const HEADING = /^keepwarm chat (\d+) (\d+)\n/;
const LONGEST_HEADING = 64;
const PICTURE = /^data:image\/(jpeg|png|webp|gif);base64,[\w+/=]+$/;
const FILE = /^data:[^,]*;base64,[\w+/=]+$/;
const ENDS = ["stop", "limit", "length", "stopped"];

export const fileName = ({ title }) => `${title.match(/[\p{L}\p{M}\p{N}]+/gu)?.join("-").slice(0, 40) ?? "chat"}.kwchat`;

export function pack({ messages, tip, settings, cacheKey }, session = new Blob()) {
  const bare = messages.map(({ html, ...message }) => message);
  const json = new Blob([JSON.stringify({ messages: bare, tip, settings, cacheKey })]);
  const version = messages.some(({ files }) => files?.length) ? VERSION : 1;
  return new Blob([`keepwarm chat ${version} ${json.size}\n`, json, session], { type: "application/octet-stream" });
}

/** The `record` of a new chat, and the `session` as a Blob, which may be empty. */
export async function unpack(file) {
  const refusal = (why) => new Error(`“${file.name}” cannot be imported: ${why}.`);
  const [heading, version, size] = (await file.slice(0, LONGEST_HEADING).text()).match(HEADING) ?? [];
  if (!heading) throw refusal("it is not a chat that this page exported");
  if (Number(version) > VERSION) throw refusal("it needs a newer keepwarm");
  const end = heading.length + Number(size);
  try {
    return { record: toRecord(JSON.parse(await file.slice(heading.length, end).text())), session: file.slice(end) };
  } catch {
    throw refusal("it is damaged or cut short");
  }
}

function require(condition) {
  if (!condition) throw new TypeError();
}

const isText = (value) => typeof value === "string";

/** Anyone may have written the file, so the record is built afresh, and takes no HTML from it. */
function toRecord({ messages: given, tip, settings, cacheKey }) {
  const byOldId = new Map();
  for (const message of given) {
    const parent = byOldId.get(message.parent);
    require(!byOldId.has(message.id) && (parent || message.parent === null));
    require(message.role === (parent?.role === "user" ? "assistant" : "user") && isText(message.content));
    const fields = message.role === "user" ? toQuestion(message) : toReply(message);
    byOldId.set(message.id, { id: newId(), parent: parent?.id ?? null, role: message.role, content: message.content, ...fields });
  }
  for (const { id, chosen } of given) byOldId.get(id).chosen = byOldId.get(chosen)?.id;
  const [messages, last] = [[...byOldId.values()], byOldId.get(tip)];
  require(last.role === "assistant");
  return {
    id: newId(),
    revision: 0,
    updated: Date.now(),
    title: titleOf(pathTo(messages, last.id)),
    messages,
    tip: last.id,
    settings: checked(settings),
    cacheKey: cacheKey === undefined || /^[0-9a-f]{32}$/.test(cacheKey) ? cacheKey?.toString() : newCacheKey(),
  };
}

function toQuestion({ content, pictures = [], files = [], sentFirst }) {
  require(pictures.every((url) => isText(url) && PICTURE.test(url)) && (content || pictures.length || files.length));
  require(files.every(({ name, data }) => isText(name) && name && isText(data) && FILE.test(data)));
  const toFile = ({ name, data, tokens }) => ({ name, data, tokens: Number(tokens) || undefined });
  return { pictures, files: files.map(toFile), sentFirst: sentFirst === true };
}

function toReply({ reasoning = "", model, end, stats }) {
  require(isText(reasoning) && (model === undefined || isText(model)));
  const figures = ["cached", "read", "toRead", "written", "speed", "firstTokenMs"].filter((name) => Number.isFinite(stats?.[name]));
  return {
    reasoning,
    model,
    end: ENDS.includes(end) ? end : "failed",
    error: null,
    stats: { ...Object.fromEntries(figures.map((name) => [name, stats[name]])), atLeast: stats?.atLeast === true },
    html: noHtml(),
  };
}

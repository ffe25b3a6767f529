// All the chats: one object for each that this tab has opened, kept in step with other tabs.

import { Chat, deletedElsewhere, saved } from "./chat.js";
import { dropStaleDrafts, takeDrafts, unkept } from "./drafts.js";
import { erase, owe, sessionsOf } from "./erasing.js";
import { signal } from "./signal.js";
import * as storage from "./storage.js";

const ASK_EVERY_MS = 1000;
const FIRST_ANSWER_MS = 500;
const ANSWER_MS = 5000;

const opened = new Set();
const timers = new WeakMap(); // by chat
const otherTabs = new BroadcastChannel("keepwarm");

export const listChanged = signal();
export const removed = signal(); // emits the id, and the unsent messages of a chat that another tab deleted

const find = (id) => [...opened].find((chat) => chat.id === id);

export const notStored = () => [...opened].filter((chat) => chat.saveFailed);

/** A new chat, if there is none with this id. */
export async function open(id) {
  const record = id && !find(id) ? await storage.read(id).catch(() => undefined) : undefined;
  const chat = find(id) ?? new Chat(record);
  const mayBeInProgress = !opened.has(chat) && chat.thread.at(-1)?.end === null;
  opened.add(chat);
  if (mayBeInProgress) {
    follow(chat, chat.record, true, FIRST_ANSWER_MS);
    otherTabs.postMessage({ id, asking: true });
  }
  return chat;
}

export function add(record) {
  const chat = new Chat(record);
  opened.add(chat);
  chat.saveAsNew();
  return chat;
}

/** Newest first, with those that could not be stored. */
export async function list() {
  const entries = [...(await storage.list().catch(() => [])), ...notStored().map((c) => c.record)];
  const byId = new Map(entries.map((entry) => [entry.id, entry]));
  return [...byId.values()].sort((a, b) => b.updated - a.updated);
}

/** From this browser. Returns the ids of its sessions, which are still to be erased. */
export async function remove(id) {
  const own = forget(id)?.record;
  const sessions = [...new Set([own, await storage.read(id).catch(() => null)].filter(Boolean).flatMap(sessionsOf))];
  owe(sessions); // first, in case the tab is closed
  await storage.remove(id).catch((error) => own?.revision === 0 || Promise.reject(error)); // it was never stored
  await dropDrafts();
  otherTabs.postMessage({ id, deleted: true });
  saveAll(); // there may be room now
  listChanged.emit();
  return sessions;
}

const saveAll = () => opened.forEach((chat) => chat.save());

export const dropDrafts = () => dropStaleDrafts([...opened].map(({ record }) => record));

function forget(id, isElsewhere = false) {
  const chat = find(id);
  opened.delete(chat);
  chat?.discard();
  const unsent = chat ? [...chat.unstoredQuestions, ...takeDrafts(chat)] : [];
  removed.emit(id, isElsewhere && unsent);
  return chat;
}

/** A reply that this tab was writing may have made a session that the other did not know of. */
function followDeletion(id) {
  const chat = find(id);
  if (chat?.writing || chat?.unsaved) erase(sessionsOf(chat.record)).catch(() => {}); // they stay owed
  forget(id, true);
  dropDrafts();
  listChanged.emit();
}

saved.listen((chat) => {
  if (!chat.saveFailed) otherTabs.postMessage({ id: chat.id, writing: chat.writing !== null });
  listChanged.emit();
});

deletedElsewhere.listen(({ id }) => followDeletion(id));

/** A tab that is writing may be closed without a word, so it is believed only for a while. */
function follow(chat, record, writing, believedMs = ANSWER_MS) {
  chat.follow(record, writing);
  clearTimeout(timers.get(chat));
  if (writing) timers.set(chat, setTimeout(() => chat.follow(chat.record, false), believedMs));
}

// The writer is asked, because the timers of a tab in the background hardly run.
setInterval(() => {
  for (const { id, writtenElsewhere } of opened) if (writtenElsewhere) otherTabs.postMessage({ id, asking: true });
}, ASK_EVERY_MS);

otherTabs.onmessage = async ({ data: { id, writing, asking, deleted } }) => {
  const chat = find(id);
  if (asking) return chat?.writing && otherTabs.postMessage({ id, writing: true });
  if (deleted) return followDeletion(id);
  const record = chat && (await storage.read(id).catch(() => null));
  // A chat with changes of its own keeps them, and forks when it saves.
  if (record && !chat.writing && !chat.unsaved && record.revision >= chat.record.revision) follow(chat, record, writing);
  listChanged.emit();
};

document.addEventListener("visibilitychange", saveAll);
addEventListener("beforeunload", (event) => (notStored().length || unkept.size) && event.preventDefault());

// Messages and edits that are not sent yet, with their attachments. They last as long as their chat.
//
// Each tab keeps its own text. The browser keeps the text that was typed last, for a tab that has
// none, since a phone closes tabs unasked.

import { attachmentsOf, sorted } from "./files.js";
import { newId } from "./ids.js";
import { ofBrowser, ofTab } from "./preferences.js";
import { signal } from "./signal.js";
import * as storage from "./storage.js";

const OF_NEW_CHAT = "draft.new";
const AREAS = [ofTab, ofBrowser];

const draftName = ({ id, tip }) => (tip ? `draft.${id}` : OF_NEW_CHAT);
const editName = ({ id }) => `edit.${id}`;

const byChat = new WeakMap(); // its drafts, by the id of the message that each edits

export const draftChanged = signal();
export const unkept = new Set(); // the drafts that a reload would lose

class Draft {
  reading = 0; // how many files are on their way in
  #known = new Set(); // the ids of all the attachments that it has had

  /** `name` is a function, because a chat's id may change. An edit begins as its `original`. */
  constructor(name, original) {
    Object.assign(this, { name, original });
    const kept = AREAS.map((area) => (original ? area.getJson(name()) : area.get(name()) || null)).find((text) => text !== null);
    this.#begin(kept);
    storage.readAttachments(name()).catch(() => {}).then((stored) => {
      const added = this.attachments.filter((each) => !this.#originals().some(({ id }) => id === each.id));
      if (stored) this.#show([...stored, ...added]);
      draftChanged.emit();
    });
  }

  get isEmpty() {
    return !this.text.trim() && !this.attachments.length;
  }

  get message() {
    return { content: this.text, ...sorted(this.attachments) };
  }

  write(text) {
    Object.assign(this, { text, isBegun: true });
    const stored = this.original ? JSON.stringify(text) : text;
    this.#note("text", AREAS.map((area) => area.set(this.name(), stored)).includes(true) || !text);
  }

  attach(attachment) {
    const attached = { ...attachment, id: newId() };
    if (!this.isDropped) this.#keep([...this.attachments, attached]);
    return attached;
  }

  detach(attachment) {
    if (this.attachments.includes(attachment)) this.#keep(this.attachments.filter((each) => each !== attachment));
  }

  /** Under its name as it is now. */
  save() {
    this.#keep(this.attachments);
  }

  clear() {
    for (const area of AREAS) area.set(this.name(), null);
    if (this.#known.size) storage.writeAttachments(this.name(), null, this.#known).catch(() => {});
    unkept.delete(this);
    this.#begin();
    draftChanged.emit();
  }

  #originals = () => attachmentsOf(this.original ?? {}).map((each, index) => ({ ...each, id: index }));

  #begin(kept) {
    Object.assign(this, { text: kept ?? this.original?.content ?? "", isBegun: kept !== undefined, failures: {} });
    this.#show(this.#originals());
  }

  #show(attachments) {
    this.attachments = attachments;
    for (const { id } of attachments) this.#known.add(id);
  }

  async #keep(attachments) {
    this.#show(attachments);
    this.write(this.text);
    draftChanged.emit();
    const writing = storage.writeAttachments(this.name(), attachments.length || this.original ? attachments : null, this.#known);
    this.#note("attachments", await writing.then(() => true, () => !this.attachments.length));
    draftChanged.emit();
  }

  #note(part, isKept) {
    this.failures[part] = !isKept;
    if (Object.values(this.failures).includes(true)) unkept.add(this);
    else unkept.delete(this);
  }
}

/** Of the chat's next message, or of an edit of `message`. */
export function draftOf(chat, message) {
  if (!byChat.has(chat)) byChat.set(chat, new Map());
  const drafts = byChat.get(chat);
  if (!drafts.has(message?.id)) drafts.set(message?.id, new Draft(() => (message ? editName(message) : draftName(chat.record)), message));
  return drafts.get(message?.id);
}

export const isBeingEdited = (chat, message) =>
  byChat.get(chat)?.get(message.id)?.isBegun ?? AREAS.some((area) => area.get(editName(message)));

/** Of a chat that is deleted. Returns what they held, as messages. */
export function takeDrafts(chat) {
  return [...(byChat.get(chat)?.values() ?? [])].flatMap((draft) => {
    const held = draft.isEmpty || (draft.original && !draft.isBegun) ? [] : [draft.message];
    draft.isDropped = true;
    draft.clear();
    return held;
  });
}

/** Likewise, for a chat that was deleted while this tab was not running. */
export const leftOf = (id) => [{ content: ofTab.get(`draft.${id}`) }].filter(({ content }) => content);

/** Adds them to what is typed for a new chat. */
export function carryOver(messages) {
  if (!messages.length) return;
  const draft = new Draft(() => OF_NEW_CHAT);
  draft.write([draft.text, ...messages.map(({ content }) => content)].filter(Boolean).join("\n\n"));
  for (const attachment of messages.flatMap(attachmentsOf)) draft.attach(attachment);
}

/** Those of deleted chats. A tab may have been closed or asleep when another deleted one. */
export async function dropStaleDrafts(openRecords) {
  const names = [...AREAS.flatMap((area) => area.names()), ...(await storage.namesWithAttachments().catch(() => []))];
  const stale = new Set(names.filter((name) => /^(draft|edit)\./.test(name) && name !== OF_NEW_CHAT));
  const spare = (record) => [draftName(record), ...record.messages.map(editName)].forEach((name) => stale.delete(name));
  openRecords.forEach(spare);
  if (stale.size) await storage.forEach(spare).catch(() => stale.clear());
  for (const name of stale) {
    for (const area of AREAS) area.set(name, null);
    await storage.writeAttachments(name, null).catch(() => {});
  }
}

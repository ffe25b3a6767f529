// One chat: what can be done to it, and saving it as it changes.

import { sessionsOf } from "./erasing.js";
import { newCacheKey, newId } from "./ids.js";
import { needsRendering, noHtml, render } from "./markdown.js";
import { Pacer } from "./pace.js";
import { prefill, promptName, writeReply } from "./reply.js";
import { movePin } from "./sessions.js";
import { keepForUnsentChat, ofNewChat } from "./settings.js";
import { signal } from "./signal.js";
import * as storage from "./storage.js";
import { pathTo, tipUnder, titleOf } from "./tree.js";

const SAVE_REST_MS = 400;
const RENDER_REST_MS = 80;

const blank = () => ({
  id: newId(),
  revision: 0,
  updated: 0,
  title: "",
  messages: [],
  tip: null,
  // Older records lack these.
  sessions: [], // the ids of all that it has made on the server, in the order of their last use
  formerSession: null, // the one before the last, until any pin has been moved from it
  latest: null, // the id of the reply whose branch the server took last
  settings: ofNewChat(),
  cacheKey: newCacheKey(), // or chats that open alike would share a session, and so an export
});

/** Each emits the chat. */
export const changed = signal();
export const finished = signal();
export const saved = signal(); // or failed to be
export const forked = signal();
export const deletedElsewhere = signal();

export class Chat {
  /** While this tab writes a reply: the `reply`, its `progress`, and the `controller` to stop it. */
  writing = null;
  writtenElsewhere = false;
  saveFailed = false;
  #changes = 0;
  #changesStored = 0;
  #ownReply = null; // the last that this tab wrote
  #discarded = false;
  #viewed = null; // the tip of a branch that is only being looked at
  #messagesStored;
  #saver = new Pacer(() => this.#store(), SAVE_REST_MS);
  #renderer = new Pacer(() => this.#render(), RENDER_REST_MS);

  constructor(record = blank()) {
    this.record = record;
    this.#messagesStored = record.messages.length;
  }

  get id() {
    return this.record.id;
  }

  /** Of the branch that is shown. */
  get tip() {
    return this.#viewed ?? this.record.tip;
  }

  get thread() {
    return pathTo(this.record.messages, this.tip);
  }

  get busy() {
    return this.writing !== null || this.writtenElsewhere;
  }

  /** The id of the server's session of the branch that is shown. */
  get session() {
    return this.thread.findLast(({ stats }) => stats?.session)?.stats.session;
  }

  /** Whether that session's last turn is the one shown, under the settings as they are now. */
  get isSessionAsShown() {
    const { id, model, stats } = this.thread.at(-1);
    return id === this.record.latest && stats.prompt === promptName(this.thread, this.record.settings, model);
  }

  get unstoredQuestions() {
    return this.record.messages.slice(this.#messagesStored).filter(({ role }) => role === "user");
  }

  get unsaved() {
    return this.#changesStored < this.#changes;
  }

  /** After the last message, or as another version of the one whose id is `editedId`. */
  send({ content, pictures, files }, model, editedId) {
    if (!this.record.tip) keepForUnsentChat(null);
    const { parent, sentFirst } = this.thread.find(({ id }) => id === editedId) ?? { parent: this.tip };
    this.#answer(this.#add({ role: "user", content, pictures, files, parent, sentFirst }).id, model);
  }

  regenerate(reply, model) {
    if (!this.busy) this.#answer(reply.parent, model);
  }

  /** Goes on with the last reply, from where it broke off. */
  resume(model) {
    if (this.busy) return;
    const reply = this.thread.at(-1);
    // Earlier releases wrote this for the half of a character at which a reply broke off.
    if (reply.content.endsWith("\uFFFD")) Object.assign(reply, { content: reply.content.slice(0, -1), html: noHtml() });
    this.#moveTip(reply.id);
    this.#write(reply, model);
  }

  /** Has the server take the branch that is shown, unless it has over `most` tokens to prefill. */
  prefill(most) {
    const reply = this.thread.at(-1);
    this.record.latest = null;
    return prefill(this.thread, this.record, most, (session) => this.#noteSession(reply, session));
  }

  configure(settings) {
    this.record.settings = settings;
    if (this.record.tip) return this.#change();
    keepForUnsentChat(settings);
    changed.emit(this);
  }

  /** Leaves what comes before this question out of every later request. With no id, nothing. */
  sendFrom(id) {
    for (const message of this.thread) message.sentFirst = message.id === id;
    this.#change();
  }

  stop() {
    this.writing?.controller.abort();
  }

  showVersion(id) {
    this.#moveTip(tipUnder(this.record.messages, id));
    this.#change();
    this.renderMarkdown();
  }

  /** Shows the branch through that message, but leaves the chat on its own. With no id, that one. */
  view(id) {
    this.#viewed = null;
    if (id && !this.thread.some((message) => message.id === id)) this.#viewed = tipUnder(this.record.messages, id);
    changed.emit(this);
    this.renderMarkdown();
  }

  /** Takes what another tab has saved, and whether that tab is writing a reply. */
  follow(record, writing) {
    this.record = record;
    this.#messagesStored = record.messages.length;
    this.writtenElsewhere = writing;
    changed.emit(this);
  }

  /** What cannot be rendered now stays plain text until the next call. */
  renderMarkdown() {
    this.#renderer.now();
  }

  save() {
    this.#saver.now();
  }

  /** For a record that came from elsewhere. */
  saveAsNew() {
    this.#change();
  }

  /** From now on it is not saved. */
  discard() {
    this.#discarded = true;
    this.stop();
  }

  async #render() {
    for (const reply of this.thread) {
      if (!reply.html || !needsRendering(reply, reply === this.writing?.reply)) continue;
      await render(reply, () => changed.emit(this));
      // If every tab that shows a reply saved its HTML, the chat would fork.
      if (reply === this.#ownReply) this.#change();
      else changed.emit(this);
    }
  }

  async #store() {
    if (!this.unsaved || this.#discarded) return;
    const [changes, messages] = [this.#changes, this.record.messages.length];
    try {
      let outcome;
      while ((outcome = await storage.write(this.record)) === "changed") this.#fork();
      if (outcome === "deleted") return deletedElsewhere.emit(this);
      [this.#changesStored, this.#messagesStored] = [changes, messages];
      this.saveFailed = false;
    } catch {
      this.saveFailed = true;
    }
    saved.emit(this);
  }

  /** Another tab changed this chat too. Both are kept. */
  #fork() {
    Object.assign(this.record, { id: newId(), revision: 0 });
    forked.emit(this);
  }

  #change() {
    this.#changes += 1;
    if (this.writing) this.#saver.soon();
    else this.#saver.now();
    changed.emit(this);
  }

  #add(fields) {
    const message = { id: newId(), ...fields };
    this.record.messages.push(message);
    this.#moveTip(message.id);
    return message;
  }

  /** The branch that is left is remembered, for when the user comes back to it. */
  #moveTip(id) {
    this.#viewed = null;
    this.thread.forEach((message, i, thread) => (message.chosen = thread[i + 1]?.id));
    this.record.tip = id;
    this.record.title = titleOf(this.thread);
  }

  #answer(parent, model) {
    const reply = { role: "assistant", parent, content: "", reasoning: "", stats: {}, html: noHtml() };
    this.#write(this.#add(reply), model);
  }

  async #write(reply, model) {
    Object.assign(reply, { model, end: null, error: null });
    this.#ownReply = reply;
    Object.assign(this.record, { updated: Date.now(), latest: reply.id });
    this.#change();
    const writing = (this.writing = { reply, progress: {}, controller: new AbortController() });
    const report = (progress) => {
      writing.progress = progress;
      this.#change();
      this.#renderer.soon();
    };
    const started = (session) => this.#noteSession(reply, session);
    await writeReply(this.thread, this.record, writing.controller.signal, { started, report });
    this.writing = null;
    this.#change();
    this.renderMarkdown();
    finished.emit(this, reply);
    const { formerSession, sessions } = this.record;
    if (formerSession && !this.#discarded && (await movePin(formerSession, sessions.at(-1)))) this.record.formerSession = null;
  }

  #noteSession(reply, session) {
    const known = sessionsOf(this.record);
    if (session && session !== known.at(-1)) this.record.formerSession ??= known.at(-1);
    this.record.sessions = [...known.filter((id) => id !== session), session].filter(Boolean);
    reply.stats.session = session ?? undefined;
    this.#change();
    this.save();
  }
}

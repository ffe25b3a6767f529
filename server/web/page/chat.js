// One chat: what can be done to it, and saving it as it changes.

import { needsRendering, noHtml, render } from "./markdown.js";
import { Pacer } from "./pace.js";
import { writeReply } from "./reply.js";
import { signal } from "./signal.js";
import * as storage from "./storage.js";
import { newestUnder, pathTo } from "./tree.js";

const TITLE = /\S.{0,79}/u;
const SAVE_REST_MS = 400;
const RENDER_REST_MS = 80;
const ELSEWHERE_MS = 5000; // a tab that is writing saves more often than this

// crypto.randomUUID is missing over plain http.
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const blank = () => ({ id: newId(), revision: 0, updated: 0, title: "", messages: [], tip: null });

/** Each emits the chat. */
export const changed = signal();
export const finished = signal();
export const saved = signal(); // or failed to be
export const forked = signal();

export class Chat {
  /** While this tab writes a reply: the `reply`, its `progress`, and the `controller` to stop it. */
  writing = null;
  writtenElsewhere = false;
  saveFailed = false;
  #changes = 0;
  #changesStored = 0;
  #ownReply = null; // the last that this tab wrote
  #discarded = false;
  #elsewhereTimer;
  #saver = new Pacer(() => this.#store(), SAVE_REST_MS);
  #renderer = new Pacer(() => this.#render(), RENDER_REST_MS);

  constructor(record = blank()) {
    this.record = record;
  }

  get id() {
    return this.record.id;
  }

  get thread() {
    return pathTo(this.record.messages, this.record.tip);
  }

  get busy() {
    return this.writing !== null || this.writtenElsewhere;
  }

  get unsaved() {
    return this.#changesStored < this.#changes;
  }

  /** After the last message, or as another version of `edited`. */
  send({ content, pictures }, model, edited) {
    const parent = edited ? edited.parent : this.record.tip;
    if (!parent) this.record.title = content.match(TITLE)?.[0] ?? "A picture";
    this.#answer(this.#add({ role: "user", content, pictures, parent }).id, model);
  }

  regenerate(reply, model) {
    this.#answer(reply.parent, model);
  }

  /** Goes on with the last reply, from where it broke off. */
  resume(model) {
    this.#write(this.thread.at(-1), model);
  }

  stop() {
    this.writing?.controller.abort();
  }

  showVersion(id) {
    this.record.tip = newestUnder(this.record.messages, id);
    this.#change();
    this.renderMarkdown();
  }

  /** Takes the record that another tab has saved. */
  follow(record, writing) {
    this.record = record;
    this.writtenElsewhere = writing;
    clearTimeout(this.#elsewhereTimer);
    if (writing) this.#elsewhereTimer = setTimeout(() => this.follow(record, false), ELSEWHERE_MS);
    changed.emit(this);
  }

  /** What cannot be rendered now stays plain text until the next call. */
  renderMarkdown() {
    this.#renderer.now();
  }

  save() {
    this.#saver.now();
  }

  /** From now on it is not saved. */
  discard() {
    this.#discarded = true;
    this.stop();
  }

  async #render() {
    for (const reply of this.thread) {
      if (!reply.html || !needsRendering(reply, reply === this.writing?.reply)) continue;
      await render(reply);
      // If every tab that shows a reply saved its HTML, the chat would fork.
      if (reply === this.#ownReply) this.#change();
      else changed.emit(this);
    }
  }

  async #store() {
    if (!this.unsaved || this.#discarded) return;
    const changes = this.#changes;
    try {
      while (!(await storage.write(this.record))) this.#fork();
      this.#changesStored = changes;
      this.saveFailed = false;
    } catch {
      this.saveFailed = true;
    }
    saved.emit(this);
  }

  /** Another tab changed this chat too. Both are kept. */
  #fork() {
    this.record.id = newId();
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
    this.record.tip = message.id;
    return message;
  }

  #answer(parent, model) {
    const reply = { role: "assistant", parent, content: "", reasoning: "", html: noHtml() };
    this.#write(this.#add(reply), model);
  }

  async #write(reply, model) {
    Object.assign(reply, { model, end: null, error: null, stats: {} });
    this.#ownReply = reply;
    this.record.updated = Date.now();
    this.#change();
    const writing = (this.writing = { reply, progress: {}, controller: new AbortController() });
    const report = (progress) => {
      writing.progress = progress;
      this.#change();
      this.#renderer.soon();
    };
    await writeReply(this.thread, writing.controller.signal, report);
    this.writing = null;
    this.#change();
    this.renderMarkdown();
    finished.emit(this);
  }
}

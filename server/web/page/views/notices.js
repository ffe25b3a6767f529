// What is wrong, under the header, for as long as it is.

import { notStored } from "../chats.js";
import { server } from "../server.js";
import { askForKey } from "./dialogs.js";
import { $, filler, h, saveFile } from "./dom.js";
import { inPlainWords } from "./wording.js";

const PASSING = ["unreachable", "invalid_api_key"];

let remark = null; // its `text`, the `hash` of its view, and whether it ends with an outage (`passing`)

export const notice = (text, label, onclick) =>
  h("div.notice", {}, h("p", {}, text), label && h("button", { type: "button", onclick, "data-key": label }, label));

const show = filler($("notices"), ({ up, refusal, unsaved, remark }) => [
  !up && notice("The server is not answering."),
  up && refusal?.code === "invalid_api_key"
    ? notice("This server needs its key.", "Enter it", () => askForKey())
    : up && refusal && notice(refusal.message),
  unsaved && notice("This browser's storage is full or off, so a chat is not saved. Delete old chats, or download it.", "Download", download),
  remark && notice(remark, "Dismiss", () => tell(null)),
]);

export function showNotices() {
  if (remark?.passing && (!server.up || server.refusal)) remark = null; // another notice now says it
  show({
    up: server.up,
    refusal: server.refusal && { code: server.refusal.code, message: server.refusal.message },
    unsaved: notStored().length > 0,
    remark: remark?.text,
  });
}

/** Stays until it is dismissed, or the user goes to another view. */
export function tell(text, passing = false) {
  remark = text && { text, passing, hash: location.hash };
  showNotices();
}

export function forgetRemark() {
  if (remark?.hash !== location.hash) tell(null);
}

export const reportFailure = (error) => tell(inPlainWords(error), PASSING.includes(error.code));

function download() {
  const messages = notStored().flatMap((chat) => chat.thread);
  const text = messages.map(({ role, content }) => `## ${role}\n\n${content}\n`).join("\n");
  saveFile(new Blob([text], { type: "text/markdown" }), "keepwarm-chat.md");
}

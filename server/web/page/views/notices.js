// What is wrong, under the header, for as long as it is.

import { fileName, pack } from "../archive.js";
import { notStored } from "../chats.js";
import { unkept } from "../drafts.js";
import { server } from "../server.js";
import { askForKey } from "./dialogs.js";
import { $, filler, h, saveFile } from "./dom.js";
import { inPlainWords } from "./wording.js";

const PASSING = ["unreachable", "invalid_api_key"];

let remark = null; // its `text`, the `hash` of its view, and a function that tells whether it still `holds`

export const notice = (text, label, onclick) =>
  h("div.notice", {}, h("p", {}, text), label && h("button", { type: "button", onclick, "data-key": label }, label));

const show = filler($("notices"), ({ up, refusal, unsaved, unkept, remark }) => [
  !up && notice("The server is not answering."),
  up && refusal?.code === "invalid_api_key"
    ? notice("This server needs its key.", "Enter it", () => askForKey())
    : up && refusal && notice(refusal.message),
  unsaved && notice("This browser's storage is full or off, so a chat is not saved. Delete old chats, or download it.", "Download", download),
  unkept && !unsaved && notice("This browser's storage is full or off, so a reload would lose what you have not sent."),
  remark && notice(remark, "Dismiss", () => tell(null)),
]);

export function showNotices() {
  if (remark && !remark.holds()) remark = null;
  show({
    up: server.up,
    refusal: server.refusal && { code: server.refusal.code, message: server.refusal.message },
    unsaved: notStored().length > 0,
    unkept: unkept.size > 0,
    remark: remark?.text,
  });
}

/** Stays until it is dismissed or no longer `holds`, or the user sends a message or goes to another view. */
export function tell(text, holds = () => true) {
  remark = text && { text, holds, hash: location.hash };
  showNotices();
}

export function forgetRemark() {
  if (remark?.hash !== location.hash) tell(null);
}

/** Until another notice says the same. */
export const reportFailure = (error) => tell(inPlainWords(error), () => !PASSING.includes(error.code) || (server.up && !server.refusal));

function download() {
  for (const { record } of notStored()) saveFile(pack(record), fileName(record));
}

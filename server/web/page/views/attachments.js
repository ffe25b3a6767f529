// The pictures for the next message: chosen, taken, pasted or dropped.

import { toDataUrl } from "../pictures.js";
import { modelNamed } from "../server.js";
import { signal } from "../signal.js";
import { $, h } from "./dom.js";
import { hasKeyboard } from "./field.js";
import { icon, iconButton } from "./icons.js";
import { reportFailure, tell } from "./notices.js";
import { pickedModel } from "./picker.js";

const byChat = new WeakMap();
let chat;
let reading = 0;

export const attachmentsChanged = signal();
export const attached = () => byChat.get(chat) ?? [];
export const isReading = () => reading > 0;

const sees = () => modelNamed(pickedModel())?.input_modalities?.includes("image");

export function showAttachments(shown) {
  const isAnother = chat !== shown;
  chat = shown;
  $("attach").hidden = !sees();
  $("camera").hidden = !sees() || hasKeyboard();
  if (isAnother) draw();
}

export function setAttached(pictures, to = chat) {
  byChat.set(to, pictures);
  draw();
  attachmentsChanged.emit();
}

function draw() {
  const thumbnail = (src, index) =>
    h("li", {},
      h("img", { src, alt: `Picture ${index + 1}` }),
      iconButton("close", `Remove picture ${index + 1}`, () => setAttached(attached().filter((_, at) => at !== index))),
    );
  $("attached").replaceChildren(...attached().map(thumbnail));
}

async function attach(files) {
  if (!sees()) return tell("This model cannot see pictures. Choose one that has a projector.");
  const to = chat;
  reading += 1;
  attachmentsChanged.emit();
  for (const file of files) {
    const picture = await toDataUrl(file).catch(reportFailure);
    if (picture) setAttached([...(byChat.get(to) ?? []), picture], to);
  }
  reading -= 1;
  attachmentsChanged.emit();
}

function takeFrom(event, transfer) {
  // Text copied from a document often comes with a picture of itself.
  if (!transfer?.files.length || (event.type === "paste" && transfer.types.includes("text/rtf"))) return;
  event.preventDefault();
  attach([...transfer.files]);
}

for (const [button, input] of [[$("attach"), $("chosen")], [$("camera"), $("taken")]]) {
  button.append(icon(button.id));
  button.onclick = () => input.click();
  input.onchange = () => {
    attach([...input.files]);
    input.value = "";
  };
}
$("draft").addEventListener("paste", (event) => takeFrom(event, event.clipboardData));
$("composer").addEventListener("dragover", (event) => event.preventDefault());
$("composer").addEventListener("drop", (event) => takeFrom(event, event.dataTransfer));

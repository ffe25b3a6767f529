// The field for the next message.

import { draftOf } from "../drafts.js";
import { attachButton, attachmentsView, sees, takeFiles } from "./attachments.js";
import { $ } from "./dom.js";
import { fit, hasKeyboard, makeMessageField } from "./field.js";
import { icon } from "./icons.js";
import { send, whyNotNow } from "./sending.js";

const DOUBLE_TAP_MS = 500;

const [field, sendButton, stopButton] = [$("draft"), $("send"), $("stop")];
const [camera, cameraInput] = attachButton("camera", "Take a picture", { accept: "image/*", capture: "environment" });
const showAttached = attachmentsView($("attached"), (attachment) => draft.detach(attachment));
let chat, draft;
let justTapped = false; // Send and Stop take each other's place, under the finger

export function showComposer(shown) {
  if (chat !== shown) {
    [chat, draft] = [shown, draftOf(shown)];
    field.value = draft.text;
    fit(field);
    if (hasKeyboard()) field.focus();
  }
  camera.hidden = !sees() || hasKeyboard();
  showAttached(draft.attachments);
  showButtons();
}

function showButtons() {
  sendButton.disabled = justTapped || Boolean(whyNotNow(chat, draft));
  stopButton.disabled = justTapped;
  sendButton.hidden = chat.writing !== null;
  stopButton.hidden = chat.writing === null;
}

function ignoreNextTap() {
  if (hasKeyboard()) field.focus();
  justTapped = true;
  showButtons();
  setTimeout(() => {
    justTapped = false;
    showButtons();
  }, DOUBLE_TAP_MS);
}

field.addEventListener("input", () => {
  draft.write(field.value);
  showButtons();
});

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (draft.isEmpty || !send(chat, draft)) return;
  field.value = "";
  ignoreNextTap();
  fit(field);
  if (!hasKeyboard()) field.blur(); // an on-screen keyboard would hide half of the reply
};

stopButton.onclick = () => {
  chat.stop();
  ignoreNextTap();
};

// A tap that took the focus would close the keyboard, and move the button from under the finger.
for (const button of [sendButton, stopButton]) button.onmousedown = (event) => event.preventDefault();

makeMessageField(field);
takeFiles($("composer"), () => draft);
field.after(camera, cameraInput, ...attachButton("attach", "Attach a file"));
sendButton.append(icon("send"));
stopButton.append(icon("stop"));

// The field for the next message. Its draft outlasts a reload.

import { draftName } from "../drafts.js";
import { ofTab } from "../preferences.js";
import { whyUnusable } from "../server.js";
import { attached, attachmentsChanged, isReading, setAttached, showAttachments } from "./attachments.js";
import { $ } from "./dom.js";
import { fit, hasKeyboard, makeMessageField } from "./field.js";
import { icon } from "./icons.js";
import { pickedModel } from "./picker.js";

const DOUBLE_TAP_MS = 500;

const [draft, send, stop] = [$("draft"), $("send"), $("stop")];
let chat;
let justTapped = false; // Send and Stop take each other's place, under the finger

const hasMessage = () => draft.value.trim() !== "" || attached().length > 0;
const canSend = () => !chat.busy && !isReading() && hasMessage() && !whyUnusable(pickedModel());

export function showComposer(shown) {
  if (chat !== shown) {
    // What was typed here is not lost because another tab deleted the chat.
    const orphaned = chat?.isDeletedElsewhere && !shown.record.tip ? draft.value : "";
    chat = shown;
    draft.value = [ofTab.get(draftName(chat.record)), orphaned].filter(Boolean).join("\n\n");
    fit(draft);
    if (hasKeyboard()) draft.focus();
  }
  showAttachments(chat);
  showButtons();
}

function showButtons() {
  send.disabled = justTapped || !canSend();
  stop.disabled = justTapped;
  send.hidden = chat.writing !== null;
  stop.hidden = chat.writing === null;
}

function ignoreNextTap() {
  justTapped = true;
  showButtons();
  setTimeout(() => {
    justTapped = false;
    showButtons();
  }, DOUBLE_TAP_MS);
}

attachmentsChanged.listen(showButtons);

draft.addEventListener("input", () => {
  showButtons();
  ofTab.set(draftName(chat.record), draft.value);
});

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (!canSend()) return;
  ofTab.set(draftName(chat.record), "");
  chat.send({ content: draft.value, pictures: attached() }, pickedModel());
  draft.value = "";
  setAttached([]);
  ignoreNextTap();
  fit(draft);
  if (!hasKeyboard()) draft.blur(); // an on-screen keyboard would hide half of the reply
};

stop.onclick = () => {
  chat.stop();
  ignoreNextTap();
  if (hasKeyboard()) draft.focus();
};

// A tap that took the focus would close the keyboard, and move the button from under the finger.
for (const button of [send, stop]) button.onmousedown = (event) => event.preventDefault();

makeMessageField(draft);
send.append(icon("send"));
stop.append(icon("stop"));

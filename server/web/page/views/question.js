// A message of the user's, and its editor.

import { draftOf, isBeingEdited } from "../drafts.js";
import { attachmentsOf } from "../files.js";
import { attachButton, attachmentsView, takeFiles } from "./attachments.js";
import { filler, h } from "./dom.js";
import { fit, makeMessageField } from "./field.js";
import { iconButton } from "./icons.js";
import { send } from "./sending.js";
import { versionSwitch } from "./versions.js";

export function questionView(chat, message) {
  const [edit, switcher, gap, list] = [iconButton("edit", "Edit", startEditing), h("div"), h("div"), h("ul.attachments")];
  const said = h("div", {}, list, h("div.said", {}, edit, message.content && h("p.bubble", { dir: "auto" }, message.content)));
  const element = h("article.question", { "aria-label": "You" }, gap, said, switcher);
  const showVersions = filler(switcher, (state) => versionSwitch(chat, state));
  const showGap = filler(gap, ({ sentFirst, busy }) =>
    sentFirst && h("div.gap", {},
      h("p", {}, "The model no longer sees the messages above."),
      h("button", { onclick: () => chat.sendFrom(), disabled: busy }, "Put them back"),
    ),
  );
  let editor = null; // while it is open
  let wasBeingEdited = isBeingEdited(chat, message);

  attachmentsView(list)(attachmentsOf(message));

  function startEditing() {
    if (!editor) openEditor();
    editor.focus();
  }

  function openEditor() {
    editor = editorView(chat, draftOf(chat, message), () => {
      editor.element.replaceWith(said);
      editor = null;
      edit.focus();
    });
    said.replaceWith(editor.element);
    editor.update();
    editor.fit();
  }

  function update({ id, sentFirst }, versions) {
    if (wasBeingEdited) openEditor();
    wasBeingEdited = false;
    editor?.update();
    showGap({ sentFirst, busy: chat.busy });
    edit.disabled = chat.busy;
    showVersions({ id, versions, busy: chat.busy });
  }

  return { element, update, startEditing };
}

function editorView(chat, draft, closed) {
  const oninput = () => draft.write(field.value);
  const field = h("textarea", { "aria-label": "Your message", dir: "auto", rows: 1, autocomplete: "off", oninput }, draft.text);
  const list = h("ul.attachments.tray");
  const showAttached = attachmentsView(list, (attachment) => draft.detach(attachment));
  const cancel = () => {
    draft.clear();
    closed();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (send(chat, draft)) closed();
  };
  // An input method's Escape only closes its list of words.
  const onkeydown = ({ key, isComposing }) => key === "Escape" && !isComposing && cancel();
  const element = h("form.editor", { onsubmit, onkeydown },
    list,
    field,
    h("div.buttons", {},
      attachButton("attach", "Attach a file to the edit"),
      h("button", { type: "button", onclick: cancel }, "Cancel"),
      h("button.primary", {}, "Send again"),
    ),
  );
  makeMessageField(field);
  takeFiles(element, () => draft);

  function focus() {
    field.focus();
    field.setSelectionRange(field.value.length, field.value.length);
  }

  return { element, focus, fit: () => fit(field), update: () => showAttached(draft.attachments) };
}

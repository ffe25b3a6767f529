// A message of the user's, and its editor, whose text outlasts a reload.

import { editName } from "../drafts.js";
import { ofTab } from "../preferences.js";
import { filler, h } from "./dom.js";
import { fit, makeMessageField } from "./field.js";
import { iconButton } from "./icons.js";
import { pickedModel } from "./picker.js";
import { versionSwitch } from "./versions.js";

export function questionView(chat, message) {
  const [edit, switcher, gap] = [iconButton("edit", "Edit", startEditing), h("div"), h("div")];
  const draftKey = editName(message);
  const said = h("div.said", {}, edit, message.content && h("p.bubble", { dir: "auto" }, message.content));
  const { pictures = [] } = message;
  const shown = pictures.map((src, index) => h("li", {}, h("img", { src, alt: `Picture ${index + 1}` })));
  const element = h("article.question", { "aria-label": "You" }, gap, shown.length > 0 && h("ul.pictures", {}, shown), said, switcher);
  const showVersions = filler(switcher, (state) => versionSwitch(chat, state));
  const showGap = filler(gap, ({ sentFirst, busy }) =>
    sentFirst && h("div.gap", {},
      h("p", {}, "The model no longer sees the messages above."),
      h("button", { onclick: () => chat.sendFrom(), disabled: busy }, "Put them back"),
    ),
  );
  let field = null; // while the editor is open

  function startEditing() {
    if (!field) openEditor(message.content);
    field.focus();
    field.setSelectionRange(field.value.length, field.value.length);
  }

  function openEditor(text) {
    const oninput = () => ofTab.setJson(draftKey, field.value);
    field = h("textarea", { "aria-label": "Your message", dir: "auto", rows: 1, autocomplete: "off", oninput }, text);
    const close = () => {
      ofTab.setJson(draftKey, null);
      field = null;
      editor.replaceWith(said);
      edit.focus();
    };
    const onsubmit = (event) => {
      event.preventDefault();
      if (chat.busy || !(field.value.trim() || pictures.length)) return;
      chat.send({ content: field.value, pictures }, pickedModel(), message.id);
      close();
    };
    const editor = h("form.editor", { onsubmit, onkeydown: ({ key }) => key === "Escape" && close() },
      field,
      h("div.buttons", {},
        h("button", { type: "button", onclick: close }, "Cancel"),
        h("button.primary", {}, "Send again"),
      ),
    );
    said.replaceWith(editor);
    makeMessageField(field);
    fit(field);
  }

  function update({ id, sentFirst }, versions) {
    const draft = field ? null : ofTab.getJson(draftKey);
    if (draft !== null) openEditor(draft);
    showGap({ sentFirst, busy: chat.busy });
    edit.disabled = chat.busy;
    showVersions({ id, versions, busy: chat.busy });
  }

  return { element, update, startEditing };
}

// A message of the user's, and its editor.

import { filler, h } from "./dom.js";
import { fit, makeMessageField } from "./field.js";
import { iconButton } from "./icons.js";
import { pickedModel } from "./picker.js";
import { versionSwitch } from "./versions.js";

export function questionView(chat, message) {
  const [edit, switcher] = [iconButton("edit", "Edit", openEditor), h("div")];
  const said = h("div.said", {}, edit, message.content && h("p.bubble", { dir: "auto" }, message.content));
  const { pictures = [] } = message;
  const shown = pictures.map((src, index) => h("li", {}, h("img", { src, alt: `Picture ${index + 1}` })));
  const element = h("article.question", { "aria-label": "You" }, shown.length > 0 && h("ul.pictures", {}, shown), said, switcher);
  const showVersions = filler(switcher, (state) => versionSwitch(chat, state));

  function openEditor() {
    const field = h("textarea", { "aria-label": "Your message", dir: "auto", rows: 1 }, message.content);
    const close = () => {
      editor.replaceWith(said);
      edit.focus();
    };
    const onsubmit = (event) => {
      event.preventDefault();
      if (chat.busy || !(field.value.trim() || pictures.length)) return;
      close();
      chat.send({ content: field.value, pictures }, pickedModel(), message);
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
    field.focus();
    field.setSelectionRange(field.value.length, field.value.length);
  }

  function update({ id }, versions) {
    edit.disabled = chat.busy;
    showVersions({ id, versions, busy: chat.busy });
  }

  return { element, update };
}

// Pictures and other files: choosing, pasting or dropping them, and showing them.

import { draftChanged } from "../drafts.js";
import { toAttachment, toBlob, tryOn } from "../files.js";
import { modelNamed } from "../server.js";
import { $, h, saveFile } from "./dom.js";
import { icon, iconButton } from "./icons.js";
import { tell } from "./notices.js";
import { pickedModel } from "./picker.js";
import { importFrom } from "./transfer.js";

const takers = new WeakMap(); // by form, a function that gives its draft

export const sees = () => modelNamed(pickedModel())?.input_modalities?.includes("image");

/** Returns a function that shows attachments in `list`. With `detach`, each can be removed. */
export function attachmentsView(list, detach) {
  let shown;
  const item = (attachment, index) => {
    const { name, data } = attachment;
    const open = name
      ? h("button.file", { type: "button", title: `Save ${name}`, onclick: () => saveFile(toBlob(attachment), name) }, icon("file"), h("span", { dir: "auto" }, name))
      : h("button.picture", { type: "button", onclick: () => enlarge(data) }, h("img", { src: data, alt: `Picture ${index + 1}` }));
    return h("li", {}, open, detach && iconButton("close", `Remove ${name ?? `picture ${index + 1}`}`, () => detach(attachment)));
  };
  return (attachments) => shown === attachments || list.replaceChildren(...(shown = attachments).map(item));
}

function enlarge(src) {
  const close = () => dialog.close();
  const dialog = h("dialog.viewer", { "aria-label": "Picture", onclick: close, onclose: () => dialog.remove() },
    iconButton("close", "Close", close),
    h("img", { src, alt: "The picture, enlarged" }),
  );
  document.body.appendChild(dialog).showModal();
}

async function attach(files, draft) {
  const [model, isBlind, remarks] = [pickedModel(), modelNamed(pickedModel()) && !sees(), new Set()];
  const remark = (text) => tell([...remarks.add(text)].join(" "));
  tell(null);
  draft.reading += 1;
  draftChanged.emit();
  const attached = [];
  for (const file of files) {
    const attachment = await toAttachment(file).catch(({ message }) => remark(message));
    if (attachment && !attachment.name && isBlind) remark(`This model cannot see pictures, so “${file.name}” is not attached. Choose one that has a projector.`);
    else if (attachment) attached.push(draft.attach(attachment));
  }
  draft.reading -= 1;
  draftChanged.emit();
  // The model may have to be loaded for this, so the message need not wait.
  for (const file of attached.filter(({ name }) => name && modelNamed(model))) {
    const { tokens, warnings = [], refusal } = await tryOn(model, file);
    if (!draft.attachments.includes(file)) continue;
    file.tokens = tokens;
    if (refusal) draft.detach(file);
    if (refusal || warnings.length) remark(refusal ?? `“${file.name}”: ${warnings.join(" ")}`);
  }
}

/** What is pasted or dropped in `form` goes to the draft that `getDraft` gives. */
export function takeFiles(form, getDraft) {
  takers.set(form, getDraft);
  form.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Text copied from a document often comes with a picture of itself.
    if (!files.length || types.includes("text/rtf")) return;
    event.preventDefault();
    attach([...files], getDraft());
  });
}

/** `name` is that of its icon, and `options` are those of its file input. */
export function attachButton(name, label, options = { multiple: true }) {
  const onchange = () => {
    attach([...input.files], takers.get(input.form)());
    input.value = "";
  };
  const input = h("input", { type: "file", hidden: true, onchange, ...options });
  return [iconButton(name, label, () => input.click()), input];
}

// Anywhere on the page, or the browser would leave it to show the file.
const hasFiles = ({ dataTransfer }) => dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
addEventListener("drop", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  const dropped = [...event.dataTransfer.files];
  const files = dropped.filter(({ name }) => !name.endsWith(".kwchat"));
  for (const chat of dropped) if (!files.includes(chat)) importFrom(chat);
  if (!files.length) return;
  if (document.body.dataset.view !== "chat") return tell("Open a chat to attach a file.");
  attach(files, (takers.get(event.target.closest("form")) ?? takers.get($("composer")))());
});

// What the user attaches. It is kept in the chat as a data: URL, and sent in each turn.
//
// An attachment has its `data`. A picture has no `name`, and any other file has one.

import { call } from "./api.js";
import { size } from "./format.js";

const LONGEST = 1280; // pixels; a photo would fill the browser's storage, and take minutes to encode
const QUALITY = 0.9;
const LARGEST = 100e6; // bytes

export const attachmentsOf = ({ pictures = [], files = [] }) => [...pictures.map((data) => ({ data })), ...files];

/** A message's `pictures` and `files`. */
export const sorted = (attachments) => ({
  pictures: attachments.filter(({ name }) => !name).map(({ data }) => data),
  files: attachments.filter(({ name }) => name).map(({ name, data, tokens }) => ({ name, data, tokens })),
});

export const toPart = ({ name, data }) =>
  name ? { type: "file", file: { filename: name, file_data: data } } : { type: "image_url", image_url: { url: data } };

export const toBlob = ({ data }) => new Blob([Uint8Array.from(atob(data.slice(data.indexOf(",") + 1)), (c) => c.charCodeAt(0))]);

/** Whatever the browser cannot scale as a picture is left for the server to read. */
export async function toAttachment(file) {
  if (file.size > LARGEST) throw new Error(`“${file.name}” has ${size(file.size)}, and a file may have ${size(LARGEST)}.`);
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (bitmap) return { data: scaled(bitmap) };
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([file], { type: file.type.split(";")[0] }));
  await new Promise((resolve) => (reader.onloadend = resolve));
  if (reader.error || !file.size) throw new Error(`“${file.name}” is empty, a folder, or cannot be opened.`);
  return { name: file.name || "file", data: reader.result };
}

/** That leaves out EXIF, and its GPS. */
function scaled(bitmap) {
  const scale = Math.min(1, LONGEST / Math.max(bitmap.width, bitmap.height));
  const canvas = document.createElement("canvas");
  canvas.width = Math.max(1, Math.round(bitmap.width * scale));
  canvas.height = Math.max(1, Math.round(bitmap.height * scale));
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
  return canvas.toDataURL("image/jpeg", QUALITY);
}

/** Its `tokens` and any `warnings`, or the `refusal` of a file that cannot be read. Nothing is stored. */
export async function tryOn(model, attachment) {
  const messages = [{ role: "user", content: [toPart(attachment)] }];
  try {
    const { input_tokens: tokens, warnings } = await call("POST", "v1/chat/completions/input_tokens", { model, messages });
    return { tokens, warnings };
  } catch ({ code, message }) {
    return code === "invalid_request" ? { refusal: message } : {}; // the reply will tell of other trouble
  }
}

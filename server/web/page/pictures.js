// A picture that the user attaches, as the data: URL that is kept in the chat and sent in each turn.

const LONGEST = 1280; // pixels; a photo would fill the browser's storage, and take minutes to encode
const QUALITY = 0.9;

/** The browser reads it, so any format that it shows will do. That leaves out EXIF, and its GPS. */
export async function toDataUrl(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`This browser cannot read “${file.name}” as a picture. Save it as JPEG or PNG.`);
  });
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

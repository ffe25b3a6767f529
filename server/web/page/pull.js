// The download of a model, one at a time.

import { jsonLines } from "./api.js";
import { listModels } from "./server.js";
import { signal } from "./signal.js";

/** The last one's `name`, its bytes (`completed`, `total`), and in the end its `model` or `error`. */
export let download = null;
export const downloadChanged = signal();

export const isDownloading = () => download !== null && !download.model && !download.error;

function update(fields) {
  download = { ...download, ...fields };
  downloadChanged.emit();
}

export async function pull(name) {
  download = null;
  update({ name });
  try {
    for await (const { status, model, completed, total } of jsonLines("api/pull", { model: name })) {
      if (status === "success") return await listModels().then(() => update({ model }));
      if (total) update({ completed: completed ?? 0, total });
    }
  } catch ({ message, code }) {
    update({ error: { message, code } });
  }
}

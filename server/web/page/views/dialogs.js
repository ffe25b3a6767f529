// The two questions that the page asks: the key, and whether to delete.

import { useKey } from "../api.js";
import { listModels } from "../server.js";
import { $ } from "./dom.js";

let keyDeclined = false;

function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function confirmDeletion(title, effect) {
  $("delete-title").textContent = title;
  $("delete-effect").textContent = effect;
  return ask($("delete-dialog"));
}

export async function askForKey(wasWrong) {
  if ($("key-dialog").open) return;
  $("key-wrong").hidden = !wasWrong;
  $("key").value = "";
  keyDeclined = !(await ask($("key-dialog")));
  if (keyDeclined) return;
  useKey($("key").value.trim());
  listModels();
}

/** Once the user has declined, a notice offers it instead. */
export const askForKeyOnce = (wasWrong) => keyDeclined || askForKey(wasWrong);

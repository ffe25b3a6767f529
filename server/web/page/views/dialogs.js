// The two questions that the page asks: the key, and whether to delete.

import { currentKey } from "../api.js";
import { giveKey } from "../key.js";
import { $ } from "./dom.js";

let keyDeclined = false;
let askingForKey = null;

function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export async function confirmDeletion(title, effect) {
  $("delete-title").textContent = title;
  $("delete-effect").textContent = effect;
  const isConfirmed = await ask($("delete-dialog"));
  if (!$("delete-dialog").open) $("delete-title").textContent = "";
  return isConfirmed;
}

/** Resolves to whether the user gave one. A key that the page holds has been refused. */
export const askForKey = () => (askingForKey ??= readKey());

async function readKey() {
  $("key-wrong").hidden = !currentKey();
  keyDeclined = !(await ask($("key-dialog")));
  askingForKey = null;
  if (!keyDeclined) giveKey($("key").value.trim());
  $("key").value = "";
  return !keyDeclined;
}

/** Once the user has declined, a notice offers it instead. */
export const askForKeyOnce = () => keyDeclined || askForKey();

$("decline-key").onclick = () => $("key-dialog").close();

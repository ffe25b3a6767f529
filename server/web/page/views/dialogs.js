// The two questions that the page asks: the key, and whether to go ahead.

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

export async function confirm(title, effect, action = "Delete") {
  const dialog = $("confirm-dialog");
  if (dialog.open) return false; // two slow answers of the server's may each lead here
  $("confirm-title").textContent = title;
  $("confirm-effect").textContent = effect;
  Object.assign($("confirm"), { textContent: action, className: /delete/i.test(action) ? "danger" : "primary" });
  const isConfirmed = await ask(dialog);
  if (!dialog.open) $("confirm-title").textContent = "";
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

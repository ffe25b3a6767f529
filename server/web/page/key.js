// The owner's key. The page chats without it, and asks for it when the user does what needs it.

import { NEEDS_KEY, useKey } from "./api.js";
import { signal } from "./signal.js";

export const keyGiven = signal();

let ask; // resolves to whether the user gave one

export const whenKeyIsNeeded = (asking) => (ask = asking);

export function giveKey(key) {
  useKey(key);
  keyGiven.emit();
}

/** From the link that `keepwarm serve` prints. It leaves the address bar and the tab's history. */
export function takeKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return;
  const key = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("key");
  history.replaceState(null, "", location.pathname + location.search);
  if (/^[^\0\r\n]+$/.test(key)) giveKey(key); // no header could hold those
}

/** Runs `action` again with each key that the user gives, until it passes or they decline. */
export async function asOwner(action) {
  for (;;) {
    try {
      return await action();
    } catch (error) {
      if (error.code !== NEEDS_KEY || !(await ask())) throw error;
    }
  }
}

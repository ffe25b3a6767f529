// Erasing a deleted chat's sessions from the server. Their ids are kept until that has been done.

import { call } from "./api.js";
import { ofBrowser } from "./preferences.js";
import { pathOf } from "./sessions.js";

const RETRY_MS = 3000;

let retry;

const owed = () => ofBrowser.getJson("unerased") ?? [];
const setOwed = (ids) => ofBrowser.setJson("unerased", ids.length ? [...new Set(ids)] : null);

/** Of every version. Records from before `sessions` name only those of replies that ended. */
export function sessionsOf({ sessions = [], messages }) {
  return [...new Set([...sessions, ...messages.map(({ stats }) => stats?.session)])].filter(Boolean);
}

export const owe = (ids) => setOwed([...owed(), ...ids]);

/** Fails if any of them may still be stored. */
export async function erase(ids) {
  owe(ids);
  for (const id of ids) {
    await call("DELETE", pathOf(id)).catch((error) => {
      if (error.code === "not_found") return;
      clearTimeout(retry);
      if (error.code === "unreachable") retry = setTimeout(eraseOwed, RETRY_MS);
      throw error;
    });
    setOwed(owed().filter((other) => other !== id));
  }
}

export const eraseOwed = () => erase(owed()).catch(() => {}); // the user was told when it first failed

// Half-typed messages and edits. The tab keeps them over a reload, for as long as their chat lasts.

import { ofTab } from "./preferences.js";
import * as storage from "./storage.js";

export const draftName = ({ id, tip }) => `draft.${tip ? id : "new"}`;
export const editName = ({ id }) => `edit.${id}`;

/** Those of deleted chats. A tab may have been closed or asleep when another deleted one. */
export async function dropStaleDrafts(openRecords) {
  const stale = new Set(ofTab.names().filter((name) => /^(draft|edit)\./.test(name) && name !== "draft.new"));
  const spare = (record) => [draftName(record), ...record.messages.map(editName)].forEach((name) => stale.delete(name));
  openRecords.forEach(spare);
  if (stale.size) await storage.forEach(spare).catch(() => stale.clear());
  for (const name of stale) ofTab.set(name, null);
}

// Export and import of a chat. Its text always moves, and its session too where that can be had.

import { fetchFile, sendFile } from "./api.js";
import { pack, unpack } from "./archive.js";
import * as chats from "./chats.js";
import { asOwner } from "./key.js";
import { pathOf } from "./sessions.js";

/** The `file`, whether it holds a session, and any `error` that kept the session out. */
export async function exportChat({ record, session }) {
  if (!session) return { file: pack(record), withSession: false };
  try {
    return { file: pack(record, await asOwner(() => fetchFile(`${pathOf(session)}/export`))), withSession: true };
  } catch (error) {
    return { file: pack(record), withSession: false, error };
  }
}

/** The new `chat`, and likewise. */
export async function importChat(file) {
  const { record, session } = await unpack(file);
  let error;
  if (session.size) {
    try {
      const { id } = await asOwner(() => sendFile("v1/sessions/import", session));
      record.messages.find((message) => message.id === record.tip).stats.session = id;
    } catch (failure) {
      error = failure;
    }
  }
  return { chat: chats.add(record), withSession: session.size > 0 && !error, error };
}

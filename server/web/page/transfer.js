// Export and import of a chat. Its text always moves, and its session too where that can be had.

import { call, fetchFile, sendFile } from "./api.js";
import { pack, unpack } from "./archive.js";
import * as chats from "./chats.js";
import { asOwner } from "./key.js";
import { pathOf } from "./sessions.js";

const MOST_TO_CATCH_UP = 512; // tokens that an export waits for
const NEW_TURN = 32; // tokens; the markup of the next question has fewer

/** The `file`, whether it holds the session of the branch that is shown, and any `error` that kept that out. */
export async function exportChat(chat) {
  const record = { ...chat.record, tip: chat.tip };
  try {
    if (!(await hasSessionAsShown(chat))) return { file: pack(record), withSession: false };
    return { file: pack(record, await asOwner(() => fetchFile(`${pathOf(chat.session)}/export`))), withSession: true };
  } catch (error) {
    return { file: pack(record), withSession: false, error };
  }
}

/** The server exports the branch that it took last, so it is made to take this one. */
async function hasSessionAsShown(chat) {
  if (!chat.session || chat.isSessionAsShown) return Boolean(chat.session);
  if (chat.busy) return false;
  await asOwner(() => call("GET", pathOf(chat.session)));
  return (await chat.prefill(MOST_TO_CATCH_UP)).toRead <= MOST_TO_CATCH_UP;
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

/**
 * Whether an imported session `fits` this server, and how many tokens it has `missed`.
 * The server stores any session, and only the loaded model can tell whether it is of use.
 */
export async function trySession(chat) {
  const imported = chat.session;
  const { toRead } = await chat.prefill(NEW_TURN);
  return { fits: chat.session === imported, missed: toRead > NEW_TURN ? toRead : 0 };
}

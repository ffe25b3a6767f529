// Exporting and importing a chat, and saying what became of its session.

import { fileName } from "../archive.js";
import { plural, size } from "../format.js";
import { exportChat, importChat, trySession } from "../transfer.js";
import { saveFile } from "./dom.js";
import { reportFailure, tell } from "./notices.js";
import { inPlainWords } from "./wording.js";

function outcome({ withSession, error }) {
  if (withSession) return "with its session.";
  const why = error?.code === "not_found" ? "The server no longer has it." : error ? inPlainWords(error) : "";
  // To the server, the session is the whole file.
  return `without a session, so the model will read it again. ${why.replace(/^This file/, "The session")}`;
}

export async function exportTo(chat) {
  tell("Exporting the chat…");
  const result = await exportChat(chat);
  saveFile(result.file, fileName(chat.record));
  tell(`Exported the chat (${size(result.file.size)}) ${outcome(result)}`);
}

export async function importFrom(file) {
  tell(`Importing “${file.name}”…`);
  try {
    const result = await importChat(file);
    location.assign(`#chat/${result.chat.id}`);
    if (!result.withSession) return tell(`Imported the chat ${outcome(result)}`);
    tell("Imported the chat. Checking its session…");
    const verdict = await verdictOn(result.chat);
    if (location.hash === `#chat/${result.chat.id}`) tell(verdict);
  } catch (error) {
    reportFailure(error);
  }
}

async function verdictOn(chat) {
  try {
    const { fits, missed } = await trySession(chat);
    if (!fits) return "Imported the chat, but its session is of another model file or KV type, so the model will read the chat again.";
    return `Imported the chat with ${missed ? `a part of its session. The model will read ${plural(missed, "token")} again` : "its session"}.`;
  } catch (error) {
    return `Imported the chat, but the model may have to read it again. ${inPlainWords(error)}`;
  }
}

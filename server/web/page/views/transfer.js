// Exporting and importing a chat, and saying what became of its session.

import { size } from "../format.js";
import { exportChat, importChat } from "../transfer.js";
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
  const name = chat.record.title.match(/[\p{L}\p{M}\p{N}]+/gu)?.join("-").slice(0, 40) ?? "chat";
  saveFile(result.file, `${name}.kwchat`);
  tell(`Exported the chat (${size(result.file.size)}) ${outcome(result)}`);
}

export async function importFrom(file) {
  tell(`Importing “${file.name}”…`);
  try {
    const result = await importChat(file);
    location.assign(`#chat/${result.chat.id}`);
    tell(`Imported the chat ${outcome(result)}`);
  } catch (error) {
    reportFailure(error);
  }
}

// Sending a draft, or saying why it has to wait.

import { whyUnusable } from "../server.js";
import { tell } from "./notices.js";
import { pickedModel } from "./picker.js";

export function whyNotNow(chat, draft) {
  if (chat.writtenElsewhere) return "Another tab is writing a reply in this chat. Send this when it has ended.";
  if (chat.writing) return "A reply is being written. Stop it, or send this when it has ended.";
  if (draft.isEmpty) return "The message is empty.";
  return draft.reading ? "A file is still being read. Send this when it shows." : whyUnusable(pickedModel());
}

/** Returns whether it was sent. */
export function send(chat, draft) {
  const why = whyNotNow(chat, draft);
  tell(why, () => why === whyNotNow(chat, draft));
  if (why) return false;
  const { message, original } = draft;
  draft.clear(); // first, since a chat's first message changes its name
  chat.send(message, pickedModel(), original?.id);
  return true;
}

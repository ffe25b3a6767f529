// Why a reply did not end by itself, and what can be done about it.

import { remedies } from "../context.js";
import { count } from "../format.js";
import { overflowOf, promptName } from "../reply.js";
import { modelNamed } from "../server.js";
import { h } from "./dom.js";
import { pickedModel } from "./picker.js";
import { openSettings } from "./settings.js";
import { inPlainWords } from "./wording.js";

const ENDINGS = {
  stopped: "Stopped.",
  limit: "The reply reached its limit of tokens.",
  length: "The reply reached the end of the model's context.",
};

/** Plain data for `endingView`. Only the last reply can be taken up again. */
export function endingOf(chat, reply) {
  const { id, end, error, model } = reply;
  if (end === "stop") return null;
  const overflow = overflowOf(reply);
  const why = error && overflow ? tooLong(overflow) : error ? inPlainWords(error) : (ENDINGS[end] ?? "This reply was cut off.");
  if (id !== chat.tip || chat.busy) return { why };
  const resume = reply.content || reply.reasoning ? "Continue" : "Try again";
  if (!overflow) return { why, resume };
  const offers = remedies(chat.thread, chat.record.settings?.system, overflow);
  if (!error) return { why, keepFrom: offers.keepFrom };
  // Sending the same again cannot succeed.
  const hasChanged = error.prompt !== promptName(chat.thread, chat.record.settings, pickedModel()) || modelNamed(model)?.context > overflow.context;
  return { why, ...offers, resume: hasChanged && resume };
}

const tooLong = ({ context }) =>
  `The chat did not fit in the model's context${context ? ` of ${count(context)} tokens` : ""}.`;

export function endingView(chat, { why, resume, keepFrom, overlong, overlongSystem }, edit) {
  const goOn = () => chat.resume(pickedModel());
  const leaveOut = () => {
    chat.sendFrom(keepFrom);
    goOn();
  };
  const offers = [
    resume && [resume, goOn],
    overlong && ["Edit the long message", () => edit(overlong)],
    overlongSystem && ["Edit the system prompt", openSettings],
    keepFrom && ["Leave out old turns", leaveOut],
  ].filter(Boolean);
  const buttons = offers.map(([label, onclick], i) => h(i ? "button" : "button.primary", { onclick }, label));
  return h("div.notice", {}, h("p", {}, why), buttons.length > 1 ? h("div.offers", {}, buttons) : buttons);
}

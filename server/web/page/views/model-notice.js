// Above the composer: why the next message has no model to go to.

import { server, usualModel, whyUnusable } from "../server.js";
import { $, filler } from "./dom.js";
import { notice } from "./notices.js";
import { pick, pickedModel } from "./picker.js";

const show = filler($("model-notice"), ({ why, other }) => {
  if (!why) return null;
  if (!other) return notice(why, "Get a model", () => location.assign("#status"));
  return notice(`${why} Another model would read this chat from its start.`, `Use ${other}`, () => pick(other));
});

export function showModelNotice(chat) {
  show({ why: server.up && !chat.busy && whyUnusable(pickedModel()), other: usualModel() });
}

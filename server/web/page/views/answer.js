// A reply of the model's: its reasoning, its text, and what can be done next.

import { server } from "../server.js";
import { copyButton } from "./copy.js";
import { filler, h, setText } from "./dom.js";
import { endingOf, endingView } from "./ending.js";
import { icon, iconButton } from "./icons.js";
import { pickedModel } from "./picker.js";
import { progressBar, replyProgress } from "./progress.js";
import { proseView } from "./prose.js";
import { statsView, warnings } from "./stats.js";
import { versionSwitch } from "./versions.js";

const GLIMPSE_LENGTH = 120;

/** `edit` opens the editor of the question with a given id. */
export function answerView(chat, edit) {
  const [reasoning, prose] = [reasoningView(), proseView()];
  const [waiting, footer] = [h("div"), h("footer")];
  const parts = [reasoning.element, prose.element, waiting, footer];
  const element = h("article.answer", { "aria-label": "Reply" }, parts);
  const showProgress = filler(waiting, (progress) => progress && progressBar(progress));
  const showFooter = filler(footer, (state) => state && [
    ...warnings(state.stats).map((warning) => h("p.note", {}, warning)),
    state.ending && endingView(chat, state.ending, edit),
    toolbar(state),
  ]);
  let reply;

  function toolbar(state) {
    const regenerate = () => chat.regenerate(reply, pickedModel());
    return h("div.toolbar", {},
      statsView(state),
      h("div.actions", {},
        versionSwitch(chat, state),
        state.begun && copyButton("Copy", () => reply.content),
        iconButton("redo", "Regenerate", regenerate, { disabled: state.busy }),
      ),
    );
  }

  function update(message, versions) {
    reply = message;
    const { id, model, stats } = reply;
    const last = id === chat.record.tip;
    const live = last && chat.busy;
    const begun = Boolean(reply.content || reply.reasoning);
    // Another tab's progress is not known here.
    const progress = live && (chat.writing ? chat.writing.progress : (!begun || !server.up) && {});
    element.ariaBusy = live;
    element.classList.toggle("growing", live && !progress && reply.content !== "");
    reasoning.update(reply.reasoning, live && !reply.content);
    prose.update(reply, live);
    showProgress(progress && replyProgress(model, progress));
    showFooter(!live && { id, ending: endingOf(chat, reply), model, stats, versions, begun, busy: chat.busy });
  }

  return { element, update };
}

function reasoningView() {
  const [label, glimpse, text] = [new Text(), new Text(), new Text()];
  const element = h("details.reasoning", {},
    h("summary", {}, icon("forward"), label, h("span.glimpse", { "aria-hidden": true }, h("span", {}, glimpse))),
    h("p", { dir: "auto" }, text),
  );

  function update(reasoning, thinking) {
    const thought = reasoning.trim();
    element.hidden = !thought;
    setText(label, thinking ? "Thinking" : "Reasoning");
    setText(glimpse, thinking ? thought.slice(-GLIMPSE_LENGTH) : "");
    setText(text, thought);
  }

  return { element, update };
}

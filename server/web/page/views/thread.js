// The open chat's messages, kept scrolled to the end until the user scrolls away.

import { idsByParent } from "../tree.js";
import { answerView } from "./answer.js";
import { $, filler } from "./dom.js";
import { icon } from "./icons.js";
import { clearMarks, mark } from "./marks.js";
import { notice } from "./notices.js";
import { questionView } from "./question.js";

const NEAR_THE_END = 24; // pixels

const [thread, scroller] = [$("thread"), $("scroller")];
let shownChat, shownWriting;
let views = []; // one for each message shown, with its `id`
let following = true;
let lastTop = 0;
let held = null; // the version switch that was tapped: its message's `index`, and its `top`
let revealed = null; // the `id` of a message that a search has found, and its `words`

const edit = (id) => {
  following = false;
  views.find((view) => view.id === id).startEditing();
};

/** With no id, the chat is shown as the user left it. */
export function reveal(chat, id, words) {
  chat.view(id);
  clearMarks();
  revealed = id ? { id, words, isNew: true } : null;
}

const showOtherVersion = filler($("other-version"), (isShown) =>
  isShown && notice("This is another version of the chat. Sending a message goes on from it.", "Go back", () => {
    reveal(shownChat);
    goToEnd();
  }),
);

export function showThread(chat) {
  const [messages, versions] = [chat.thread, idsByParent(chat.record.messages)];
  const differs = views.findIndex((view, i) => chat !== shownChat || view.id !== messages[i]?.id);
  if (differs >= 0) for (const view of views.splice(differs)) view.element.remove();
  messages.forEach((message, i) => {
    if (!views[i]) {
      views[i] = { id: message.id, ...(message.role === "user" ? questionView(chat, message) : answerView(chat, edit)) };
      thread.append(views[i].element);
    }
    views[i].update(message, versions.get(message.parent));
  });
  $("welcome").hidden = messages.length > 0;
  showOtherVersion(chat.tip !== chat.record.tip);
  const found = views.find(({ id }) => id === revealed?.id);
  if (found && revealed.isNew) [following, revealed.isNew] = [false, false];
  else if (chat !== shownChat || (chat.writing && chat.writing !== shownWriting)) goToEnd();
  else if (held) keepInPlace(held);
  if (found && revealed) mark(found.element, revealed.words);
  [shownChat, shownWriting, held] = [chat, chat.writing, null];
}

/** The switch stays under the finger, even where the other version has too little below it. */
function keepInPlace({ index, top, label }) {
  const versions = views[index]?.element.querySelector(".versions");
  if (!versions) return;
  const scrollTop = scroller.scrollTop + versions.getBoundingClientRect().top - top;
  thread.style.minHeight = `${scrollTop + scroller.clientHeight}px`;
  scroller.scrollTop = scrollTop;
  following = false;
  const buttons = [...versions.querySelectorAll(":enabled")];
  (buttons.find((button) => button.ariaLabel === label) ?? buttons[0])?.focus({ preventScroll: true });
}

function goToEnd() {
  revealed = null;
  clearMarks();
  thread.style.minHeight = "";
  follow();
}

function follow() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  $("latest").hidden = true;
}

function noteScroll() {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) following = true;
  else if (scrollTop < lastTop) following = false;
  lastTop = scrollTop;
  $("latest").hidden = following;
}

scroller.addEventListener("scroll", noteScroll);
// What the user has just opened should stay under their finger.
thread.addEventListener("click", ({ target }) => {
  if (target.closest(".reasoning:not([open]) > summary")) following = false;
  const button = target.closest(".versions button");
  const index = views.findIndex(({ element }) => element.contains(button));
  if (button) held = { index, top: button.parentElement.getBoundingClientRect().top, label: button.ariaLabel };
});

const resizes = new ResizeObserver(() => (following ? follow() : noteScroll()));
resizes.observe(thread);
resizes.observe(scroller); // an on-screen keyboard shrinks it

$("latest").append(icon("latest"));
$("latest").onclick = goToEnd;

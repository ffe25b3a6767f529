// The page: shows the view that the address names, and draws it again when anything changes.
// The modules beside this one hold the state, and know nothing of those in views/.

import { changed, Chat, finished, forked } from "./chat.js";
import * as chats from "./chats.js";
import { carryOver, draftChanged, draftOf, leftOf } from "./drafts.js";
import { eraseOwed } from "./erasing.js";
import { keyGiven, takeKeyFromAddress, whenKeyIsNeeded } from "./key.js";
import { downloadChanged, followDownload } from "./pull.js";
import { listModels, server, watch } from "./server.js";
import { listingChanged, openListing, refreshListing } from "./sessions.js";
import { showComposer } from "./views/composer.js";
import { askForKey, askForKeyOnce } from "./views/dialogs.js";
import { $, onceAFrame } from "./views/dom.js";
import { keepFocusNear } from "./views/focus.js";
import { forgetRemark, showNotices, tell } from "./views/notices.js";
import { showModelNotice } from "./views/model-notice.js";
import { showPicker } from "./views/picker.js";
import { closeSettings, showSettings } from "./views/settings.js";
import { showSidebar, soughtWords } from "./views/sidebar.js";
import { showStatus } from "./views/status.js";
import { reveal, showThread } from "./views/thread.js";
import { inPlainWords } from "./views/wording.js";

let chat = null; // none in the status view
let addressed = null; // the id of the chat that the address names
let entries = [];

// The tab's title never names the chat: the browser's history would keep it after a deletion.
const draw = onceAFrame(() => {
  document.body.dataset.view = chat ? "chat" : "status";
  showSidebar(entries, chat?.id ?? "status");
  showNotices();
  if (!chat) return showStatus();
  showPicker(chat);
  showModelNotice(chat);
  showSettings(chat);
  showThread(chat);
  showComposer(chat);
});

/** "#chat/CHAT[/MESSAGE]" or "#status[/SESSION]". Anything else is a new chat. */
async function route() {
  takeKeyFromAddress();
  const { hash } = location;
  const [view, id, message] = hash.split("/");
  const opened = view === "#status" ? null : await chats.open(id);
  if (hash !== location.hash) return;
  if (view === "#chat" && !opened.record.tip) {
    leave("This browser has no chat at that address. It was deleted, or is kept in another browser.", leftOf(id));
    return chats.dropDrafts();
  }
  if (chat !== opened) closeSettings();
  chat = opened;
  addressed = chat?.record.tip && chat.id;
  forgetRemark();
  if (!chat) openListing(id);
  const isFound = chat?.record.messages.some((each) => each.id === message);
  if (chat) reveal(chat, isFound && message, soughtWords());
  if (isFound) history.replaceState(null, "", `#chat/${id}`);
  listModels();
  refresh();
}

/** From a chat that is gone to a new one, which gets the messages that were not sent. */
function leave(why, unsent) {
  carryOver(unsent);
  location.replace("#");
  tell(unsent.length ? `${why} What you had not sent is kept below, for a new chat.` : why);
}

function refresh() {
  if (chat) chat.renderMarkdown();
  else for (const ask of [refreshListing, followDownload]) ask();
  draw();
}

/** A chat gets its address with its first message, and another if it forks. */
function keepAddress() {
  if (!chat?.record.tip || addressed === chat.id) return;
  addressed = chat.id;
  history.replaceState(null, "", `#chat/${chat.id}`);
}

async function relist() {
  entries = await chats.list();
  draw();
}

/** iOS lays its keyboard over the page, where Android shrinks the page. */
function fitAboveKeyboard() {
  if (visualViewport.scale > 1.01) return;
  document.documentElement.style.setProperty("--height", `${visualViewport.height}px`);
  scrollTo(0, 0);
}

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
visualViewport.addEventListener("resize", fitAboveKeyboard);
keepFocusNear();
whenKeyIsNeeded(askForKey);
server.locked.listen(askForKeyOnce);
for (const follow of [listModels, refresh, eraseOwed]) keyGiven.listen(follow);
for (const change of [server.changed, listingChanged, downloadChanged, draftChanged]) change.listen(draw);
server.returned.listen(refresh);
chats.listChanged.listen(relist);
chats.removed.listen((id, unsent) => {
  $("announcer").textContent = "";
  if (!$("settings-dialog").open) $("settings").reset();
  if (!chat) for (const show of [showThread, showComposer]) show(new Chat()); // hidden, they hold the last chat
  if (id !== chat?.id) return;
  if (unsent) leave("Another tab deleted that chat.", unsent);
  else location.replace("#");
});
changed.listen((which) => {
  if (which !== chat) return;
  keepAddress();
  draw();
});
finished.listen((which, { error, content }) => {
  if (which === chat) $("announcer").textContent = error ? inPlainWords(error) : content;
  if (!chat) refresh();
});
forked.listen((which) => {
  draftOf(which).save();
  keepAddress();
  tell("Another tab changed the same chat, so this tab goes on in a copy. Both are in the list.");
});

await route();
relist();
chats.dropDrafts();
eraseOwed();
watch();

// The list of chats: a column on a wide screen, and a drawer on a narrow one.

import * as chats from "../chats.js";
import { erase } from "../erasing.js";
import { asOwner } from "../key.js";
import { Pacer } from "../pace.js";
import { search, wordsOf } from "../search.js";
import { refreshListing } from "../sessions.js";
import { confirm } from "./dialogs.js";
import { $, filler, h } from "./dom.js";
import { icon, iconButton } from "./icons.js";
import { reportFailure, tell } from "./notices.js";
import { importFrom } from "./transfer.js";
import { inPlainWords } from "./wording.js";

const SEARCH_REST_MS = 200;

const wide = matchMedia("(min-width: 56rem)"); // as in frame.css
let all = [];
let found = null; // while there is a query
let current;

const show = filler($("chats"), ({ entries, searching }) =>
  entries.length ? entries.map(row) : h("li.none", {}, searching ? "No chat has those words." : "Your chats will be listed here."),
);

const row = ({ id, title, message, excerpt, isCurrent }) =>
  h("li.row", { "aria-current": isCurrent },
    h("a", { href: message ? `#chat/${id}/${message}` : `#chat/${id}`, dir: "auto", "data-key": id },
      h("span", {}, title),
      excerpt && h("span.excerpt", {}, excerpt[0], h("mark", {}, excerpt[1]), excerpt[2]),
    ),
    iconButton("trash", `Delete the chat ${title}`, () => remove(id, title)),
  );

/** `shown` is a chat's id, or "status". */
export function showSidebar(entries, shown) {
  [all, current] = [entries, shown];
  const rows = (found ?? all).map(({ id, title, message, excerpt }) => ({ id, title, message, excerpt, isCurrent: id === current }));
  show({ entries: rows, searching: found !== null });
  $("status-link").ariaCurrent = current === "status";
}

export const soughtWords = () => wordsOf($("search").value);

const searcher = new Pacer(async () => {
  found = soughtWords().length ? await search(soughtWords(), chats.notStored().map(({ record }) => record)) : null;
  showSidebar(all, current);
}, SEARCH_REST_MS);

async function remove(id, title) {
  const effect = "Its messages are erased from this browser, and its sessions from the server. They cannot be brought back.";
  if (!(await confirm(`Delete the chat “${title}”?`, effect))) return;
  const sessions = await chats.remove(id).catch(reportFailure);
  if (sessions) await asOwner(() => erase(sessions)).catch(tellOfUnerased);
  if (current === "status") refreshListing();
}

function tellOfUnerased(error) {
  setDrawer(false);
  tell(`The chat is gone from this browser, but the server still holds its text. ${inPlainWords(error)} This page will erase it when it can.`);
}

function setDrawer(open) {
  if (open === $("main").inert) return;
  document.body.classList.toggle("drawer-open", open);
  $("main").inert = open;
  $("menu").ariaExpanded = open;
  (open ? $("sidebar").querySelector("a") : $("menu")).focus();
}

$("search").oninput = () => searcher.now();
chats.listChanged.listen(() => found && searcher.soon());

$("import").onclick = () => $("imported").click();
$("imported").onchange = ({ target }) => {
  setDrawer(false);
  if (target.files.length) importFrom(target.files[0]);
  target.value = "";
};

$("menu").onclick = () => setDrawer(true);
$("scrim").onclick = () => setDrawer(false);
$("sidebar").onclick = ({ target }) => target.closest("a") && setDrawer(false);
wide.onchange = () => setDrawer(false);
addEventListener("keydown", ({ key, target }) => key === "Escape" && !target.closest("dialog") && setDrawer(false));

$("menu").append(icon("menu"));
$("new-chat").append(icon("plus"));
$("import").prepend(icon("download"));
$("status-link").prepend(icon("gauge"));

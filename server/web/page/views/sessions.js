// The status view's list of sessions: pinning and deleting them.

import * as format from "../format.js";
import { isLocked, listing, removeSession, showMore, togglePin, wanted } from "../sessions.js";
import { askForKey, confirm } from "./dialogs.js";
import { $, filler, h } from "./dom.js";
import { facts, isUsable, whyUnlisted } from "./facts.js";
import { iconButton } from "./icons.js";
import { reportFailure } from "./notices.js";

export const sessionList = h("ul.card");
let scrolledTo;

const show = filler(sessionList, ({ shown, more, none, gone, locked }) => [
  gone && h("li", { "aria-current": true }, "That chat's session is no longer stored. The model will read the chat again when it goes on."),
  ...shown.map(row),
  locked
    ? h("li", {}, h("div", {}, "They are shown only with the server's key."), h("button", { onclick: () => askForKey(), "data-key": "key" }, "Enter it"))
    : shown.length === 0 && h("li.none", {}, none),
  more > 0 && h("li.none", {}, h("button", { onclick: showMore, "data-key": "more" }, `Show more (${format.count(more)})`)),
]);

export function showSessions() {
  const present = (s) => ({ ...s, used: format.ago(s.last_used), linked: s.id === wanted.id, usable: isUsable() });
  const shown = (listing?.data ?? []).map(present);
  const none = listing ? "None yet. Each chat is stored as it goes." : whyUnlisted();
  show({ shown, more: listing && listing.total - shown.length, none, gone: wanted.gone, locked: isLocked && isUsable() });
}

/** Scrolls to the session that a link names. What `draw` puts above it does not push it out of view. */
export function keepLinkedInView(draw) {
  const linked = () => sessionList.querySelector("[aria-current]");
  const { top, bottom } = linked()?.getBoundingClientRect() ?? {};
  const wasInView = top >= $("status").getBoundingClientRect().top && bottom <= innerHeight + 1;
  draw();
  if (!linked() || (scrolledTo === wanted && !wasInView)) return;
  linked().scrollIntoView({ block: scrolledTo === wanted ? "nearest" : "center" });
  scrolledTo = wanted;
}

function row({ id, label, model, tokens, size, used, pinned, linked, usable }) {
  const name = label || "Untitled";
  const pin = () => togglePin(id).catch(reportFailure);
  return h("li", { "aria-current": linked },
    h("div", {},
      h("h3", { dir: "auto" }, name),
      facts(format.plural(tokens, "token"), format.size(size), used),
      facts(model),
    ),
    iconButton("pin", `Pin ${name}`, pin, { "aria-pressed": String(pinned), "data-key": id, disabled: !usable }),
    iconButton("trash", `Delete the session ${name}`, () => remove(id, name), { disabled: !usable }),
  );
}

async function remove(id, name) {
  const effect = "The server erases all that it holds of this chat. An app's own copy of the messages stays, and the model reads them again if it goes on.";
  if (await confirm(`Delete the session “${name}”?`, effect)) await removeSession(id).catch(reportFailure);
}

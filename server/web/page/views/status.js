// The second view: reading time saved, disk use, the models and the stored sessions.

import { call } from "../api.js";
import * as format from "../format.js";
import { listModels, manage, server } from "../server.js";
import { confirmDeletion } from "./dialogs.js";
import { $, filler, h } from "./dom.js";
import { iconButton } from "./icons.js";
import { reportFailure } from "./notices.js";
import { loadProgress, progressBar } from "./progress.js";

const PAGE = 30;

const [tiles, models, sessions] = [h("div.tiles"), h("ul.card"), h("ul.card")];
let listing = null; // from /v1/sessions
let mostShown = PAGE;

export async function refreshStatus() {
  listing = await call("GET", `v1/sessions?limit=${mostShown}`).catch(() => listing); // the notices say why
  showStatus();
}

export function showStatus() {
  showModels((server.models ?? []).map((model) => ({ ...model, loading: loadProgress(model.id) })));
  if (!listing) return;
  const shown = listing.data.map((s) => ({ ...s, used: format.ago(s.last_used) }));
  showTiles({ saved: listing.saved, disk: listing.disk });
  showSessions({ shown, more: listing.total - shown.length });
}

const facts = (...parts) => h("p.facts", {}, parts.filter(Boolean).join(" · "));
const tile = (title, figure, ...rest) => h("section.card", {}, h("h2", {}, title), h("p.figure", {}, figure), rest);

const showTiles = filler(tiles, ({ saved, disk }) => [
  tile("Reading time saved", format.duration(saved.seconds),
    facts(`${format.plural(saved.tokens, "token")} not read again`),
  ),
  tile("Disk use", format.size(disk.used),
    facts(`of ${format.size(disk.cap)}`),
    h("progress", { value: disk.used, max: disk.cap, "aria-label": "Share of the cap in use" }),
  ),
]);

const showModels = filler(models, (all) => (all.length ? all.map(modelRow) : h("li.none", {}, "No models.")));

const showSessions = filler(sessions, ({ shown, more }) => [
  ...shown.map(sessionRow),
  shown.length === 0 && h("li.none", {}, "None yet. Each chat is stored as it goes."),
  more > 0 && h("li.none", {}, h("button", { onclick: showMore, "data-key": "more" }, `Show more (${format.count(more)})`)),
]);

function showMore() {
  mostShown += PAGE;
  refreshStatus();
}

function modelRow({ id, kind, state, loading, ...model }) {
  const [label, action] = state === "unloaded" && !loading ? ["Load", "load"] : ["Unload", "unload"];
  const onclick = () => manage(id, action).catch(reportFailure).then(listModels);
  return h("li", {},
    h("span.lamp", { "data-state": loading ? "weights" : state }),
    h("div", {},
      h("h3", {}, id),
      facts(kind !== "chat" && kind, model.parameters && format.parameters(model.parameters), model.quantization, format.size(model.size)),
      state === "ready" && facts(`Ready on ${model.backend}`, `context ${format.count(model.context)}`),
      model.needless_misses > 0 && facts(
        `For ${format.plural(model.needless_misses, "turn")}, a chat was read again because its client dropped old messages or changed the time. Start keepwarm with “--reuse loose” to keep it.`,
      ),
      loading && progressBar(loading),
    ),
    h("button", { onclick, "aria-label": `${label} ${id}`, "data-key": id }, label),
  );
}

function sessionRow({ id, label, model, tokens, size, used, pinned }) {
  const name = label || "Untitled";
  const change = (method, body) => call(method, `v1/sessions/${id}`, body).catch(reportFailure).then(refreshStatus);
  const effect = "The server erases its copy. If the chat goes on, the model reads it again.";
  const remove = async () => (await confirmDeletion("Delete this session?", effect)) && change("DELETE");
  const pin = () => change("PATCH", { pinned: !pinned });
  return h("li", {},
    h("div", {},
      h("h3", { dir: "auto" }, name),
      facts(format.plural(tokens, "token"), format.size(size), used),
      facts(model),
    ),
    iconButton("pin", `Pin ${name}`, pin, { "aria-pressed": String(pinned), "data-key": id }),
    iconButton("trash", `Delete the session ${name}`, remove),
  );
}

$("status").append(
  tiles,
  h("section", { "aria-label": "Models" }, h("h2", {}, "Models"), models),
  h("section", { "aria-label": "Sessions" },
    h("h2", {}, "Sessions"),
    sessions,
    h("p.facts", {}, "When the disk fills, the least used go first. Pinned sessions stay."),
  ),
);

// The second view: reading time saved, disk use, the models and the stored sessions.

import * as format from "../format.js";
import { isLocked, listing } from "../sessions.js";
import { $, filler, h } from "./dom.js";
import { facts } from "./facts.js";
import { modelList, showModels } from "./models.js";
import { pullForm, showPull } from "./pull.js";
import { keepLinkedInView, sessionList, showSessions } from "./sessions.js";

const tiles = h("div.tiles");

export const showStatus = () => keepLinkedInView(draw);

function draw() {
  tiles.hidden = isLocked;
  if (listing) showTiles({ saved: listing.saved, disk: listing.disk });
  showModels();
  showPull();
  showSessions();
}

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

$("status").append(
  tiles,
  h("section", { "aria-label": "Models" }, h("h2", {}, "Models"), modelList, pullForm),
  h("section", { "aria-label": "Sessions" },
    h("h2", {}, "Sessions"),
    sessionList,
    h("p.facts", {}, "When the disk fills, the least used go first. Pinned sessions stay."),
  ),
);

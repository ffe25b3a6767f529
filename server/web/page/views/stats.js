// The figures under a reply. Opened, they say why the cache ended where it did.

import { count, duration, plural, speed } from "../format.js";
import { h } from "./dom.js";

const line = (...parts) => h("span", {}, parts.filter(Boolean).flatMap((part, i) => (i ? [" · ", part] : part)));

const reuse = ({ cached, source }) => `${count(cached)} cached${cached && source ? ` from ${source}` : ""}`;
const reading = ({ read, toRead = read }) => `${count(read)}${read < toRead ? ` of ${count(toRead)}` : ""} read`;

export function statsView({ model, stats }) {
  const { cached, read, toRead = read, written, atLeast, reason, firstTokenMs, session, earlier = [] } = stats;
  if (firstTokenMs === undefined && read === undefined) return null;
  const readBefore = earlier.reduce((total, part) => total + part.read, 0);
  const inParts = earlier.length ? ` in ${earlier.length + 1} parts` : "";
  const allRead = reading({ read: readBefore + read, toRead: readBefore + toRead }) + inParts;
  const firstToken = firstTokenMs !== undefined && `First token in ${duration(firstTokenMs / 1000)}`;
  const amount = written ? `${atLeast ? "at least " : ""}${plural(written, "token")}` : "nothing";
  return h("details.stats", {},
    h("summary", { "data-key": "stats" },
      read !== undefined && line(h(cached ? "strong" : "span", {}, reuse(stats)), allRead),
      line(firstToken, stats.speed && speed(stats.speed)),
    ),
    h("p", {}, written === undefined ? `Written by ${model}.` : `${model} wrote ${amount}.`),
    inParts && [...earlier, stats].map((part, i) => h("p", {}, `Part ${i + 1}: ${reuse(part)}, ${reading(part)}.`)),
    reason && h("p", {}, `Cache: ${reason}.`),
    session && h("a", { href: `#status/${session}` }, "Show its session"),
  );
}

/** What the user should hear of without opening anything. */
export function warnings({ dropped, reason = "", warnings: fromServer = [] }) {
  const [, whyNotSaved] = reason.split("not saved: ");
  return [
    dropped && `The chat is over the model's context, so it left out the oldest ${plural(dropped, "message")}.`,
    whyNotSaved && `The server could not store this turn: ${whyNotSaved}`,
    ...fromServer,
  ].filter(Boolean);
}

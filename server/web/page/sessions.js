// The server's stored sessions, in an order that holds still while the user looks at them.

import { call, currentKey, NEEDS_KEY } from "./api.js";
import { asOwner } from "./key.js";
import { signal } from "./signal.js";

const PAGE = 30;

/** As from /v1/sessions, once it has answered. */
export let listing = null;
/** Whether the server gives it only for the key. */
export let isLocked = false;
export const listingChanged = signal();
/** The `id` that a chat's link names, and whether it is `gone`. */
export let wanted = {};

let order = []; // ids
let mostShown = PAGE;
let pinning = Promise.resolve();

export const pathOf = (id) => `v1/sessions/${encodeURIComponent(id)}`;

/** Starts again from the server's order. */
export function openListing(id) {
  [listing, wanted, order, mostShown] = [null, { id }, [], PAGE];
}

export async function refreshListing() {
  await pinning;
  const fresh = await call("GET", `v1/sessions?limit=${mostShown}`).catch((error) => ({ error }));
  isLocked = fresh.error?.code === NEEDS_KEY;
  if (isLocked) listing = null;
  if (fresh.error) return listingChanged.emit(); // the notices say why
  const sought = wanted;
  if (sought.id && !fresh.data.some(({ id }) => id === sought.id)) {
    await call("GET", pathOf(sought.id)).then(
      (session) => fresh.data.unshift(session),
      ({ code }) => (sought.gone = code === "not_found"),
    );
  }
  order = [...new Set([...order, ...fresh.data.map(({ id }) => id)])];
  fresh.data.sort((a, b) => order.indexOf(a.id) - order.indexOf(b.id));
  listing = fresh;
  listingChanged.emit();
}

export function showMore() {
  mostShown += PAGE;
  return refreshListing();
}

/** It shows at once and is sent in turn, so that a second tap undoes the first. */
export function togglePin(id) {
  const session = listing.data.find((each) => each.id === id);
  const pinned = (session.pinned = !session.pinned);
  listingChanged.emit();
  const sent = pinning.then(() => asOwner(() => call("PATCH", pathOf(id), { pinned })));
  pinning = sent.catch(() => {
    session.pinned = !pinned;
    listingChanged.emit();
  });
  return sent;
}

/** For a chat that has gone on in another session. Resolves to whether nothing is left to do. */
export async function movePin(from, to) {
  if (from === to || !currentKey()) return from === to;
  const former = await call("GET", pathOf(from)).catch(({ code }) => code === "not_found" && {});
  if (!former.pinned) return Boolean(former);
  const pin = (id, pinned) => call("PATCH", pathOf(id), { pinned });
  return pin(to, true).then(() => pin(from, false)).then(refreshListing).then(() => true, () => false);
}

export async function removeSession(id) {
  if (id === wanted.id) wanted = {};
  await asOwner(() => call("DELETE", pathOf(id))).finally(refreshListing);
}

// The words that a search has found, marked in their message without a change to its elements.

import { placesOf } from "../search.js";

const marks = globalThis.Highlight ? new Highlight() : new Set(); // an older browser only scrolls
CSS.highlights?.set("found", marks);

let marked; // the text that has the marks

export function clearMarks() {
  marks.clear();
  marked = undefined;
}

/** It scrolls to the first, and does so again only if the message has been rendered anew. */
export function mark(message, words) {
  const body = message.querySelector(".prose, .bubble") ?? message;
  const isIntact = marks.size ? [...marks].every((range) => !range.collapsed) : marked === body.textContent;
  if (isIntact) return;
  clearMarks();
  marked = body.textContent;
  for (const [start, end] of placesOf(words, marked)) marks.add(rangeIn(body, start, end));
  const [first] = marks;
  if (first) scrollTo(first);
  else message.scrollIntoView();
}

function rangeIn(element, start, end) {
  const [range, walker] = [new Range(), document.createTreeWalker(element, NodeFilter.SHOW_TEXT)];
  for (let at = 0, node; at < end && (node = walker.nextNode()); at += node.length) {
    if (at <= start && start < at + node.length) range.setStart(node, start - at);
    if (end <= at + node.length) range.setEnd(node, end - at);
  }
  return range;
}

function scrollTo(range) {
  const parent = range.startContainer.parentElement;
  for (const frame of [parent.closest(".wide"), parent.closest("#scroller")].filter(Boolean)) {
    const [word, box] = [range.getBoundingClientRect(), frame.getBoundingClientRect()];
    if (frame.id) frame.scrollTop += word.top - box.top - box.height / 3;
    else if (word.right > box.right) frame.scrollLeft += word.left - box.left - box.width / 3;
  }
}

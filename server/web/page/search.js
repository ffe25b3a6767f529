// Finding words in the chats, in every version of every message.

import * as storage from "./storage.js";

const BEFORE = 16; // characters of an excerpt
const AFTER = 80;
const ACCENTS = /[\u0300-\u036f]/g;
const HALF_A_CHARACTER = /\p{Surrogate}/gu;

/** Without case or accents, and with straight quotes, since phones and models type curly ones. */
const fold = (text) =>
  text.normalize("NFD").toLowerCase().replace(ACCENTS, "").replace(/[‘’]/g, "'").replace(/[“”]/g, '"').replaceAll("ς", "σ");

/** The chats that hold every word of `query`, newest first, each with its best `message`. */
export async function search(query, unstored) {
  const words = query.trim().split(/\s+/).map(fold);
  const found = new Map();
  const look = (record) => found.set(record.id, match(record, words));
  await storage.forEach(look).catch(() => {}); // the notices say when storage is off
  unstored.forEach(look);
  return [...found.values()].filter(Boolean).sort((a, b) => b.updated - a.updated);
}

function match({ id, title, updated, messages }, words) {
  const texts = messages.map(({ id, content }) => ({ id, content, folded: fold(content) }));
  if (!words.every((word) => texts.some(({ folded }) => folded.includes(word)))) return null;
  const holding = texts.filter(({ folded }) => folded.includes(words[0]));
  const best = holding.find(({ folded }) => words.every((word) => folded.includes(word))) ?? holding[0];
  return { id, title, updated, message: best.id, excerpt: excerpt(best, words[0]) };
}

/** What comes before the word, the word as it was written, and what follows. */
function excerpt({ content, folded }, word) {
  const index = folded.indexOf(word);
  const start = unfoldedLength(content, index);
  const end = start + unfoldedLength(content.slice(start), word.length);
  const before = content.slice(Math.max(0, start - BEFORE), start);
  const parts = [start > BEFORE ? `…${before.replace(/^\S*\s/, "")}` : before, content.slice(start, end), content.slice(end, end + AFTER)];
  return parts.map((part) => part.replace(HALF_A_CHARACTER, ""));
}

/** How much of `text` folds to no more than `length`. */
function unfoldedLength(text, length) {
  let [least, most] = [0, text.length];
  while (least < most) {
    const middle = Math.ceil((least + most) / 2);
    if (fold(text.slice(0, middle)).length <= length) least = middle;
    else most = middle - 1;
  }
  return least;
}

// Finding words in the chats, in every version of every message.

import * as storage from "./storage.js";
import { pathTo } from "./tree.js";

const BEFORE = 16; // characters of an excerpt
const AFTER = 80;
const MOST_MARKS = 100;
const ACCENTS = /[\u0300-\u036f]/g;
const HALF_A_CHARACTER = /\p{Surrogate}/gu;

/** Without case or accents, and with straight quotes, since phones and models type curly ones. */
const fold = (text) =>
  text.normalize("NFD").toLowerCase().replace(ACCENTS, "").replace(/[‘’]/g, "'").replace(/[“”]/g, '"').replaceAll("ς", "σ");

export const wordsOf = (query) => query.trim().split(/\s+/).map(fold).filter(Boolean);

/** The chats that hold every one of `words`, newest first, each with its best `message`. */
export async function search(words, unstored) {
  const found = new Map();
  const look = (record) => found.set(record.id, match(record, words));
  await storage.forEach(look).catch(() => {}); // the notices say when storage is off
  unstored.forEach(look);
  return [...found.values()].filter(Boolean).sort((a, b) => b.updated - a.updated);
}

function match({ id, title, updated, messages, tip }, words) {
  const shownFirst = new Set([...pathTo(messages, tip), ...messages]);
  const texts = [...shownFirst].map(({ id, content: text, files = [] }) => {
    const content = [text, ...files.map(({ name }) => name)].join("\n");
    return { id, content, folded: fold(content) };
  });
  if (!words.every((word) => texts.some(({ folded }) => folded.includes(word)))) return null;
  const holding = texts.filter(({ folded }) => folded.includes(words[0]));
  const best = holding.find(({ folded }) => words.every((word) => folded.includes(word))) ?? holding[0];
  return { id, title, updated, message: best.id, excerpt: excerpt(best.content, words[0]) };
}

/** What comes before the word, the word as it was written, and what follows. */
function excerpt(content, word) {
  const [[start, end]] = placesOf([word], content, 1);
  const before = content.slice(Math.max(0, start - BEFORE), start);
  const parts = [start > BEFORE ? `…${before.replace(/^\S*\s/, "")}` : before, content.slice(start, end), content.slice(end, end + AFTER)];
  return parts.map((part) => part.replace(HALF_A_CHARACTER, ""));
}

/** Where each word begins and ends in `text`, up to `most` times each. */
export function placesOf(words, text, most = MOST_MARKS) {
  const folded = fold(text);
  return words.flatMap((word) => {
    const [places, unfolded] = [[], unfolder(text)];
    for (let at = 0; places.length < most && (at = folded.indexOf(word, at)) >= 0; at += word.length) {
      places.push([unfolded(at), unfolded(at + word.length)]);
    }
    return places;
  });
}

/** Returns a function that tells how much of `text` folds to no more than each of some rising lengths. */
function unfolder(text) {
  let [at, foldedSoFar] = [0, 0];
  return (length) => {
    while (at < text.length) {
      const letter = String.fromCodePoint(text.codePointAt(at));
      const next = foldedSoFar + (letter < "\x80" ? 1 : fold(letter).length);
      if (next > length) break;
      [at, foldedSoFar] = [at + letter.length, next];
    }
    return at;
  };
}

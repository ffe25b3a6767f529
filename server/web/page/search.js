// Finding words in the chats, in every version of every message.

import * as storage from "./storage.js";

const BEFORE = 16; // characters of an excerpt
const AFTER = 80;

const literal = (word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu");

/** The chats that hold every word of `query`, newest first, each with its best `message`. */
export async function search(query, unstored) {
  const words = query.trim().split(/\s+/).map(literal);
  const found = new Map();
  const look = (record) => found.set(record.id, match(record, words));
  await storage.forEach(look).catch(() => {}); // the notices say when storage is off
  unstored.forEach(look);
  return [...found.values()].filter(Boolean).sort((a, b) => b.updated - a.updated);
}

function match({ id, title, updated, messages }, words) {
  if (!words.every((word) => messages.some(({ content }) => word.test(content)))) return null;
  const holding = messages.filter(({ content }) => words[0].test(content));
  const { content, id: message } = holding.find((m) => words.every((word) => word.test(m.content))) ?? holding[0];
  const { 0: word, index } = content.match(words[0]);
  const before = content.slice(Math.max(0, index - BEFORE), index);
  const excerpt = [
    index > BEFORE ? `…${before.replace(/^\S*\s/, "")}` : before,
    word,
    content.slice(index + word.length, index + word.length + AFTER),
  ];
  return { id, title, updated, message, excerpt };
}

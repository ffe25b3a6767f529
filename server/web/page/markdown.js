// Keeps a reply's HTML up with its text. The server renders it, and the chat stores it.
//
// `reply.html.blocks` shows the first `shown` characters. The first `settled` blocks are final,
// and the others begin at `offset`, so a long reply costs no more than its last blocks.

import { call } from "./api.js";

const PATIENCE_MS = 1000;
const TIMEOUT_MS = 10_000;
const VERSION = 2; // of the renderer: HTML that another has stored is shown until it is replaced
const WORDS = /^[\p{L}\p{M}\p{N} ,'’]*/u;

export const noHtml = () => ({ blocks: [], shown: 0, settled: 0, offset: 0, version: VERSION });

/** What to show after the blocks. A growing reply's markup waits to be rendered, but not for long. */
export function plainTail({ content, html }, growing) {
  const rest = content.slice(html.shown);
  return html.failed || !growing ? rest.trimEnd() : rest.match(WORDS)[0];
}

/** Most tokens of a growing reply only add words to its last line, which needs no request. */
export function needsRendering({ content, html }, growing) {
  if (growing && html.refused) return false; // asking at each token would take a core from the model
  if (html.shown && html.version !== VERSION) return true;
  const rest = content.slice(html.shown).trimEnd();
  return rest.length > (growing && html.shown ? rest.match(WORDS)[0].length : 0);
}

/** `stalled` is called if the reply has to be shown plain meanwhile. */
export async function render(reply, stalled) {
  const { content, html } = reply;
  const giveUp = (refused = false) => (reply.html = { ...html, failed: true, refused });
  const timer = setTimeout(() => {
    giveUp();
    stalled();
  }, PATIENCE_MS);
  try {
    const kept = html.version === VERSION ? html : noHtml();
    const text = content.slice(kept.offset);
    const { settled, open, rest } = await call("POST", "page/markdown", { text }, AbortSignal.timeout(TIMEOUT_MS));
    reply.html = {
      blocks: [...kept.blocks.slice(0, kept.settled), ...settled, ...open],
      shown: content.trimEnd().length,
      settled: kept.settled + settled.length,
      offset: content.length - rest.length,
      version: VERSION,
    };
  } catch ({ code }) {
    giveUp(code === "invalid_request");
  }
  clearTimeout(timer);
}

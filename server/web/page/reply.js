// One reply, streamed from the server into its message.

import { stream } from "./api.js";
import { untilUp, whileLoading } from "./server.js";

const toPart = (url) => ({ type: "image_url", image_url: { url } });

/** Byte for byte what the model wrote, reasoning too, or the cache would miss. */
const toWire = ({ role, content, reasoning, pictures }) => ({
  role,
  content: pictures?.length ? [...pictures.map(toPart), { type: "text", text: content }] : content,
  reasoning_content: reasoning || undefined,
});

/**
 * Writes the last message of `thread`, going on from any text that it has. Its `end` is left as
 * "stop", "length", "stopped" or "failed". `report` gets the progress until the first token.
 */
export async function writeReply(thread, signal, report) {
  const reply = thread.at(-1);
  const history = thread.filter((m) => m.content || m.pictures?.length || (m === reply && m.reasoning));
  const messages = history.map(toWire);
  const body = { model: reply.model, messages, stream: true, return_progress: true };
  try {
    await untilUp(signal);
    const began = performance.now();
    const chunks = stream("v1/chat/completions", body, signal);
    await whileLoading(chunks.next()); // the first holds only the role
    let progress = {};
    for await (const chunk of chunks) {
      progress = chunk.prompt_progress ?? progress;
      if (take(reply, chunk)) reply.stats.firstTokenMs ??= performance.now() - began;
      report(reply.stats.firstTokenMs === undefined ? progress : null);
    }
  } catch ({ message, code }) {
    reply.end ??= signal.aborted ? "stopped" : "failed";
    if (reply.end === "failed") reply.error = { message, code };
  }
}

/** Returns whether the chunk held text. */
function take(reply, { choices: [choice], prompt_progress: progress, timings, ...chunk }) {
  const { content = "", reasoning_content: reasoning = "" } = choice.delta;
  reply.content += content;
  reply.reasoning += reasoning;
  reply.end = choice.finish_reason;
  // A reply that is cut short gets no timings, so the progress stands in for them.
  if (progress) Object.assign(reply.stats, { cached: progress.cache, read: progress.total - progress.cache });
  if (timings) {
    Object.assign(reply.stats, chunk.cache, {
      cached: timings.cache_n,
      read: timings.prompt_n,
      written: timings.predicted_n,
      speed: timings.predicted_per_second,
      dropped: chunk.dropped_messages,
    });
  }
  return Boolean(content || reasoning);
}

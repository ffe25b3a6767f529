// One reply, streamed from the server into its message.

import { ApiError, stream } from "./api.js";
import { sentPart, sizesIn } from "./context.js";
import { counter } from "./figures.js";
import { attachmentsOf, toPart } from "./files.js";
import { listModels, modelNamed, untilUp, usualModel, whileLoading, whyUnusable } from "./server.js";
import { toRequest } from "./settings.js";

const CONTEXT_SLACK = 8; // tokens; the server may stop a few short of the end

/** Byte for byte what the model wrote, reasoning too, or the cache would miss. */
function toWire({ role, content, reasoning, ...message }) {
  const parts = attachmentsOf(message).map(toPart);
  return { role, content: parts.length ? [...parts, { type: "text", text: content }] : content, reasoning_content: reasoning || undefined };
}

const historyOf = (thread) => sentPart(thread).filter((m) => m.role === "user" || m.content || (m === thread.at(-1) && m.reasoning));

const bodyFor = (messages, { settings = {}, cacheKey }) => ({
  ...toRequest(settings, messages.map(toWire)),
  prompt_cache_key: cacheKey,
  stream: true,
  return_progress: true,
});

/** Of the next turn, up to its question. It ends early if `toRead` is over `most` tokens. */
export async function prefill(thread, record, most, started) {
  const controller = new AbortController();
  const body = bodyFor([...historyOf(thread), { role: "user", content: "" }], record);
  const { model } = thread.at(-1);
  await settleModel({ model });
  const chunks = stream("v1/chat/completions", { ...body, model, max_tokens: 0 }, controller.signal);
  started((await whileLoading(chunks.next())).value?.cache?.session);
  let counts;
  for await (const { prompt_progress: progress, timings } of chunks) {
    if (progress) counts = { cached: progress.cache, toRead: progress.total - progress.cache };
    if (timings) counts = { cached: timings.cache_n, toRead: timings.prompt_n };
    if (counts?.toRead > most) break;
  }
  controller.abort();
  return counts;
}

/** It differs when the tokens before the last reply would. */
export function promptName(thread, { system = "", thinking } = {}, model) {
  const digest = [...system].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 2 ** 32, 0);
  return [model, sentPart(thread)[0].id, digest, thinking].join();
}

/**
 * Writes the last message of `thread`, going on from any text that it has. `started` gets its
 * session's id, and `report` the progress until the first token. The message's `end` is left as
 * "stop", "limit" (of tokens), "length" (of the context), "stopped" or "failed".
 */
export async function writeReply(thread, record, signal, { started, report }) {
  const reply = thread.at(-1);
  const prompt = () => promptName(thread, record.settings, reply.model);
  const body = bodyFor(historyOf(thread), record);
  try {
    await untilUp(signal);
    await settleModel(reply, signal);
    const count = counter(reply, prompt());
    const chunks = stream("v1/chat/completions", { model: reply.model, ...body }, signal);
    const { value: first } = await whileLoading(chunks.next()); // it holds no text
    started(first?.cache?.session);
    let progress = {};
    for await (const chunk of chunks) {
      const hasText = take(reply, chunk);
      count(chunk, hasText);
      if (reply.end === "length") explainLength(reply, chunk.timings);
      progress = hasText ? null : progress && (chunk.prompt_progress ?? progress);
      report(progress);
    }
  } catch ({ message, code }) {
    reply.end ??= signal.aborted ? "stopped" : "failed";
    if (reply.end === "failed") reply.error = { message, code, prompt: prompt() };
  }
}

/** It is checked here, because a server with one model lets that one answer to any name. */
async function settleModel(reply, signal) {
  await listModels(signal);
  reply.model ??= usualModel(); // the message was sent before the models were known
  const message = whyUnusable(reply.model);
  if (message) throw new ApiError({ message });
}

/** Returns whether the chunk held text. */
function take(reply, { choices: [choice] }) {
  const { content = "", reasoning_content: reasoning = "" } = choice.delta;
  reply.content += content;
  reply.reasoning += reasoning;
  reply.end = choice.finish_reason;
  return Boolean(content || reasoning);
}

/** The API has one word for a full context and for a limit on the reply. */
function explainLength(reply, { cache_n, prompt_n, predicted_n }) {
  const isShort = cache_n + prompt_n + predicted_n + CONTEXT_SLACK < modelNamed(reply.model)?.context;
  if (isShort) reply.end = "limit";
}

/** The `context` and the `tokens` of a reply that found no room. Null for any other. */
export function overflowOf({ end, error, model }) {
  const context = modelNamed(model)?.context;
  if (end === "length") return { context, tokens: context };
  if (error?.code !== "context_length_exceeded") return null;
  const sizes = sizesIn(error.message);
  return { ...sizes, context: sizes.context ?? context };
}

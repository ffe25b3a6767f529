// One reply, streamed from the server into its message.

import { ApiError, stream } from "./api.js";
import { sentPart, sizesIn } from "./context.js";
import { counter } from "./figures.js";
import { listModels, modelNamed, untilUp, usualModel, whileLoading, whyUnusable } from "./server.js";
import { toRequest } from "./settings.js";

const CONTEXT_SLACK = 8; // tokens; the server may stop a few short of the end

const toPart = (url) => ({ type: "image_url", image_url: { url } });

/** Byte for byte what the model wrote, reasoning too, or the cache would miss. */
const toWire = ({ role, content, reasoning, pictures }) => ({
  role,
  content: pictures?.length ? [...pictures.map(toPart), { type: "text", text: content }] : content,
  reasoning_content: reasoning || undefined,
});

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
export async function writeReply(thread, { settings = {}, cacheKey }, signal, { started, report }) {
  const reply = thread.at(-1);
  const history = sentPart(thread).filter((m) => m.content || m.pictures?.length || (m === reply && m.reasoning));
  const prompt = () => promptName(thread, settings, reply.model);
  const body = {
    ...toRequest(settings, history.map(toWire)),
    prompt_cache_key: cacheKey,
    stream: true,
    return_progress: true,
  };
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

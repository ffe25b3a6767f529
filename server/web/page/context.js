// What to do about a chat that has outgrown the model's context.
//
// The history is sent from the last question that is marked `sentFirst`. The mark moves seldom
// and far, because each move costs a prefill of all that is kept.

const KEPT_SHARE = 0.5; // of the context
const MARKUP = 16; // characters that a message's markup is worth
const PICTURE = 2000;
const CHARACTERS_IN_A_TOKEN = 4;

export const sentPart = (thread) => thread.slice(Math.max(0, thread.findLastIndex((m) => m.sentFirst)));

const ofFile = ({ tokens }) => (tokens ? CHARACTERS_IN_A_TOKEN * tokens : PICTURE);
const length = ({ content, pictures = [], files = [] }) =>
  MARKUP + content.length + [...pictures, ...files].reduce((total, file) => total + ofFile(file), 0);
const sum = (messages) => messages.reduce((total, message) => total + length(message), 0);

/** The `context` and the prompt's `tokens`, as far as the server's refusal gives them. */
export function sizesIn(refusal) {
  const [, context, more, tokens] = refusal.match(/is (\d+) tokens.* in (more than )?(\d+) tokens/) ?? [];
  return { context: context && Number(context), tokens: tokens && !more ? Number(tokens) : undefined };
}

/**
 * For a thread whose last reply did not fit: the id of the question to go on from (`keepFrom`),
 * that of an `overlong` one, and whether the system prompt is `overlongSystem`. One always applies.
 */
export function remedies(thread, system = "", { context = 0, tokens }) {
  const sent = sentPart(thread);
  const characters = system.length + sum(sent);
  const room = context * (tokens ? characters / tokens : CHARACTERS_IN_A_TOKEN);
  const questions = sent.filter(({ role }) => role === "user");
  const lengthFrom = (question) => system.length + sum(sent.slice(sent.indexOf(question)));

  const later = room && lengthFrom(questions.at(-1)) >= room ? [] : questions.slice(1);
  const keepFrom = later.find((question) => lengthFrom(question) <= KEPT_SHARE * room) ?? later.at(-1);
  const longest = questions.reduce((a, b) => (length(a) > length(b) ? a : b));
  const overlongSystem = system.length > Math.max(KEPT_SHARE * room, length(longest));
  const isOverlong = length(longest) > KEPT_SHARE * room || !(keepFrom || overlongSystem);
  return { keepFrom: keepFrom?.id, overlong: isOverlong ? longest.id : undefined, overlongSystem };
}

// The API's errors advise those who write clients. These say the same to someone who is chatting.
// They are in the past tense, because a reply keeps its error after the cause has gone.

const BY_CODE = {
  invalid_api_key: "The server asked for its key.",
  model_not_found: "The server did not have that model.",
  queue_full: "The server was too busy with other requests.",
  request_too_large: "It was too large for the server to take.",
};

export const inPlainWords = ({ code, message }) => BY_CODE[code] ?? message;

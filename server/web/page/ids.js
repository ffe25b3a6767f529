// Random names. crypto.randomUUID is missing over plain http.

const random = () => crypto.getRandomValues(new BigUint64Array(1))[0];

export const newId = () => random().toString(36);

/** It looks like a hash, so the server labels the session by the chat's first words. */
export const newCacheKey = () => [random(), random()].map((n) => n.toString(16).padStart(16, "0")).join("");

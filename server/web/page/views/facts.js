// What the lists in the status view share.

import { server } from "../server.js";
import { h } from "./dom.js";

export const facts = (...parts) => h("p.facts", {}, parts.filter(Boolean).join(" · "));

/** What stands in for a list that the server has not given. */
export function whyUnlisted() {
  if (!server.up) return "Not known while the server is away.";
  return server.refusal ? "Not known until the server lets this page in." : "Asking the server…";
}

export const isUsable = () => server.up && !server.refusal;

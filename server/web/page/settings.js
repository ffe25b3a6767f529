// A chat's settings: its system prompt, thinking and sampling. An absent one is left to the server.

import { ofBrowser, ofTab } from "./preferences.js";

/** By their names in the API. */
export const NUMBERS = {
  temperature: { label: "Temperature", min: 0, max: 100, step: "any" },
  max_tokens: { label: "Max tokens", min: 1, max: 1e9, step: 1 },
  top_p: { label: "Top-p", min: 0, max: 1, step: "any" },
  top_k: { label: "Top-k", min: 0, max: 1e9, step: 1 },
  min_p: { label: "Min-p", min: 0, max: 1, step: "any" },
  repeat_penalty: { label: "Repeat penalty", min: 0.01, max: 100, step: "any" },
  presence_penalty: { label: "Presence penalty", min: -100, max: 100, step: "any" },
  seed: { label: "Seed", min: 0, max: 2 ** 32 - 2, step: 1 },
};

/** Only what is valid, since it may come from a file. */
export function checked(given) {
  const settings = {};
  if (typeof given?.system === "string" && given.system.trim()) settings.system = given.system;
  if (typeof given?.thinking === "boolean") settings.thinking = given.thinking;
  for (const [name, { min, max, step }] of Object.entries(NUMBERS)) {
    const value = given?.[name];
    const isNumber = step === 1 ? Number.isInteger(value) : Number.isFinite(value);
    if (isNumber && min <= value && value <= max) settings[name] = value;
  }
  return settings;
}

/** A chat is not stored before its first message, so until then the tab keeps its settings. */
export const keepForUnsentChat = (settings) => ofTab.setJson("settings", settings);
export const keepForNewChats = (settings) => ofBrowser.setJson("settings", settings);
export const ofNewChat = () => checked(ofTab.getJson("settings") ?? ofBrowser.getJson("settings"));

export function toRequest({ system, thinking, ...sampling }, messages) {
  return {
    ...sampling,
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    chat_template_kwargs: thinking === undefined ? undefined : { enable_thinking: thinking },
  };
}

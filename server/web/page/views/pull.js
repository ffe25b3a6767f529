// The form that downloads a model, and the downloads that are under way or were left unfinished.

import { size } from "../format.js";
import { cancel, downloads, offerOf, pull, suggested } from "../pull.js";
import { modelNamed } from "../server.js";
import { confirm } from "./dialogs.js";
import { filler, h } from "./dom.js";
import { facts, isUsable, whyUnlisted } from "./facts.js";
import { progressBar } from "./progress.js";
import { inPlainWords } from "./wording.js";

const HINT = "Type a short name, or ORG/REPO:QUANT on Hugging Face.";

const field = h("input", {
  "aria-label": "Model to download",
  placeholder: "A model's name",
  autocapitalize: "none",
  autocomplete: "off",
  spellcheck: "false",
  oninput: () => say(HINT),
});
const button = h("button.primary", {}, "Download");
const remark = h("p.facts", { "aria-live": "polite" }, HINT);
const choices = h("div.choices", { role: "group", "aria-label": "Models that fit" });
const list = h("ul.downloads", { "aria-label": "Downloads", "aria-live": "polite" });
let asked; // the name that was asked for last

export const pullForm = h("form.pull", { onsubmit }, field, button, remark, list, choices);

function say(text, isProblem = false) {
  remark.textContent = text;
  remark.classList.toggle("problem", isProblem);
}

function onsubmit(event) {
  event.preventDefault();
  if (field.value.trim()) return download(field.value.trim());
  if (suggested.length) say("Choose one of the models below, or type a name.");
  (choices.querySelector("button") ?? field).focus();
}

async function download(name) {
  say(`Looking up ${(asked = name)}…`);
  try {
    const { offer, model } = await offerOf(name);
    if (asked !== name) return;
    say(model ? `${model} is already on the server.` : HINT);
    if (model || !(await confirm("Download this model?", `The server will fetch ${offer}.`, "Download"))) return;
    await pull(name);
    if (field.value.trim() === name) field.value = "";
  } catch (error) {
    say(`${name} cannot be downloaded. ${inPlainWords(error)}`, true);
  }
}

function row({ name, state, model, error, completed, total, unknown }) {
  const action = (label, onclick) =>
    h("button", { type: "button", onclick, disabled: Boolean(unknown), "aria-label": `${label} the download of ${name}`, "data-key": label + name }, label);
  const drop = () => cancel(name).catch((failure) => say(`${name} was not cancelled. ${inPlainWords(failure)}`, true));
  if (state === "done") return h("li", {}, facts(`${model} is ready to use.`));
  if (state === "unfinished") {
    const why = `The download of ${name} stopped${completed ? ` after ${size(completed)}` : ""}. ${error ?? ""}`;
    return h("li", {}, h("p.facts.problem", {}, why), action("Resume", () => download(name)), action("Discard", drop));
  }
  const label = `Downloading ${name}${total ? `: ${size(completed)} of ${size(total)}` : ""}`;
  const progress = unknown ? facts(`Downloading ${name}`, unknown) : progressBar({ label, fraction: total ? completed / total : undefined });
  return h("li", {}, progress, action("Cancel", drop));
}

const showChoices = filler(choices, ({ names, usable }) => [
  names.length > 0 && facts("These fit this device:"),
  ...names.map((name) => h("button", { type: "button", onclick: () => download(name), disabled: !usable, "data-key": name }, name)),
]);

const showList = filler(list, (shown) => shown.map(row));

export function showPull() {
  const unknown = !isUsable() && whyUnlisted();
  const shown = downloads.filter(({ model }) => !model || modelNamed(model)).map((each) => ({ ...each, unknown }));
  const isRunning = ({ state }) => state === "running";
  button.disabled = !isUsable();
  list.ariaBusy = shown.some(isRunning); // or every figure would be read aloud
  // Progress is drawn apart, or Cancel would be replaced under the finger.
  showList(shown.map((each) => (isRunning(each) ? { name: each.name, unknown } : each)));
  shown.forEach((each, i) => isRunning(each) && list.children[i].firstChild.replaceWith(row(each).firstChild));
  showChoices({ names: suggested, usable: isUsable() });
}

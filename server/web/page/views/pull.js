// The form that downloads a model.

import { size } from "../format.js";
import { download, isDownloading, pull } from "../pull.js";
import { filler, h } from "./dom.js";
import { facts, isUsable } from "./facts.js";
import { progressBar } from "./progress.js";
import { inPlainWords } from "./wording.js";

const name = h("input", {
  "aria-label": "Model to download",
  placeholder: "qwen3.5:0.8b",
  required: true,
  autocapitalize: "none",
  autocomplete: "off",
  spellcheck: "false",
});
const [button, outcome] = [h("button.primary", {}, "Download"), h("div", { "aria-live": "polite" })];

async function onsubmit(event) {
  event.preventDefault();
  if (isDownloading() || !name.value.trim()) return;
  await pull(name.value.trim());
  if (download.model) name.value = "";
}

export const pullForm = h("form.pull", { onsubmit }, name, button, outcome);

const show = filler(outcome, (state) => {
  if (!state) return facts("A short name, or ORG/REPO:QUANT on Hugging Face.");
  const { name, model, error, completed, total } = state;
  if (model) return facts(`${model} is ready to use.`);
  if (error) return h("p.facts.problem", {}, `The download of ${name} did not finish. ${inPlainWords(error)}`);
  const bytes = total ? `: ${size(completed)} of ${size(total)}` : "";
  return progressBar({ label: `Downloading ${name}${bytes}`, fraction: total && completed / total });
});

export function showPull() {
  button.disabled = isDownloading() || !isUsable();
  name.readOnly = isDownloading();
  outcome.ariaBusy = isDownloading(); // or every figure would be read aloud
  show(download);
}

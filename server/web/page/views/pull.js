// The form that downloads a model.

import { size } from "../format.js";
import { download, isDownloading, pull } from "../pull.js";
import { modelNamed } from "../server.js";
import { filler, h } from "./dom.js";
import { facts, isUsable, whyUnlisted } from "./facts.js";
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

function onsubmit(event) {
  event.preventDefault();
  if (!isDownloading() && name.value.trim()) pull(name.value.trim());
}

export const pullForm = h("form.pull", { onsubmit }, name, button, outcome);

const show = filler(outcome, (state) => {
  if (!state) return facts("A short name, or ORG/REPO:QUANT on Hugging Face.");
  const { name, model, error, completed, total, unknown } = state;
  if (model) return facts(`${model} is ready to use.`);
  if (error) return h("p.facts.problem", {}, `The download of ${name} did not finish. ${inPlainWords(error)}`);
  if (unknown) return facts(`Downloading ${name}`, unknown);
  const bytes = total ? `: ${size(completed)} of ${size(total)}` : "";
  return progressBar({ label: `Downloading ${name}${bytes}`, fraction: total ? completed / total : undefined });
});

export function showPull() {
  button.disabled = isDownloading() || !isUsable();
  if (isDownloading()) name.value = download.name;
  else if (name.readOnly && download.model) name.value = "";
  name.readOnly = isDownloading();
  outcome.ariaBusy = isDownloading(); // or every figure would be read aloud
  const isDeleted = download?.model && !modelNamed(download.model);
  show(download && !isDeleted && { ...download, unknown: !isUsable() && whyUnlisted() });
}

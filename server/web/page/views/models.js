// The status view's list of models: loading, unloading and deleting them.

import * as format from "../format.js";
import { listModels, manage, removeModel, server, stageOf } from "../server.js";
import { confirmDeletion } from "./dialogs.js";
import { filler, h } from "./dom.js";
import { facts, isUsable, whyUnlisted } from "./facts.js";
import { iconButton } from "./icons.js";
import { reportFailure } from "./notices.js";
import { loadProgress, progressBar } from "./progress.js";

const RUNNABLE = ["chat", "embedding", "reranker"];

export const modelList = h("ul.card");

const show = filler(modelList, ({ models, none }) => (models.length ? models.map(row) : h("li.none", {}, none)));

export function showModels() {
  const usable = isUsable();
  // The state comes from /health, which is asked more often, and is empty while the server is away.
  const present = (model) => ({ ...model, usable, state: stageOf(model.id)?.state ?? "unloaded", loading: loadProgress(model.id) });
  show({
    models: (server.models ?? []).map(present),
    none: usable && server.models ? "No models yet. Download one below." : whyUnlisted(),
  });
}

function row({ id, kind, state, loading, usable, ...model }) {
  const [label, action] = state === "unloaded" ? ["Load", "load"] : ["Unload", "unload"];
  const onclick = () => manage(id, action).catch(reportFailure).finally(listModels);
  const damaged = kind === "invalid";
  return h("li", {},
    h("span.lamp", { "data-state": state }),
    h("div", {},
      h("h3", {}, id),
      facts(kind !== "chat" && !damaged && kind, model.parameters && format.parameters(model.parameters), model.quantization, format.size(model.size)),
      damaged && h("p.facts.problem", {}, `It cannot be used: ${model.problem}`),
      state === "ready" && model.backend && facts(`Ready on ${model.backend}`, `context ${format.count(model.context)}`),
      model.needless_misses > 0 && facts(
        `For ${format.plural(model.needless_misses, "turn")}, a chat was read again because its client dropped old messages or changed the time. Start keepwarm with “--reuse loose” to keep it.`,
      ),
      model.owner && facts(`It is ${model.owner}'s, and can be deleted there.`),
      loading && progressBar(loading),
    ),
    RUNNABLE.includes(kind) && h("button", { onclick, disabled: !usable, "aria-label": `${label} ${id}`, "data-key": id }, label),
    !model.owner && iconButton("trash", `Delete the model ${id}`, () => remove(id, model.size), { disabled: !usable }),
  );
}

async function remove(id, size) {
  const effect = `Its files (${format.size(size)}) are erased from the server. Your chats and its sessions stay.`;
  if (await confirmDeletion(`Delete the model “${id}”?`, effect)) await removeModel(id).catch(reportFailure);
}

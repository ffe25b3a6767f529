// The status view's list of models: loading, unloading and deleting them.

import * as format from "../format.js";
import { filesOf, isAnswering, listModels, manage, removeModel, server, stageOf } from "../server.js";
import { confirm } from "./dialogs.js";
import { filler, h } from "./dom.js";
import { facts, isUsable, whyUnlisted } from "./facts.js";
import { iconButton } from "./icons.js";
import { reportFailure } from "./notices.js";
import { loadProgress, progressBar } from "./progress.js";

const RUNNABLE = ["chat", "embedding", "reranker"];
const ANSWERING = "It is writing a reply, which will be stopped. What it has written stays.";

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
  const [label, action] = state === "unloaded" ? ["Load", load] : ["Unload", unload];
  const onclick = () => action(id).catch(reportFailure).finally(listModels);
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
    !model.owner && iconButton("trash", `Delete the model ${id}`, () => remove(id).catch(reportFailure), { disabled: !usable }),
  );
}

const load = (id) => manage(id, "load");

async function unload(id) {
  const force = await isAnswering(id);
  if (force && !(await confirm(`Unload the model “${id}”?`, ANSWERING, "Stop and unload"))) return;
  await manage(id, `unload?force=${force}`);
}

async function remove(id) {
  const [files, force] = await Promise.all([filesOf(id), isAnswering(id)]);
  const named = new Intl.ListFormat("en").format(files.map(({ name, size }) => `${name} (${format.size(size)})`));
  const effect = `The server erases ${named}. Your chats and its sessions stay. ${force ? ANSWERING : ""}`;
  if (!(await confirm(`Delete the model “${id}”?`, effect, force ? "Stop and delete" : "Delete"))) return;
  if (force) await manage(id, "unload?force=true");
  else if (await isAnswering(id)) return remove(id); // it has begun to meanwhile
  await removeModel(id);
}

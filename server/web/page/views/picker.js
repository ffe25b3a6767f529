// The choice of model. It is the system's own picker, under a label that can be styled.

import { ofBrowser } from "../preferences.js";
import { chatModels, manage, server, stageOf, usualModel } from "../server.js";
import { $, filler, h, setText } from "./dom.js";
import { icon } from "./icons.js";
import { reportFailure } from "./notices.js";
import { loadProgress } from "./progress.js";

const select = $("model");
const label = $("picked").appendChild(new Text());
const picks = new WeakMap(); // by chat
let chat;
let keyIsDown = false;
let passed = null; // the model that the keys have reached, which may not be the last

const showOptions = filler(select, (ids) => ids.map((id) => h("option", { value: id }, id)));

/** A chat stays with its own model, whose cache it has, until the user picks another. Even if it is gone. */
export const pickedModel = () => picks.get(chat) ?? chat.thread.at(-1)?.model ?? usualModel();

export function showPicker(shown) {
  chat = shown;
  const [ids, model] = [chatModels(), pickedModel()];
  const loading = loadProgress(model);
  showOptions(ids);
  if (select.value !== model) select.value = model;
  select.disabled = ids.length === 0;
  setText(label, model ?? (server.models ? "No chat model" : "keepwarm"));
  $("lamp").dataset.state = stageOf(model)?.state ?? "unloaded";
  $("picker").style.setProperty("--loaded", loading?.fraction ?? 0);
}

export function pick(model) {
  picks.set(chat, model);
  passed = model;
  server.changed.emit();
  if (!keyIsDown) settle();
}

function settle() {
  if (!passed) return;
  ofBrowser.set("model", passed);
  manage(passed, "load").catch(reportFailure); // while the user types
  passed = null;
}

// A closed list changes at every arrow key, so there the choice is made by Enter, or by leaving.
select.onchange = () => pick(select.value);
select.onkeydown = ({ key }) => (key === "Enter" ? settle() : (keyIsDown = true));
select.onkeyup = select.onpointerdown = () => (keyIsDown = false);
select.onblur = () => {
  keyIsDown = false;
  settle();
};

$("picked").after(icon("down"));

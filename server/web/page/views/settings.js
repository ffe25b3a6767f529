// The dialog of a chat's settings, which also leads to its export and its session.

import { checked, keepForNewChats, NUMBERS } from "../settings.js";
import { $, h } from "./dom.js";
import { icon } from "./icons.js";
import { exportTo } from "./transfer.js";

const [dialog, form] = [$("settings-dialog"), $("settings")];
const fields = form.elements;
let chat;
let atOpening; // what the fields held

export const closeSettings = () => dialog.close();

export function showSettings(shown) {
  chat = shown;
  $("open-settings").classList.toggle("changed", Object.keys(chat.record.settings ?? {}).length > 0);
  $("chat-actions").hidden = !chat.record.tip;
  $("session-link").hidden = !chat.session;
  $("session-link").href = `#status/${chat.session}`;
  $("save-settings").disabled = chat.writtenElsewhere; // saving would fork the chat
}

export function openSettings() {
  const { settings = {} } = chat.record;
  for (const name of ["system", "thinking", ...Object.keys(NUMBERS)]) fields[name].value = settings[name] ?? "";
  fields.always.checked = false;
  $("sampling").open = Object.keys(NUMBERS).some((name) => name in settings);
  atOpening = entered();
  dialog.showModal();
}

function entered() {
  const numbers = Object.fromEntries(Object.keys(NUMBERS).map((name) => [name, fields[name].valueAsNumber]));
  const thinking = fields.thinking.value ? fields.thinking.value === "true" : undefined;
  return { system: fields.system.value, thinking, ...numbers };
}

/** Only what was edited here, since another tab may have changed the rest meanwhile. */
function save() {
  const edits = Object.entries(entered()).filter(([name, value]) => !Object.is(value, atOpening[name]));
  const settings = checked({ ...chat.record.settings, ...Object.fromEntries(edits) });
  if (fields.always.checked) keepForNewChats(settings);
  if (edits.length) chat.configure(settings);
}

/** Export and the link close the dialog too, which must not lose what was typed. */
function saveAndClose() {
  if (!form.reportValidity()) return false;
  if (!chat.writtenElsewhere) save();
  dialog.close();
  return true;
}

form.onsubmit = save;
addEventListener("beforeunload", (event) => dialog.open && fields.system.value !== atOpening.system && event.preventDefault());

// The browser cannot point at a field that is folded away.
form.addEventListener("invalid", () => ($("sampling").open = true), true);

$("open-settings").onclick = openSettings;
$("cancel-settings").onclick = closeSettings;
$("session-link").onclick = saveAndClose;
$("export").onclick = () => saveAndClose() && exportTo(chat);

$("open-settings").append(icon("settings"));
$("sampling").firstElementChild.prepend(icon("forward"));
for (const [name, { label, ...range }] of Object.entries(NUMBERS)) {
  $("numbers").append(h("label", {}, label, h("input", { name, type: "number", placeholder: "Default", ...range })));
}

// The icons, each one stroked path on a grid of 24.

import { h } from "./dom.js";

const PATHS = {
  attach: "m19 11.5-7 7a4.6 4.6 0 0 1-6.5-6.5L13 4.5a3.1 3.1 0 0 1 4.4 4.4L10 16.3a1.55 1.55 0 0 1-2.2-2.2l6.7-6.6",
  back: "m14 7-5 5 5 5",
  camera: "M4 9a2 2 0 0 1 2-2h2l1.5-2h5L16 7h2a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2zM15 12.5a3 3 0 1 1-6 0 3 3 0 0 1 6 0z",
  check: "m5 12.5 4.5 4.5L19 7.5",
  close: "m7 7 10 10M17 7 7 17",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2zM15 5.5A2 2 0 0 0 13 4H6a2 2 0 0 0-2 2v7a2 2 0 0 0 1.5 2",
  down: "m7 10 5 5 5-5",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 19.5h14",
  edit: "m4.5 19.5 1-4.5L16 4.5a2.47 2.47 0 0 1 3.5 3.5L9 18.5zM14 6.5l3.5 3.5",
  file: "M13.5 4H8a2 2 0 0 0-2 2v12a2 2 0 0 0 2 2h8a2 2 0 0 0 2-2V8.5zm0 0v4.5H18",
  forward: "m10 7 5 5-5 5",
  gauge: "M5.5 19a9 9 0 1 1 13 0M12 13.5l3.5-4.5",
  latest: "M12 5v14m-6-6 6 6 6-6",
  menu: "M4 8.5h16M4 15.5h11",
  pin: "M8.5 4h7l-.8 6 3.3 4.5H6L9.3 10zM12 14.5V21",
  plus: "M12 5v14M5 12h14",
  redo: "M19.5 13a7.5 7.5 0 1 1-2.2-6.3L19.5 9m0-5v5h-5",
  send: "M12 19V5m-6 6 6-6 6 6",
  settings: "M4 8h8m4 0h4M4 16h4m4 0h8M16 8a2 2 0 1 1-4 0 2 2 0 0 1 4 0zM12 16a2 2 0 1 1-4 0 2 2 0 0 1 4 0z",
  stop: "M8 8h8v8H8z",
  trash: "M4.5 7h15M9.5 7V4.5h5V7M6.5 7l.8 12.5h9.4l.8-12.5",
};

const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);

export function icon(name) {
  const [picture, path] = [svg("svg"), svg("path")];
  path.setAttribute("d", PATHS[name]);
  picture.setAttribute("viewBox", "0 0 24 24");
  picture.setAttribute("aria-hidden", "true");
  picture.append(path);
  return picture;
}

export function iconButton(name, label, onclick, attributes = {}) {
  const named = { "aria-label": label, title: label, "data-key": label };
  return h("button.icon", { type: "button", onclick, ...named, ...attributes }, icon(name));
}

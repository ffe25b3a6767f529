// Building elements. A string is always text.

const DOWNLOAD_MS = 600_000; // a browser may first ask where to save

export const $ = (id) => document.getElementById(id);

const present = (child) => child !== false && child !== null && child !== undefined && child !== "";

/** `h("a.row", { href, onclick }, "text", element)`. An attribute or child that is false is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (present(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(present));
  return element;
}

/**
 * Returns a function of plain data that refills `container` with what `build` makes of it, when it
 * has changed. The focus stays with the element of the same `data-key`.
 */
export function filler(container, build) {
  let shown;
  return (data) => {
    if (shown === (shown = JSON.stringify(data))) return;
    const focused = container.contains(document.activeElement) && document.activeElement.dataset.key;
    container.replaceChildren(...[build(data)].flat().filter(present));
    if (focused) container.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
}

/** Touches the node only where it must, so that a selection in growing text survives. */
export function setText(node, text) {
  if (!text.startsWith(node.data)) node.data = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length));
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

/** However often the result is called, `draw` runs once a frame. */
export function onceAFrame(draw) {
  let frame;
  return () => {
    frame ??= requestAnimationFrame(() => {
      frame = undefined;
      draw();
    });
  };
}

// A reply's Markdown. This is the page's only HTML from a string, and server/web/markdown.py wrote it.

import { plainTail } from "../markdown.js";
import { copyButton } from "./copy.js";
import { h, setText } from "./dom.js";

const HOLDS_TEXT = "p, li, ul, ol, blockquote, h1, h2, h3, h4, h5, h6, figure, pre, pre > code, .block";

const rules = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("markdown", rules) ?? rules;

/** A frame that has more to its right says so. */
const noteOverflow = (frame) => frame.classList.toggle("more", frame.scrollWidth - Math.abs(frame.scrollLeft) - frame.clientWidth > 4);
const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => noteOverflow(target)));

export function proseView() {
  const element = h("div.prose");
  const words = new Text();
  const tail = h("span.tail", {}, words);
  let shown = [];

  function showBlocks(blocks) {
    tail.remove();
    while (element.children.length > blocks.length) element.lastElementChild.remove();
    blocks.forEach((html, i) => {
      if (i >= shown.length) element.append(block(html));
      else if (html !== shown[i]) element.children[i].replaceWith(block(html));
    });
    let last = element;
    while (last.lastElementChild?.matches(HOLDS_TEXT)) last = last.lastElementChild;
    last.append(tail);
    shown = blocks;
  }

  function update(reply, growing) {
    if (reply.html.blocks !== shown) showBlocks(reply.html.blocks);
    setText(words, plainTail(reply, growing));
  }

  return { element, update };
}

function block(html) {
  const element = h("div.block", { dir: "auto" });
  element.innerHTML = policy.createHTML(html);
  for (const link of element.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noreferrer", title: link.href });
  }
  for (const table of element.querySelectorAll("table")) wrap(table, h("div.table", { tabindex: 0 }));
  for (const math of element.querySelectorAll("math")) frameFormula(math);
  for (const pre of element.querySelectorAll("pre")) frameCode(pre);
  for (const frame of element.querySelectorAll(".table, .formula, pre")) {
    frame.classList.add("wide");
    frame.onscroll = () => noteOverflow(frame);
    resizes.observe(frame);
  }
  // Or a long number would hang off the screen.
  for (const { style, start, children } of element.querySelectorAll("ol")) {
    const digits = String([...children].reduce((most, { value }) => Math.max(most, value), start)).length;
    if (digits > 2) style.paddingInlineStart = `${digits + 1.5}ch`;
  }
  return element;
}

function frameCode(pre) {
  const code = pre.firstElementChild;
  const language = code.title || code.className.replace("language-", "");
  code.textContent = code.textContent.replace(/\n$/, "");
  pre.tabIndex = 0;
  const copy = copyButton("Copy the code", () => code.textContent);
  wrap(pre, h("figure", { dir: "ltr" }, h("figcaption", {}, h("span", {}, language), copy)));
}

function frameFormula(math) {
  if (math.getAttribute("display") === "inline") return wrap(math, h("span.formula"));
  // It has lines of its own, so a break beside it would leave an empty one.
  for (const side of ["previousSibling", "nextSibling"]) {
    const neighbour = math[side]?.data?.trim() === "" ? math[side][side] : math[side];
    if (neighbour?.nodeName === "BR") neighbour.remove();
  }
  wrap(math, h("span.formula.display", { tabindex: 0 }));
}

function wrap(element, wrapper) {
  element.replaceWith(wrapper);
  wrapper.append(element);
}

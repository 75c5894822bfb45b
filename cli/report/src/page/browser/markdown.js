// Prompts and answers as Markdown. The Rust has parsed them into tokens, and no token is ever read as markup.

import { textOf } from "./data.js";
import { el, fill, hasMatch, marked } from "./dom.js";
import { parsed } from "./format.js";

/** @import { TextId } from "./data.js" */

/**
 * A text, the start of an element with its address, number or alignment, or `null` for the end of one.
 * @typedef {string | [keyof HTMLElementTagNameMap, string] | null} Token
 */

/** @param {TextId} text @param {TextId | null} tokens */
export function markdownBlock(text, tokens) {
  // Tokens that lost their middle to keep the page small are no longer JSON.
  const list = /** @type {Token[] | null} */ (tokens === null ? null : parsed(textOf(tokens)));
  const block = el("div", "markdown");
  const open = /** @type {HTMLElement[]} */ ([block]);
  for (const token of list ?? []) {
    const parent = open[open.length - 1];
    if (token === null) open.pop();
    else if (typeof token === "string") parent.append(...el("span", "", marked(token)).childNodes);
    else open.push(parent.appendChild(startOf(...token)));
  }
  // What is searched for may be in the markup itself, or run across it.
  const hidesMatch = hasMatch(textOf(text)) && !block.querySelector("mark");
  return list && !hidesMatch ? block : fill(block, el("p", "", marked(textOf(text))));
}

/** @param {keyof HTMLElementTagNameMap} tag @param {string} detail */
function startOf(tag, detail) {
  const element = el(tag, "");
  if (element instanceof HTMLAnchorElement)
    Object.assign(element, { href: detail, title: detail, target: "_blank", rel: "noopener noreferrer" });
  if (element instanceof HTMLOListElement) element.start = Number(detail);
  if (element instanceof HTMLTableCellElement) element.style.textAlign = detail;
  return element;
}

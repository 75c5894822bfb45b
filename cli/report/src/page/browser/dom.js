// Building elements. Logged text reaches the page only through here, and only as text.

import { hasPattern } from "./data.js";

/** @typedef {Node | string | null | undefined | false} Child */

/** Characters that are invisible, or that reorder the text around them. */
// eslint-disable-next-line no-control-regex
const ACTIVE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]|\r(?!\n|$)/g;

/** `text` with each such character spelt out. @param {string} text */
export function escapeControls(text) {
  return text.replace(ACTIVE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u{${code}}` : `\\x${code.padStart(2, "0")}`;
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} classes @param {(Child | Child[])[]} children
 */
export function el(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  return fill(element, ...children);
}

/**
 * Replaces what is in `element`.
 * @template {HTMLElement} Parent
 * @param {Parent} element @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? escapeControls(child) : child);
  }
  return element;
}

/** A link within the page. @param {string} target @param {string} classes @param {(Child | Child[])[]} children */
export function link(target, classes, ...children) {
  const anchor = el("a", classes, ...children);
  anchor.href = `#${target}`;
  return anchor;
}

/** @param {string} label @param {string} title @param {() => void} action */
export function button(label, title, action) {
  const element = el("button", "", label);
  element.title = title;
  element.addEventListener("click", action);
  return element;
}

/**
 * An element that opens on a click. Its body is built only then.
 * @param {string} classes @param {Child[]} summary @param {() => (Child | Child[])[]} body
 */
export function foldable(classes, summary, body, open = false) {
  const details = el("details", classes, el("summary", "", summary));
  const build = () => details.children.length === 1 && details.append(el("div", "body", ...body()));
  details.addEventListener("toggle", build);
  if (open) unfold(details);
  return details;
}

/** Opens a `foldable` at once; its own event would come only later. @param {HTMLDetailsElement | null} [details] */
export function unfold(details) {
  if (!details) return;
  details.open = true;
  details.dispatchEvent(new Event("toggle"));
}

/** Gives the focus to what takes the place of a button that was pressed. @param {HTMLElement} element */
export function inheritFocus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

const ENTRIES_PER_CLICK = 500;

/**
 * A list that shows its first entries, and more on a click. It goes on to the first entry that `isFound`, and to those
 * that are within a click of it.
 * @template Entry
 * @param {Entry[]} entries @param {(entry: Entry, at: number) => HTMLElement} render
 * @param {(entry: Entry) => boolean} [isFound]
 */
export function paged(entries, render, first = 40, isFound) {
  const list = el("div", "entries");
  let shown = 0;
  /** @param {number} size */
  const extend = (size) => {
    const added = entries.slice(shown, shown + size).map((entry, at) => render(entry, shown + at));
    added.forEach((element) => more.before(element));
    shown += size;
    more.textContent = `Show more (${entries.length - shown} left)`;
    if (shown < entries.length) return;
    if (document.activeElement === more) inheritFocus(added[0]);
    more.remove();
  };
  const more = button("", "", () => extend(ENTRIES_PER_CLICK));
  more.className = "more";
  list.append(more);
  const found = highlight && isFound ? entries.findIndex(isFound) : -1;
  const last = isFound && found >= 0 ? entries.slice(0, found + ENTRIES_PER_CLICK).findLastIndex(isFound) : -1;
  extend(Math.max(first, last + 1));
  return list;
}

/** @type {RegExp | null} */
let highlight = null;

/** Makes `marked` mark this pattern from now on. @param {RegExp | null} pattern */
export function setHighlight(pattern) {
  highlight = pattern && new RegExp(`(${pattern.source})`, "i");
}

/** Whether `text` has what is searched for. @param {string} text */
export const hasMatch = (text) => highlight !== null && hasPattern(text, highlight);

/** One of Rollbook's own messages, with what it quotes in backticks as code. @param {string} text @returns {Child[]} */
export const prose = (text) =>
  text.split(/`([^`\n]+)`/).flatMap((part, at) => (at % 2 ? [el("code", "quoted", marked(part))] : marked(part)));

/** `text` with what is searched for marked. @param {string} text @returns {Child[]} */
export function marked(text) {
  const MAX_PARTS = 1000;
  const parts = highlight ? text.split(highlight) : [text];
  const shown = parts.slice(0, MAX_PARTS).map((part, at) => (at % 2 ? el("mark", "", part) : part));
  return [...shown, parts.slice(MAX_PARTS).join("")];
}

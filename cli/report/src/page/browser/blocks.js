// The parts that the inspector is made of: texts, items, images, file changes and links to steps.

import { textOf, withoutColours } from "./data.js";
import { diffOfHunks } from "./diff.js";
import { button, el, fill, foldable, hasMatch, inheritFocus, link, marked, paged, prose } from "./dom.js";
import { compact, count, indented, number, parsed, toneOf } from "./format.js";

/** @import { Changed, Finding, GraphNode, Item, TextId } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Run } from "./run.js" */

/** A text with more than this is folded. */
const FOLD = { lines: 24, characters: 3000 };
/** Any other address would be a request, or could hold a script. */
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,[\w+/=]*$/;

/** @param {Child | Child[]} heading @param {(Child | Child[])[]} content */
export const section = (heading, ...content) => el("section", "", el("h3", "", heading), ...content);
/**
 * A section whose heading counts its entries, or nothing if there are none. It shows `first` entries before a click.
 * @template Entry
 * @param {string} heading @param {Entry[]} entries @param {(entry: Entry, at: number) => HTMLElement} render
 * @param {number} first
 */
export const countedSection = (heading, entries, render, first) =>
  entries.length > 0 && section([heading, aside(number(entries.length))], paged(entries, render, first));

/** @param {string} text */
export const aside = (text) => el("span", "aside", text);

/** A dot in the colour of a kind of object. @param {string} kind */
export const dot = (kind) => el("i", `dot ${kind}`);

/** A paragraph of small print. @param {(Child | Child[])[]} content */
export const note = (...content) => el("p", "note", ...content);

/** A list of names and values, or nothing if there are none. */
/** @param {[string, Child | Child[]][]} facts */
export function factList(facts) {
  const rows = facts.flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]);
  return rows.length > 0 && el("dl", "facts", rows);
}

/**
 * Shows text without a terminal's colour codes. A long text is folded, unless that would hide a search match.
 * @param {string} whole
 */
export function textBlock(whole) {
  const text = withoutColours(whole).replace(/\n$/, "");
  const lines = text.split("\n");
  const start = lines.slice(0, FOLD.lines).join("\n").slice(0, FOLD.characters);
  const block = el("div", "text");
  const showAll = () => fill(block, el("pre", "", marked(text)));
  const hidesMatch = hasMatch(text.slice(start.length)) || (hasMatch(text) && !hasMatch(start));
  if (text.length - start.length < 200 || hidesMatch) return showAll();
  const size = lines.length > FOLD.lines ? count(lines.length, "line") : count(text.length, "character");
  const more = button(`Show all ${size}`, "", () => inheritFocus(showAll()));
  more.className = "more";
  return fill(block, el("pre", "", marked(start)), more);
}

/** Shows a JSON object member by member, so that its strings read as text. @param {string} text */
export function valueBlock(text) {
  const value = parsed(text);
  const members = value === null || Array.isArray(value) ? [] : Object.entries(value);
  // A number that JavaScript would round must stay as it was written.
  if (members.length === 0 || members.length > 40 || /[:,[]\s*-?\d{16}/.test(text)) return textBlock(indented(text));
  const rows = members.flatMap(([name, member]) => [
    el("dt", "", marked(name)),
    el("dd", "", textBlock(typeof member === "string" ? member : JSON.stringify(member, null, 2))),
  ]);
  return el("dl", "members", rows);
}

/** One of an object's long texts. @param {GraphNode} node @param {[string, TextId]} part */
export function partBlock(node, [heading, id]) {
  const text = ["thread", "side"].includes(node.kind) ? indented(textOf(id)) : textOf(id);
  if (heading === "Needed because") return el("p", "", prose(text));
  return heading === "Arguments" ? valueBlock(text) : textBlock(text);
}

/** @param {TextId} id */
export function imageBlock(id) {
  const url = textOf(id);
  if (!INLINE_IMAGE.test(url)) return note(`An image that this page does not load: ${url.slice(0, 200)}`);
  const image = el("img", "");
  image.src = url;
  image.alt = "An image from the session";
  return image;
}

/** An item as one line, which opens on a click or on a search match. @param {Run} run @param {Item} item */
export function itemBlock(run, item, open = false, classes = "") {
  const summary = [
    el("span", "tag", item.origin ?? item.label),
    el("span", "title", marked(item.summary || "(no readable text)")),
    aside(`~${compact(item.tokens)}`),
  ];
  const facts = [item.label, item.call_id, `about ${count(item.tokens, "token")}`].filter(Boolean).join(" · ");
  const body = () => [
    textOf(item.text) !== "" && (item.label === "call" ? valueBlock : textBlock)(textOf(item.text)),
    ...item.images.map(imageBlock),
    note(facts, item.event !== null && [" · added at ", link(run.address(item.event), "", run.placeOf(item.event))]),
    foldable("", ["Item as JSON"], () => [textBlock(indented(textOf(item.raw)))]),
  ];
  return foldable(`item ${classes}`, summary, body, open || hasMatch(textOf(item.text)));
}

/** The lines that these changes add and remove. @param {Changed[]} changes */
export function changeCounts(changes) {
  const added = changes.reduce((sum, change) => sum + change.added, 0);
  const removed = changes.reduce((sum, change) => sum + change.removed, 0);
  return [
    added + removed > 0 && changes.some((change) => !change.is_exact) && el("span", "plain", "at least"),
    added > 0 && el("span", "good", `+${number(added)}`),
    removed > 0 && el("span", "bad", `−${number(removed)}`),
  ];
}

/** @param {Changed} change */
export const changeHasMatch = ({ path, diff }) => hasMatch(path) || (diff !== null && hasMatch(textOf(diff)));

/** @param {Changed} change @param {number} [lines] How many are shown before a click. */
export function changeBlock(change, lines) {
  const heading = el("header", "", el("span", "tag", change.change), el("b", "title", marked(change.path)));
  heading.append(el("span", "counts", changeCounts([change])), aside(change.note));
  const block = el("div", "change", heading, change.diff !== null && diffOfHunks(textOf(change.diff), lines));
  block.dataset.path = change.path;
  return block;
}

/** A step in one line: its kind as a colour, its title, and how it ended. @param {Run} run @param {number} seq */
export function stepLine(run, seq) {
  const node = run.nodes.get(seq);
  const event = run.events.get(seq);
  if (!node) {
    const item = event?.kind === "item_added" ? run.data.items[event.items[0]] : undefined;
    const words = event?.step ?? item?.origin ?? item?.label ?? event?.kind.replaceAll("_", " ");
    const name = el("b", event?.kind === "warned" ? "warn" : "", words);
    const id = event?.kind === "warned" && event.id && el("code", "aside", event.id.slice(0, 12));
    const summary = (event?.kind === "warned" ? prose : marked)(event?.summary ?? "");
    return [dot("step"), el("span", "title", name, " ", summary), id];
  }
  const [, name, rest] = /^(.*?)(?:: (.*))?$/s.exec(node.title) ?? [];
  const isCall = node.call_id !== null;
  const words = (node.kind === "approval" ? prose : marked)(rest ?? node.preview ?? "");
  const subject = el(isCall ? "code" : "span", node.preview ? "said" : "", words);
  const tone = toneOf(node.status);
  return [
    dot(node.kind),
    el("span", "title", el("b", "", marked(name)), " ", subject),
    el("span", `ending ${tone === "good" ? "plain" : tone}`, node.ending),
  ];
}

/** @param {Run} run @param {number} seq */
export const stepLink = (run, seq) => link(run.address(seq), "entry", stepLine(run, seq));

/** @param {Run} run @param {Finding} finding */
export function findingBlock(run, finding) {
  const { rule, severity, message, advice, event, place } = finding;
  const heading = el("header", "", el("b", toneOf(severity), severity), el("code", "", rule));
  heading.append(el("span", "place", place ?? (event === null ? "" : run.placeOf(event))));
  const content = [heading, el("p", "", prose(message)), advice && note(prose(advice))];
  const classes = `finding on-${toneOf(severity)}`;
  const target = run.targetOf(finding);
  return target === null ? el("div", classes, content) : link(run.address(target), classes, content);
}

/**
 * Parts of a whole as one bar, with a legend.
 * @param {[string, number, string][]} parts @param {(value: number) => string} format
 */
export function shareBar(parts, format) {
  const shown = parts.filter(([, value]) => value > 0);
  const segments = shown.map(([, value, colour]) => {
    const segment = el("i", colour);
    segment.style.flexGrow = String(value);
    return segment;
  });
  const legend = shown.map(([name, value, colour]) => el("span", "", dot(colour), name, aside(format(value))));
  return shown.length > 0 && el("div", "shares", el("div", "bar", segments), el("div", "legend", legend));
}

// The lists on the left: the owner graph as a tree, every event, every change to a file, and every source line.

import { changeCounts, dot, stepLine } from "./blocks.js";
import { textOf } from "./data.js";
import { el, marked, prose } from "./dom.js";
import { duration, toneOf } from "./format.js";

/** @import { Pair, Search } from "./data.js" */
/** @import { Run } from "./run.js" */

/**
 * @typedef {object} Row
 * @property {Run} run
 * @property {number} seq
 * @property {() => HTMLElement} draw
 * @property {boolean} [isContext] It is listed only because something below it was found.
 * @property {boolean} [isNotable] It failed, has a finding, or differs.
 * @property {Pair} [pair] The steps of two runs that it shows.
 * @property {string} [path] The file that it is about.
 */

/**
 * @typedef {object} Tab
 * @property {string} name
 * @property {string} whenEmpty
 * @property {(run: Run, search: Search | null) => Row[]} rows
 * @property {(row: Row, run: Run, seq: number) => boolean} represents Whether a row stands for that event.
 * @property {(row: Row, target: Element) => {run: Run, seq: number}} [picked] What a click on it selects.
 */

/** Deeper rows are indented no further. */
const MAX_INDENT = 14;

/** The steps whose children are hidden, by address. @type {Set<string>} */
export const collapsed = new Set();

/** @param {Run} run @param {number} seq */
const isNotable = (run, seq) =>
  seq !== 0 &&
  (run.findingsOf.has(seq) ||
    run.events.get(seq)?.kind === "warned" ||
    toneOf(run.nodes.get(seq)?.status ?? null) === "bad");

/** @param {Run} run @param {number} seq */
export const margin = (run, seq) => el("span", "margin", seq === 0 ? "" : (run.events.get(seq)?.line ?? `${seq}`));

/** @param {Run} run @param {number} seq */
function flag(run, seq) {
  const findings = seq === 0 ? [] : (run.findingsOf.get(seq) ?? []);
  const worst = findings.find((finding) => finding.severity === "error") ?? findings[0];
  return worst && el("span", `flag on-${toneOf(worst.severity)}`, worst.rule);
}

/**
 * The steps to list for a search: `true` for a match, and `false` for an owner of a match.
 * @param {Run} run @param {Search} search
 */
function found(run, search) {
  /** @type {Map<number, boolean>} */
  const shown = new Map();
  for (const seq of [...run.children.values()].flat().filter((step) => run.stepHas(step, search))) {
    shown.set(seq, true);
    for (let above = run.parentOf(seq); !shown.has(above); above = run.parentOf(above)) shown.set(above, false);
  }
  return shown;
}

/** @type {Tab} */
export const OWNER_TAB = {
  name: "Owner graph",
  whenEmpty: "Nothing has happened yet.",
  represents: (row, run, seq) => row.seq === run.stepOf(seq),
  rows(run, search) {
    const shown = search && found(run, search);
    /** @type {Row[]} */
    const rows = [];
    const stack = [[0, 0]];
    for (let next; (next = stack.pop());) {
      const [seq, depth] = next;
      if (shown && !shown.has(seq)) continue;
      const children = run.children.get(seq) ?? [];
      const isOpen = shown !== null || !collapsed.has(run.address(seq));
      const isContext = shown?.get(seq) === false;
      const draw = () => {
        const indent = el("span", "indent");
        indent.style.width = `${14 * Math.min(depth, MAX_INDENT)}px`;
        const twist = el("span", children.length === 0 ? "twist" : `twist ${isOpen ? "open" : "closed"}`);
        const [kind, title, ending] = stepLine(run, seq);
        const parts = [margin(run, seq), indent, twist, kind, title, flag(run, seq), ending];
        return el("div", isContext ? "context" : "", parts);
      };
      rows.push({ run, seq, draw, isContext, isNotable: isNotable(run, seq) });
      if (isOpen) for (const child of children.toReversed()) stack.push([child, depth + 1]);
    }
    return rows;
  },
};

/** @type {Tab} */
export const EVENT_TAB = {
  name: "Events",
  whenEmpty: "There are no events.",
  represents: (row, _run, seq) => row.seq === seq,
  rows(run, search) {
    const start = run.data.events.find((event) => event.time !== null)?.time ?? 0;
    const events = run.data.events.filter((event) => !search || run.eventHas(event, search));
    return events.map(({ seq, kind, object, summary, time }) => {
      const node = run.nodes.get(object);
      const draw = () =>
        el(
          "div",
          "",
          margin(run, seq),
          dot(node?.kind ?? "step"),
          el("code", "kind", marked(kind)),
          el(
            "span",
            "title",
            object === seq ? marked(node?.title ?? "") : (kind === "warned" ? prose : marked)(summary),
          ),
          flag(run, seq),
          time !== null && el("span", "aside", duration(Math.max(0, time - start))),
        );
      return { run, seq, draw, isNotable: isNotable(run, seq) };
    });
  },
};

/** @type {Tab} */
export const FILE_TAB = {
  name: "Files",
  whenEmpty: "No change to a file is recorded.",
  represents: (row, run, seq) => row.seq === run.stepOf(seq),
  rows(run, search) {
    const changes = run.data.changes.filter((change) => !search || [change.path, change.diff].some(search.finds));
    return changes.map((change) => {
      const draw = () => {
        const title = el("code", "title", marked(change.path));
        const counts = el("span", "counts", changeCounts([change]));
        return el("div", "", margin(run, change.step), el("span", "tag short", change.change), title, counts);
      };
      return { run, seq: change.step, draw, path: change.path };
    });
  },
};

/** How much of a source line its row has. */
const MAX_ROW_CHARACTERS = 300;

/** @type {Tab} */
export const LINE_TAB = {
  name: "Lines",
  whenEmpty: "This session is a Rollbook log, which has no lines.",
  represents: (row, run, seq) =>
    row.seq === seq || (row.seq > 0 && run.events.get(row.seq)?.source === run.events.get(seq)?.source),
  rows(run, search) {
    return run.data.lines.flatMap(({ name, text, has_event }, at) => {
      if (search && !search.finds(text)) return [];
      const seq = run.selectionOfLine(at);
      const draw = () => {
        const start = el("code", "title", marked(textOf(text).slice(0, MAX_ROW_CHARACTERS)));
        const absent = !has_event && el("span", "aside", "no event");
        return el("div", "", el("span", "margin", name), start, flag(run, seq), absent);
      };
      return [{ run, seq, draw, isNotable: isNotable(run, seq) }];
    });
  },
};

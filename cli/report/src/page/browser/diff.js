// Diffs: finding them between two texts, and drawing them with the changed words marked.

import { el, hasMatch, marked, paged } from "./dom.js";

/** @typedef {{sign: string, text: string, before?: number, after?: number, partner?: string}} DiffLine */

/** With more pairs than this to compare, what lies between the common start and end counts as replaced. */
const MAX_PAIRS = 4_000_000;
const CONTEXT_LINES = 3;

/**
 * The steps from `a` to `b` along a longest common subsequence: kept (a space), removed (`-`) or added (`+`).
 * @template Value
 * @param {Value[]} a @param {Value[]} b @returns {[string, Value][]}
 */
export function edits(a, b) {
  let start = 0;
  let end = 0;
  const shorter = Math.min(a.length, b.length);
  while (start < shorter && a[start] === b[start]) start++;
  while (end < shorter - start && a[a.length - 1 - end] === b[b.length - 1 - end]) end++;
  const old = a.slice(start, a.length - end);
  const now = b.slice(start, b.length - end);
  /** @param {string} sign @param {Value[]} values @returns {[string, Value][]} */
  const all = (sign, values) => values.map((value) => [sign, value]);
  const steps = all(" ", a.slice(0, start));
  let i = 0;
  let j = 0;
  if (old.length * now.length <= MAX_PAIRS) {
    const width = now.length + 1;
    const common = new Uint16Array((old.length + 1) * width);
    for (let x = old.length - 1; x >= 0; x--) {
      for (let y = now.length - 1; y >= 0; y--) {
        const at = x * width + y;
        common[at] = old[x] === now[y] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
      }
    }
    while (i < old.length && j < now.length) {
      if (old[i] === now[j]) {
        steps.push([" ", old[i++]]);
        j++;
      } else if (common[(i + 1) * width + j] >= common[i * width + j + 1]) steps.push(["-", old[i++]]);
      else steps.push(["+", now[j++]]);
    }
  }
  return steps.concat(all("-", old.slice(i)), all("+", now.slice(j)), all(" ", a.slice(a.length - end)));
}

/** The lines that differ, with a few around them. @param {string} before @param {string} after */
export function diffOfTexts(before, after, firstLine = 1) {
  // A last line end is shown, as an empty line, only if it is a difference.
  const isEnded = [before, after].every((text) => text === "" || text.endsWith("\n"));
  /** @param {string} text */
  const split = (text) => (text === "" ? [] : text.split("\n").slice(0, isEnded ? -1 : undefined));
  let old = firstLine - 1;
  let now = firstLine - 1;
  const all = edits(split(before), split(after)).map(([sign, text]) => ({
    sign,
    text,
    before: sign === "+" ? undefined : ++old,
    after: sign === "-" ? undefined : ++now,
  }));
  /** @type {DiffLine[]} */
  const lines = [];
  for (const [at, line] of all.entries()) {
    const near = all.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some((it) => it.sign !== " ");
    if (near) lines.push(line);
    else if (lines.at(-1)?.sign !== "@") lines.push({ sign: "@", text: "⋯" });
  }
  return diffBlock(lines);
}

/**
 * The hunks of a unified diff or of a patch. Lines get numbers where a hunk's header has them.
 * @param {string} text @param {number} [first] How many lines are shown before a click.
 */
export function diffOfHunks(text, first) {
  let old = NaN;
  let now = NaN;
  /** @param {string} line @returns {DiffLine} */
  const read = (line) => {
    const sign = line[0] ?? " ";
    if (line.startsWith("@@")) {
      const [, from, to] = /^@@ -(\d+)\S* \+(\d+)/.exec(line) ?? [];
      old = Number(from);
      now = Number(to);
    }
    if (!" +-".includes(sign)) return { sign: "@", text: line === "@@" ? "⋯" : line };
    return {
      sign,
      text: line.slice(1),
      before: sign === "+" ? undefined : old++,
      after: sign === "-" ? undefined : now++,
    };
  };
  return diffBlock(text.replace(/^@@\n/, "").replace(/\n$/, "").split("\n").map(read), first);
}

/** @param {DiffLine[]} lines */
function diffBlock(lines, first = 200) {
  // The nth line that a run of changes adds is compared with the nth that it removes.
  /** @type {DiffLine[]} */
  let removed = [];
  for (const line of lines) {
    const partner = line.sign === "+" ? removed.shift() : undefined;
    if (partner) [line.partner, partner.partner] = [partner.text, line.text];
    if (line.sign === "-") removed.push(line);
    else if (line.sign !== "+") removed = [];
  }
  const numbered = lines.some((line) => line.before || line.after);
  /** @param {DiffLine} line */
  const draw = (line) => {
    const numbers = numbered ? [line.before, line.after].map((it) => el("span", "number", it ? `${it}` : "")) : [];
    const kind = { "+": "added", "-": "removed", "@": "hunk" }[line.sign] ?? "";
    const sign = el("span", "sign", line.sign.replace("@", ""));
    return el("div", `line ${kind}`, numbers, sign, el("span", "code", words(line)));
  };
  return el(
    "div",
    "diff",
    paged(lines, draw, first, (line) => hasMatch(line.text)),
  );
}

/** A line, with the words marked that its partner lacks. @param {DiffLine} line */
function words({ text, partner }) {
  const MAX_LENGTH = 20_000;
  if (partner === undefined || text.length + partner.length > MAX_LENGTH || hasMatch(text)) return marked(text);
  const [own, other] = [text, partner].map((line) => line.match(/[\p{L}\p{N}_]+|\s+|./gsu) ?? []);
  const steps = edits(own, other).filter(([sign]) => sign !== "+");
  const kept = steps.reduce((sum, [sign, word]) => sum + (sign === " " ? word.trim().length : 0), 0);
  const isRewritten = kept < Math.min(text.trim().length, partner.trim().length) / 3;
  if (isRewritten) return marked(text);
  return steps.flatMap(([sign, word]) => (sign === " " ? marked(word) : [el("em", "", word)]));
}

// Two runs side by side: their aligned steps as a list, and the differences of each pair above its inspector.

import { aside, countedSection, note, stepLine } from "./blocks.js";
import { textOf } from "./data.js";
import { diffOfTexts } from "./diff.js";
import { el, link, paged, prose } from "./dom.js";
import { duration, number, toneOf } from "./format.js";
import { margin } from "./rows.js";

/** @import { Comparison, Pair, Search } from "./data.js" */
/** @import { Row } from "./rows.js" */
/** @import { Run } from "./run.js" */

/** @type {Record<string, string>} */
const SIGNS = { changed: "≠", only_a: "−", only_b: "+" };

/** @type {[string, (run: Run) => string][]} */
const TOTALS = [
  ["Requests", (run) => number(run.data.requests.length)],
  ["Calls", (run) => number(run.data.objects.filter((node) => node.call_id !== null).length)],
  ["Files changed", (run) => number(new Set(run.data.changes.map((change) => change.path)).size)],
  ["Tokens in", (run) => (run.hasUsage ? number(run.data.stats.tokens.input) : "not recorded")],
  ["Tokens out", (run) => (run.hasUsage ? number(run.data.stats.tokens.output) : "not recorded")],
  ["Cost", (run) => run.data.cost ?? "not known"],
  ["Totals", (run) => (run.data.lower_bounds ? "lower bounds" : "whole")],
  ["Time", (run) => (run.data.stats.time.total_ms > 0 ? duration(run.data.stats.time.total_ms) : "not recorded")],
];

export class Aligned {
  name = "Side by side";
  whenEmpty = "Nothing has happened yet.";

  /** @param {Comparison} comparison @param {Run[]} runs */
  constructor(comparison, runs) {
    this.comparison = comparison;
    this.runs = runs;
    /** @type {Pair[]} */
    this.pairs = [{ sides: [0, 0], mark: "same", differences: [] }, ...comparison.pairs];
    // A turn's start is also paired in place of an end that was not recorded. Then the first of its pairs is used.
    this.pairsOf = runs.map((_, side) => new Map(this.pairs.toReversed().map((pair) => [pair.sides[side], pair])));
    this.first = this.pairs.find((pair) => pair.differences.includes(0));
  }

  /**
   * The run and the event to select for a pair: those of `wanted` if it has the step, and otherwise the other run's.
   * @param {Pair} pair @param {Run} wanted
   */
  sideOf(pair, wanted) {
    const own = this.runs.indexOf(wanted);
    const side = pair.sides[own] === null ? 1 - own : own;
    return { run: this.runs[side], seq: pair.sides[side] ?? 0 };
  }

  /** The pair of an event, or else that of its nearest owner. @param {Run} run @param {number} seq */
  pairAt(run, seq) {
    const pairs = this.pairsOf[this.runs.indexOf(run)];
    const above = run.ownersOf(seq).findLast((owner) => owner.seq > 0 && pairs.has(owner.seq));
    return pairs.get(seq) ?? pairs.get(above?.seq ?? -1);
  }

  /** @param {Row} row @param {Run} run @param {number} seq */
  represents(row, run, seq) {
    return row.pair === this.pairAt(run, seq);
  }

  /** @param {Run} run @param {Search | null} search @returns {Row[]} */
  rows(run, search) {
    /** @param {Pair} pair */
    const isFound = (pair) => !search || pair.sides.some((seq, side) => seq && this.runs[side].stepHas(seq, search));
    return this.pairs.filter(isFound).map((pair) => {
      return { ...this.sideOf(pair, run), pair, draw: () => this.draw(pair), isNotable: pair.mark !== "same" };
    });
  }

  /** @param {Pair} pair */
  draw({ sides, mark }) {
    const [a, b] = this.runs.map((run, side) => {
      const seq = sides[side];
      if (seq === null) return el("span", "half absent");
      const start = seq === 0 ? el("span", "margin", el("span", "side", run.name)) : margin(run, seq);
      const cell = el("span", "half", start, stepLine(run, seq));
      cell.dataset.side = String(side);
      return cell;
    });
    return el("div", `pair ${mark}`, a, el("span", "mark", SIGNS[mark]), b);
  }

  /** What a click on one half of a row selects. @param {Row} row @param {Element} target */
  picked(row, target) {
    const half = target.closest("[data-side]");
    const wanted = half instanceof HTMLElement ? this.runs[Number(half.dataset.side)] : row.run;
    return row.pair ? this.sideOf(row.pair, wanted) : row;
  }

  /**
   * The elements above the inspector: the differences at this step, and a switch between the runs.
   * @param {Run} run @param {number} seq @param {Pair} [pair]
   */
  inspectorHeader(run, seq, pair = this.pairAt(run, seq)) {
    const sides = this.runs.map((other, side) => {
      const target = other === run ? seq : (pair?.sides[side] ?? null);
      if (target === null) return el("span", "plain", `not in run ${other.name}`);
      const anchor = link(other.address(target), "", `Run ${other.name}`);
      anchor.ariaCurrent = String(other === run);
      return anchor;
    });
    const differences = paged(pair?.differences ?? [], (at) => this.differenceBlock(at), 10);
    return [seq === 0 ? this.summary() : differences, el("nav", "switch", sides)];
  }

  /** @param {number} at */
  differenceBlock(at) {
    const { summary, subject, order_only, fields } = this.comparison.differences[at];
    const rank =
      at === 0 ? "First difference" : `Difference ${at + 1} of ${number(this.comparison.differences.length)}`;
    const changes = paged(fields, ({ name, sides, line }) => {
      const [a, b] = sides.map((text) => (text === null ? "" : textOf(text)));
      const legend = sides[0] === null ? "only in B" : sides[1] === null ? "only in A" : "− A  + B";
      return el("div", "change", el("header", "", el("code", "title", name), aside(legend)), diffOfTexts(a, b, line));
    });
    const details = note(subject, order_only && " (only the order differs)");
    return el("div", "difference", el("h2", "", prose(`${rank}: ${summary}`)), details, changes);
  }

  totalsTable() {
    /** @param {HTMLElement} heading @param {(run: Run) => HTMLElement} cell */
    const row = (heading, cell) => el("tr", "", heading, this.runs.map(cell));
    const names = row(el("td", ""), (run) => el("th", "", `Run ${run.name}`));
    const outcomes = row(el("th", "", "Outcome"), ({ data }) => el("td", toneOf(data.outcome), data.outcome));
    const totals = TOTALS.map(([name, of]) => row(el("th", "", name), (run) => el("td", "", of(run))));
    return el("table", "totals", names, outcomes, totals);
  }

  summary() {
    const { headline, differences, ignored, not_compared } = this.comparison;
    const places = new Map(this.pairs.flatMap((pair) => pair.differences.map((at) => [at, pair])));
    /** @param {{summary: string, subject: string}} difference @param {number} at */
    const entry = ({ summary, subject }, at) => {
      const { run, seq } = this.sideOf(places.get(at) ?? this.pairs[0], this.runs[0]);
      return link(run.address(seq), "entry", el("span", "title", el("b", "", prose(summary)), " ", subject));
    };
    return el(
      "div",
      "difference",
      el("h2", "", prose(headline)),
      this.totalsTable(),
      countedSection("Differences", differences, entry, 8),
      ignored.length > 0 && note(`Ignored: ${ignored.join(", ")}.`),
      not_compared.length > 0 && note(`Not compared, since one run does not record it: ${not_compared.join(", ")}.`),
    );
  }
}

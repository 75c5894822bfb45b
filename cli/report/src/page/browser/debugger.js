// The debugger: the timelines above, and the lists with their inspector below.

import { remember } from "./address.js";
import { dot } from "./blocks.js";
import { Browser } from "./browser.js";
import { forgetColours } from "./canvas.js";
import { button, el } from "./dom.js";
import { runHeading } from "./overview.js";
import { themeChanges } from "./theme.js";
import { Timeline } from "./timeline.js";

/** @import { Aligned } from "./compare.js" */
/** @import { Tab } from "./rows.js" */
/** @import { Run } from "./run.js" */

const LEGEND = [
  ["inference", "request"],
  ["call", "tool"],
  ["code_cell", "cell"],
  ["approval", "approval"],
  ["compaction", "compaction"],
  ["hook", "hook"],
  ["failure", "failed"],
  ["pause", "long wait, shortened"],
  ["context", "context"],
  ["cached", "cached"],
];

export class Debugger {
  /** @param {Run[]} runs @param {Aligned | null} aligned @param {Tab[]} tabs */
  constructor(runs, aligned, tabs) {
    this.timelines = runs.map((run) => new Timeline(run));
    /** @type {Browser} */
    this.browser = new Browser(runs[0], tabs, (run, seq, row) => {
      const pair = row?.pair ?? aligned?.pairAt(run, seq);
      this.timelines.forEach((it, side) => it.select(it.run === run ? Math.max(0, seq) : (pair?.sides[side] ?? 0)));
      if (aligned) this.browser.inspector.prepend(...aligned.inspectorHeader(run, seq, pair));
    });
    this.axisButton = button("", "Draw by time or by the order of events (key: x)", () => this.switchAxis());
    const zooming = [
      this.axisButton,
      button("−", "Zoom out (key: -)", () => this.zoom(0.5)),
      button("+", "Zoom in (key: +)", () => this.zoom(2)),
      button("Fit", "Show the whole timeline (key: 0)", () => this.zoomToFit()),
    ];
    const colours = LEGEND.map(([kind, name]) => el("span", "", dot(kind), name));
    const legend = el("div", "legend tools", colours, el("span", "zooming", zooming));
    if (aligned) this.timelines.forEach(({ element, run }) => element.prepend(runHeading(run)));
    const charts = this.timelines.map((timeline) => timeline.element);
    this.element = el("div", "debugger", legend, el("div", "charts", charts), this.browser.element);
    this.setAxis(this.timelines.every(({ axis }) => axis.byTime));
    themeChanges.addEventListener("change", () => {
      forgetColours();
      this.timelines.forEach((timeline) => timeline.redraw());
    });
  }

  /** @param {number} factor */
  zoom(factor) {
    this.timelines.forEach((timeline) => timeline.zoom(factor));
  }

  zoomToFit() {
    this.timelines.forEach((timeline) => timeline.reset());
  }

  /** @param {boolean} byTime */
  setAxis(byTime) {
    this.timelines.forEach((timeline) => timeline.reset(byTime));
    this.axisButton.disabled = !this.timelines.every(({ axis }) => axis.hasTime);
    this.axisButton.textContent = byTime ? "By time" : "By order";
  }

  switchAxis() {
    if (!this.axisButton.disabled) this.setAxis(!this.timelines[0].axis.byTime);
  }

  /** @param {boolean} forward */
  jumpToRequest(forward) {
    const { run } = this.browser;
    const seq = run.eventNear(this.browser.seq);
    const { requests } = run.data;
    const next = forward ? requests.find((it) => it.seq > seq) : requests.findLast((it) => it.seq < seq);
    if (!next) return;
    this.browser.select(run, next.seq);
    remember(run.address(next.seq), "jump");
  }
}

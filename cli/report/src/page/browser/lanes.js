// A lane for each thread: its turns, then its requests and compactions, its calls, and its approvals and hooks.

import { GUTTER } from "./axis.js";
import { colour, paint, prepareCanvas, write } from "./canvas.js";
import { el, escapeControls } from "./dom.js";
import { toneOf } from "./format.js";
import { grouped } from "./run.js";

/** @import { Axis } from "./axis.js" */
/** @import { GraphNode } from "./data.js" */
/** @import { Run } from "./run.js" */
/** @typedef {{node: GraphNode, from: number, to: number, top: number, isCrowded: boolean}} Bar */

const BAR_HEIGHT = 14;
const TRACK_HEIGHT = 16;
const LANE_PADDING = 5;
/** How many bars each band of a lane shows at once. More are drawn over each other. */
const MAX_TRACKS = [1, 2, 4, 2];
const MIN_BAR_WIDTH = 3;

/** What is written in a bar of this width. @param {GraphNode} node @param {number} width */
function labelOf({ kind, title }, width) {
  if (kind === "inference") return width < 84 ? title.split(" ")[1] : title;
  // A command says more than its tool's name does, and JSON says less.
  return width > 44 && (kind === "call" ? title.replace(/^\S*: (?!\{)/, "") : title);
}

export class Lanes {
  /** @param {Run} run @param {Axis} axis */
  constructor(run, axis) {
    this.run = run;
    this.axis = axis;
    /** @type {Bar[]} */
    this.bars = [];
    /** @type {{thread: GraphNode, top: number, height: number}[]} */
    this.lanes = [];
    this.canvas = el("canvas", "");
    this.canvas.role = "img";
    this.canvas.ariaLabel = "Timeline, with a lane for each thread";
    this.sheet = el("div", "", this.canvas);
    this.element = el("div", "lanes", this.sheet);
    this.arrange();
  }

  /** Lays the objects out along the axis in its current mode. */
  arrange() {
    const shown = this.run.data.objects.filter((node) => node.seq > 0 && node.seq !== node.thread);
    const byThread = grouped(shown, (node) => node.thread);
    let top = 0;
    this.bars = [];
    this.lanes = this.run.threads.map((thread) => {
      const bars = (byThread.get(thread.seq) ?? []).map((node) => {
        const [from, to] = this.axis.extent(node);
        return { node, from, to, top: 0, isCrowded: false };
      });
      const last = bars.reduce((latest, bar) => Math.max(latest, bar.to), 0);
      const turns = bars.filter((bar) => bar.node.kind === "turn");
      for (const [at, turn] of turns.entries()) {
        if (turn.node.to === null) turn.to = Math.max(turn.from, turns[at + 1]?.from ?? last);
      }
      bars.sort((a, b) => a.from - b.from);
      const bands = grouped(bars, (bar) => this.bandOf(bar.node));
      let bottom = top + LANE_PADDING;
      for (const [band, max] of MAX_TRACKS.entries()) bottom = this.stack(bands.get(band) ?? [], bottom, max);
      const lane = { thread, top, height: Math.max(bottom - top, 2 * TRACK_HEIGHT + LANE_PADDING) + LANE_PADDING };
      top += lane.height;
      return lane;
    });
    // Failures, compactions and approvals are drawn last, so that overlapping bars do not hide them.
    /** @param {Bar} bar */
    const rank = ({ node }) =>
      toneOf(node.status) === "bad" ? 2 : Number(["compaction", "approval"].includes(node.kind));
    this.bars.sort((a, b) => rank(a) - rank(b));
    this.sheet.style.height = `${top}px`;
  }

  /** @param {GraphNode} node */
  bandOf({ kind, owner }) {
    // A request for a summary or a review goes below what it serves.
    if (kind === "inference") return { compaction: 2, approval: 3 }[this.run.nodes.get(owner ?? 0)?.kind ?? ""] ?? 1;
    return { turn: 0, compaction: 1, call: 2, code_cell: 2 }[kind] ?? 3;
  }

  /**
   * Puts each of `bars` on the first track that is free, and says where the tracks end.
   * @param {Bar[]} bars @param {number} top @param {number} max
   */
  stack(bars, top, max) {
    /** @type {Bar[]} */
    const last = [];
    for (const bar of bars) {
      const free = last.findIndex((other) => other.to <= bar.from);
      const track = free >= 0 ? free : Math.min(last.length, max - 1);
      if (free < 0 && last[track]) bar.isCrowded = last[track].isCrowded = true;
      if (!last[track] || bar.to >= last[track].to) last[track] = bar;
      bar.top = top + TRACK_HEIGHT * track;
      this.bars.push(bar);
    }
    return top + TRACK_HEIGHT * last.length;
  }

  /** A bar's left edge and width in pixels. @param {Bar} bar */
  box({ from, to }) {
    const left = this.axis.pixel(from);
    return [left, Math.max(MIN_BAR_WIDTH, this.axis.pixel(to) - left - 1)];
  }

  /** The object at a point of the canvas. @param {number} x @param {number} y */
  hit(x, y) {
    const top = y + this.element.scrollTop;
    if (x < GUTTER) return this.lanes.find((lane) => top < lane.top + lane.height)?.thread.seq;
    /** @param {Bar} bar @param {number} slack */
    const covers = (bar, slack) => {
      const [left, width] = this.box(bar);
      return top >= bar.top - 1 && top <= bar.top + TRACK_HEIGHT && x >= left - slack && x <= left + width + slack;
    };
    return (this.bars.findLast((bar) => covers(bar, 0)) ?? this.bars.findLast((bar) => covers(bar, 4)))?.node.seq;
  }

  /** Scrolls to a thread's lane. @param {number} thread */
  reveal(thread) {
    const lane = this.lanes.find((it) => it.thread.seq === thread);
    if (!lane) return;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(lane.top, Math.max(scrollTop, lane.top + lane.height - clientHeight));
  }

  /** @param {number} selected */
  draw(selected) {
    const { clientWidth: width, clientHeight: height, scrollTop } = this.element;
    const ctx = prepareCanvas(this.canvas, width, height);
    const chosen = this.run.events.get(selected)?.object;
    ctx.translate(0, -scrollTop);
    for (const place of this.axis.byTime ? this.axis.breaks : []) {
      paint(ctx, "pause", this.axis.pixel(place) - 2, scrollTop, 4, height);
    }
    for (const bar of this.bars) {
      const [start, whole] = this.box(bar);
      const left = Math.max(start, GUTTER);
      const right = Math.min(start + whole, width);
      if (right <= left || bar.top + BAR_HEIGHT < scrollTop || bar.top > scrollTop + height) continue;
      const { kind, status } = bar.node;
      const failed = toneOf(status) === "bad";
      const isTurn = kind === "turn";
      const fill = isTurn ? (failed ? "bad-wash" : "turn-wash") : failed ? "bad" : kind;
      paint(ctx, fill, left, bar.top, right - left, BAR_HEIGHT);
      // A failure keeps a strip in the colour of its kind.
      if (failed && !isTurn) paint(ctx, kind, left, bar.top + BAR_HEIGHT - 2, right - left, 2);
      const label = right - left > 24 && !bar.isCrowded && labelOf(bar.node, right - left);
      if (label)
        write(ctx, isTurn ? "text" : "on-bar", escapeControls(label), left + 4, bar.top + 7.5, right - left - 8);
    }
    const outlined = this.bars.find((bar) => bar.node.seq === chosen);
    if (outlined) {
      const [left, whole] = this.box(outlined);
      ctx.strokeStyle = colour("text");
      ctx.lineWidth = 2;
      ctx.strokeRect(left - 1, outlined.top - 1, whole + 2, BAR_HEIGHT + 2);
    }
    paint(ctx, "panel", 0, scrollTop, GUTTER - 3, height);
    for (const { thread, top, height: laneHeight } of this.lanes) {
      const indent = 14 + 8 * Math.min(4, this.run.ownersOf(thread.seq).filter((it) => it.kind === "thread").length);
      paint(ctx, "line", 0, top + laneHeight - 1, width, 1);
      write(ctx, "text", escapeControls(thread.title.replace(/^thread /, "")), indent, top + 13, GUTTER - indent - 8);
      write(ctx, "muted", thread.ending, indent, top + 28, GUTTER - indent - 8);
    }
  }
}

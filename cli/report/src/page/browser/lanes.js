// A lane for each thread: its turns, then its requests and compactions, its calls, and its approvals and hooks.

import { GUTTER } from "./axis.js";
import { colour, paint, penFor, write } from "./canvas.js";
import { el, spelt } from "./dom.js";
import { toneOf } from "./format.js";
import { grouped } from "./run.js";

/** @import { Axis } from "./axis.js" */
/** @import { Thing } from "./data.js" */
/** @import { Run } from "./run.js" */
/** @typedef {{thing: Thing, from: number, to: number, top: number, isCrowded: boolean}} Bar */

const BAR_HEIGHT = 14;
const TRACK_HEIGHT = 16;
const LANE_PADDING = 5;
/** How many bars each band of a lane shows at once. More are drawn over each other. */
const MOST_TRACKS = [1, 2, 4, 2];
const LEAST_BAR_WIDTH = 3;

/** What is written in a bar of this width. @param {Thing} thing @param {number} width */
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
    /** @type {{thread: Thing, top: number, height: number}[]} */
    this.lanes = [];
    this.canvas = el("canvas", "");
    this.canvas.role = "img";
    this.canvas.ariaLabel = "Timeline, with a lane for each thread";
    this.sheet = el("div", "", this.canvas);
    this.element = el("div", "lanes", this.sheet);
    this.arrange();
  }

  /** Gives each object its place, as the axis now is. */
  arrange() {
    const shown = this.run.data.objects.filter((thing) => thing.seq > 0 && thing.kind !== "thread");
    const byThread = grouped(shown, (thing) => thing.thread);
    let top = 0;
    this.bars = [];
    this.lanes = this.run.threads.map((thread) => {
      const bars = (byThread.get(thread.seq) ?? []).map((thing) => {
        const [from, to] = this.axis.extent(thing);
        return { thing, from, to, top: 0, isCrowded: false };
      });
      const last = bars.reduce((latest, bar) => Math.max(latest, bar.to), 0);
      const turns = bars.filter((bar) => bar.thing.kind === "turn");
      for (const [at, turn] of turns.entries()) {
        if (turn.thing.to === null) turn.to = Math.max(turn.from, turns[at + 1]?.from ?? last);
      }
      const bands = grouped(
        bars.sort((a, b) => a.from - b.from),
        (bar) => this.bandOf(bar.thing),
      );
      let bottom = top + LANE_PADDING;
      for (const [band, most] of MOST_TRACKS.entries()) bottom = this.stack(bands.get(band) ?? [], bottom, most);
      const lane = { thread, top, height: Math.max(bottom - top, 2 * TRACK_HEIGHT + LANE_PADDING) + LANE_PADDING };
      top += lane.height;
      return lane;
    });
    // What matters most is drawn last, so that a crowd does not hide it.
    /** @param {Bar} bar */
    const rank = ({ thing }) =>
      toneOf(thing.status) === "bad" ? 2 : Number(["compaction", "approval"].includes(thing.kind));
    this.bars.sort((a, b) => rank(a) - rank(b));
    this.sheet.style.height = `${top}px`;
  }

  /** @param {Thing} thing */
  bandOf({ kind, owner }) {
    // A request for a summary or a review goes below what it serves.
    if (kind === "inference") return { compaction: 2, approval: 3 }[this.run.things.get(owner ?? 0)?.kind ?? ""] ?? 1;
    return { turn: 0, compaction: 1, call: 2, code_cell: 2 }[kind] ?? 3;
  }

  /**
   * Puts each of `bars` on the first track that is free, and says where the tracks end.
   * @param {Bar[]} bars @param {number} top @param {number} most
   */
  stack(bars, top, most) {
    /** @type {Bar[]} */
    const last = [];
    for (const bar of bars) {
      const free = last.findIndex((other) => other.to <= bar.from);
      const track = free >= 0 ? free : Math.min(last.length, most - 1);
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
    return [left, Math.max(LEAST_BAR_WIDTH, this.axis.pixel(to) - left - 1)];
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
    return (this.bars.findLast((bar) => covers(bar, 0)) ?? this.bars.findLast((bar) => covers(bar, 4)))?.thing.seq;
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
    const pen = penFor(this.canvas, width, height);
    const chosen = this.run.events.get(selected)?.object;
    pen.translate(0, -scrollTop);
    for (const place of this.axis.byTime ? this.axis.breaks : []) {
      paint(pen, "pause", this.axis.pixel(place) - 2, scrollTop, 4, height);
    }
    for (const bar of this.bars) {
      const [start, whole] = this.box(bar);
      const [left, right] = [Math.max(start, GUTTER), Math.min(start + whole, width)];
      if (right <= left || bar.top + BAR_HEIGHT < scrollTop || bar.top > scrollTop + height) continue;
      const { kind, status } = bar.thing;
      const failed = toneOf(status) === "bad";
      const isTurn = kind === "turn";
      const fill = isTurn ? (failed ? "bad-wash" : "turn-wash") : failed ? "bad" : kind;
      paint(pen, fill, left, bar.top, right - left, BAR_HEIGHT);
      // A failure keeps a strip in the colour of its kind.
      if (failed && !isTurn) paint(pen, kind, left, bar.top + BAR_HEIGHT - 2, right - left, 2);
      const label = right - left > 24 && !bar.isCrowded && labelOf(bar.thing, right - left);
      if (label) write(pen, isTurn ? "text" : "on-bar", spelt(label), left + 4, bar.top + 7.5, right - left - 8);
    }
    const outlined = this.bars.find((bar) => bar.thing.seq === chosen);
    if (outlined) {
      const [left, whole] = this.box(outlined);
      pen.strokeStyle = colour("text");
      pen.lineWidth = 2;
      pen.strokeRect(left - 1, outlined.top - 1, whole + 2, BAR_HEIGHT + 2);
    }
    paint(pen, "panel", 0, scrollTop, GUTTER - 3, height);
    for (const { thread, top, height: laneHeight } of this.lanes) {
      const indent = 14 + 8 * Math.min(4, this.run.ownersOf(thread.seq).filter((it) => it.kind === "thread").length);
      paint(pen, "line", 0, top + laneHeight - 1, width, 1);
      write(pen, "text", spelt(thread.title.replace(/^thread /, "")), indent, top + 13, GUTTER - indent - 8);
      write(pen, "muted", thread.ending, indent, top + 28, GUTTER - indent - 8);
    }
  }
}

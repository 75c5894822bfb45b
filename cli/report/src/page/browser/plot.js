// The size of one thread's context at each request, how much of it was cached, and its compactions.

import { GUTTER } from "./axis.js";
import { colour, paint, penFor, write } from "./canvas.js";
import { el, spelt } from "./dom.js";
import { compact, number } from "./format.js";

/** @import { Axis } from "./axis.js" */
/** @import { Sent } from "./data.js" */
/** @import { Run } from "./run.js" */

/** The room above the curve, and that for the axis's labels below it, in pixels. */
const HEADROOM = 10;
const FOOT = 18;

/** @param {Sent} request */
export function sizeOf({ usage, estimate }) {
  if (!usage) return `about ${number(estimate)} tokens, estimated`;
  return `${number(usage.input)} tokens, ${number(usage.cached_input)} cached`;
}

export class Plot {
  /** @param {Run} run @param {Axis} axis */
  constructor(run, axis) {
    this.run = run;
    this.axis = axis;
    /** @type {{request: Sent, place: number}[]} */
    this.points = [];
    /** @type {{seq: number, place: number}[]} */
    this.compactions = [];
    this.thread = 0;
    this.canvas = el("canvas", "");
    this.canvas.role = "img";
    this.canvas.ariaLabel = "Context size and cached tokens at each request, with compactions";
    this.element = el("div", "plot", this.canvas);
  }

  /** Plots this thread, as the axis now is. @param {number} thread */
  arrange(thread) {
    const { run, axis } = this;
    const own = run.data.objects.filter((thing) => thing.thread === thread);
    const points = own.flatMap((thing) => {
      const request = run.requests.get(thing.seq);
      // A reviewer's request does not carry the thread's context.
      const isReview = run.things.get(thing.owner ?? 0)?.kind === "approval";
      return request && !isReview ? [{ request, place: axis.extent(thing)[0] }] : [];
    });
    // Beside reported sizes an estimate would look like a jump.
    const reported = points.filter(({ request }) => request.usage?.input);
    this.points = (reported.length > 0 ? reported : points).sort((a, b) => a.place - b.place);
    const compactions = own.filter((thing) => thing.kind === "compaction" && thing.status === "completed");
    this.compactions = compactions.map((thing) => ({ seq: thing.seq, place: axis.extent(thing)[1] }));
    this.thread = thread;
  }

  /** The compaction at `x`, or the request whose size is drawn there. @param {number} x */
  hit(x) {
    const compaction = this.compactions.find(({ place }) => Math.abs(this.axis.pixel(place) - x) < 5);
    const point = this.points.findLast(({ place }) => this.axis.pixel(place) <= x + 2);
    return x < GUTTER ? undefined : (compaction?.seq ?? point?.request.seq);
  }

  /** @param {number} selected */
  draw(selected) {
    const { axis, points } = this;
    const { clientWidth: width, clientHeight: height } = this.element;
    const pen = penFor(this.canvas, width, height);
    const floor = height - FOOT;
    const isEstimate = !points[0]?.request.usage?.input;
    /** @param {Sent} request */
    const size = (request) => request.usage?.input || request.estimate;
    const peak = points.reduce((most, { request }) => Math.max(most, size(request)), 1);
    const limit = points.at(-1)?.request.window ?? Infinity;
    const scale = limit < 2 * peak ? Math.max(limit, peak) : peak;
    /** @param {number} tokens */
    const level = (tokens) => floor - (Math.min(tokens, scale) / scale) * (floor - HEADROOM);

    pen.save();
    pen.rect(GUTTER - 3, 0, width, height);
    pen.clip();
    this.area(pen, "context", floor, (request) => level(size(request)), "inference");
    this.area(pen, "cached", floor, (request) => level(request.usage?.cached_input ?? 0));
    for (let x = GUTTER; limit <= scale && x < width; x += 8) paint(pen, "muted", x, level(limit), 4, 1);
    for (const { place } of this.compactions) {
      paint(pen, "compaction", axis.pixel(place) - 1, 4, 2, floor - 4);
      paint(pen, "compaction", axis.pixel(place) - 3, 2, 6, 6);
    }
    if (selected > 0) paint(pen, "text", axis.pixel(axis.place(selected)), 0, 1, floor);
    pen.restore();

    paint(pen, "line", GUTTER, floor, axis.width, 1);
    for (const [at, [place, label]] of axis.ticks().entries()) {
      const x = axis.pixel(place);
      pen.textAlign = at === 0 ? "left" : x > width - 50 ? "right" : "center";
      write(pen, "muted", label, x, floor + 10);
    }
    pen.textAlign = "left";
    const name =
      this.run.threads.length > 1 ? ` of ${this.run.things.get(this.thread)?.title.replace(/^thread /, "")}` : "";
    const notes = [
      points.length === 0 ? "no requests" : `peak ${isEstimate ? "about " : ""}${compact(peak)} tokens`,
      limit <= scale ? `- - limit ${compact(limit)}` : "",
    ];
    write(pen, "text", spelt(`context${name}`), 14, 13, GUTTER - 22);
    notes.forEach((note, at) => write(pen, "muted", note, 14, 28 + 15 * at, GUTTER - 18));
  }

  /**
   * Fills the steps below a size.
   * @param {CanvasRenderingContext2D} pen @param {string} fill @param {number} floor
   * @param {(request: Sent) => number} level @param {string} [edge] The colour of their upper edge.
   */
  area(pen, fill, floor, level, edge) {
    const { axis, points } = this;
    if (points.length === 0) return;
    const end = Math.max(points[points.length - 1].place, this.thread === this.run.threads[0].seq ? axis.total : 0);
    const path = new Path2D();
    for (const [at, { request, place }] of points.entries()) {
      path.lineTo(axis.pixel(place), level(request));
      path.lineTo(at + 1 < points.length ? axis.pixel(points[at + 1].place) : axis.pixel(end) + 3, level(request));
    }
    const shape = new Path2D(path);
    shape.lineTo(axis.pixel(end) + 3, floor);
    shape.lineTo(axis.pixel(points[0].place), floor);
    pen.fillStyle = colour(fill);
    pen.fill(shape);
    if (!edge) return;
    pen.strokeStyle = colour(edge);
    pen.stroke(path);
  }
}

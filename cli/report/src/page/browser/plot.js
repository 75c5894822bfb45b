// The size of one thread's context at each request, how much of it was cached, and its compactions.

import { GUTTER } from "./axis.js";
import { colour, paint, prepareCanvas, write } from "./canvas.js";
import { el, escapeControls } from "./dom.js";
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

  /** Lays this thread's points out along the axis in its current mode. @param {number} thread */
  arrange(thread) {
    const { run, axis } = this;
    const own = run.data.objects.filter((node) => node.thread === thread);
    const points = own.flatMap((node) => {
      const request = run.requests.get(node.seq);
      // A reviewer's request does not carry the thread's context.
      const isReview = run.nodes.get(node.owner ?? 0)?.kind === "approval";
      return request && !isReview ? [{ request, place: axis.extent(node)[0] }] : [];
    });
    // Beside reported sizes an estimate would look like a jump.
    const reported = points.filter(({ request }) => request.usage?.input);
    this.points = (reported.length > 0 ? reported : points).sort((a, b) => a.place - b.place);
    const compactions = own.filter((node) => node.kind === "compaction" && node.status === "completed");
    this.compactions = compactions.map((node) => ({ seq: node.seq, place: axis.extent(node)[1] }));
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
    const ctx = prepareCanvas(this.canvas, width, height);
    const floor = height - FOOT;
    const isEstimate = !points[0]?.request.usage?.input;
    /** @param {Sent} request */
    const size = (request) => request.usage?.input || request.estimate;
    const peak = points.reduce((max, { request }) => Math.max(max, size(request)), 1);
    const limit = points.at(-1)?.request.window ?? Infinity;
    const scale = limit < 2 * peak ? Math.max(limit, peak) : peak;
    /** @param {number} tokens */
    const level = (tokens) => floor - (Math.min(tokens, scale) / scale) * (floor - HEADROOM);

    ctx.save();
    ctx.rect(GUTTER - 3, 0, width, height);
    ctx.clip();
    this.area(ctx, "context", floor, (request) => level(size(request)), "inference");
    this.area(ctx, "cached", floor, (request) => level(request.usage?.cached_input ?? 0));
    for (let x = GUTTER; limit <= scale && x < width; x += 8) paint(ctx, "muted", x, level(limit), 4, 1);
    for (const { place } of this.compactions) {
      paint(ctx, "compaction", axis.pixel(place) - 1, 4, 2, floor - 4);
      paint(ctx, "compaction", axis.pixel(place) - 3, 2, 6, 6);
    }
    if (selected > 0) paint(ctx, "text", axis.pixel(axis.place(selected)), 0, 1, floor);
    ctx.restore();

    paint(ctx, "line", GUTTER, floor, axis.width, 1);
    for (const [at, [place, label]] of axis.ticks().entries()) {
      const x = axis.pixel(place);
      ctx.textAlign = at === 0 ? "left" : x > width - 50 ? "right" : "center";
      write(ctx, "muted", label, x, floor + 10);
    }
    ctx.textAlign = "left";
    const name =
      this.run.threads.length > 1 ? ` of ${this.run.nodes.get(this.thread)?.title.replace(/^thread /, "")}` : "";
    const notes = [
      points.length === 0 ? "no requests" : `peak ${isEstimate ? "about " : ""}${compact(peak)} tokens`,
      limit <= scale ? `- - limit ${compact(limit)}` : "",
    ];
    write(ctx, "text", escapeControls(`context${name}`), 14, 13, GUTTER - 22);
    notes.forEach((note, at) => write(ctx, "muted", note, 14, 28 + 15 * at, GUTTER - 18));
  }

  /**
   * Fills the steps below a size.
   * @param {CanvasRenderingContext2D} ctx @param {string} fill @param {number} floor
   * @param {(request: Sent) => number} level @param {string} [edge] The colour of their upper edge.
   */
  area(ctx, fill, floor, level, edge) {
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
    ctx.fillStyle = colour(fill);
    ctx.fill(shape);
    if (!edge) return;
    ctx.strokeStyle = colour(edge);
    ctx.stroke(path);
  }
}

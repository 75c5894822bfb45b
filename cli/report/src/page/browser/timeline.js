// One run's lanes above its plot, and what the pointer does on them.

import { Axis, GUTTER, MARGIN } from "./axis.js";
import { note, stepLine } from "./blocks.js";
import { el, fill } from "./dom.js";
import { clamp, duration } from "./format.js";
import { Lanes } from "./lanes.js";
import { Plot, sizeOf } from "./plot.js";

/** @import { Run } from "./run.js" */

/** A press that moves fewer pixels than this is a click. */
const MIN_DRAG = 4;

export class Timeline {
  /** @param {Run} run */
  constructor(run) {
    this.run = run;
    this.selected = 0;
    this.isDue = false;
    this.axis = new Axis(run);
    this.lanes = new Lanes(run, this.axis);
    this.plot = new Plot(run, this.axis);
    this.plot.arrange(run.threadOf(0));
    this.tip = el("div", "tip");
    this.tip.hidden = true;
    this.element = el("div", "timeline", this.lanes.element, this.plot.element, this.tip);
    this.listen(this.lanes);
    this.listen(this.plot);
    this.lanes.element.addEventListener("scroll", () => this.redraw(), { passive: true });
    new ResizeObserver(() => this.redraw()).observe(this.element);
  }

  /** @param {number} seq */
  select(seq) {
    const thread = this.run.threadOf(seq);
    this.selected = seq;
    if (thread !== this.plot.thread) this.plot.arrange(thread);
    if (seq > 0) this.axis.reveal(this.axis.place(seq));
    this.lanes.reveal(thread);
    this.redraw();
  }

  /** Shows the whole run, by time or by order. @param {boolean} [byTime] */
  reset(byTime) {
    this.axis.reset(byTime);
    this.lanes.arrange();
    this.plot.arrange(this.plot.thread);
    this.redraw();
  }

  /** Zooms around what is selected, or else around the middle. @param {number} factor */
  zoom(factor) {
    const { axis, selected } = this;
    axis.zoom(factor, selected > 0 ? axis.place(selected) : axis.start + axis.span / 2);
    this.redraw();
  }

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      this.axis.width = Math.max(1, this.lanes.element.clientWidth - GUTTER - MARGIN);
      this.lanes.draw(this.selected);
      this.plot.draw(this.selected);
    });
  }

  /** @param {Lanes | Plot} part */
  listen(part) {
    const { axis } = this;
    const { canvas } = part;
    /** @type {{x: number, start: number, moved: boolean} | null} */
    let press = null;
    canvas.addEventListener("pointerdown", (event) => {
      press = event.button === 0 ? { x: event.clientX, start: axis.start, moved: false } : null;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (press && (press.moved ||= Math.abs(event.clientX - press.x) >= MIN_DRAG)) {
        axis.panTo(press.start - ((event.clientX - press.x) / axis.width) * axis.span);
        this.redraw();
      }
      const seq = press?.moved ? undefined : part.hit(event.offsetX, event.offsetY);
      canvas.style.cursor = seq ? "pointer" : "grab";
      this.showTip(seq, event);
    });
    canvas.addEventListener("pointerup", (event) => {
      const seq = press?.moved === false && part.hit(event.offsetX, event.offsetY);
      if (seq) location.hash = this.run.address(seq);
      press = null;
    });
    canvas.addEventListener("pointercancel", () => (press = null));
    canvas.addEventListener("pointerleave", () => (this.tip.hidden = true));
    canvas.addEventListener(
      "wheel",
      (event) => {
        // Over the names, the wheel scrolls the lanes.
        if (event.offsetX < GUTTER) return;
        event.preventDefault();
        const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
        axis.zoom(Math.exp((-event.deltaY * pixels) / 300), axis.placeAt(event.offsetX));
        axis.panTo(axis.start + ((event.deltaX * pixels) / axis.width) * axis.span);
        this.redraw();
      },
      { passive: false },
    );
  }

  /** Shows a tooltip for the object under the pointer. @param {number | undefined} seq @param {PointerEvent} event */
  showTip(seq, { clientX, clientY }) {
    const node = this.run.nodes.get(seq ?? -1);
    const request = this.run.requests.get(seq ?? -1);
    this.tip.hidden = !node;
    if (!node) return;
    const took = node.started !== null && node.ended !== null && duration(Math.max(0, node.ended - node.started));
    const notes = [this.run.placeOf(node.seq), took, request && sizeOf(request)].filter(Boolean);
    fill(this.tip, el("div", "entry", stepLine(this.run, node.seq)), note(notes.join(" · ")));
    this.tip.style.left = `${clamp(clientX + 12, 0, innerWidth - this.tip.offsetWidth - 8)}px`;
    this.tip.style.top = `${clientY + 16}px`;
  }
}

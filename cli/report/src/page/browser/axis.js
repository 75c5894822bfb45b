// The horizontal axis that a run's lanes and its plot share: by time or by order, with a window that zooms and pans.

import { clamp, duration } from "./format.js";

/** @import { GraphNode } from "./data.js" */
/** @import { Run } from "./run.js" */

/** The room for labels left of the axis, and the margin right of it, in pixels. */
export const GUTTER = 132;
export const MARGIN = 14;
/** A session shorter than this opens by order, since its times are mostly equal. */
const MIN_TIMED_MS = 5000;

/** How many of the sorted `values` are at most `value`. @param {ArrayLike<number>} values @param {number} value */
export function countUpTo(values, value) {
  let low = 0;
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class Axis {
  /** @param {Run} run */
  constructor(run) {
    const { events, objects } = run.data;
    const times = [events.map((it) => it.time), objects.flatMap((it) => [it.started, it.ended])].flat();
    this.times = Float64Array.from(new Set(times.filter((time) => time !== null))).sort();
    this.seqs = events.map((event) => event.seq);
    // An event with no time is drawn where the one before it is.
    let latest = this.times[0];
    this.eventTimes = events.map((event) => (latest = event.time ?? latest));

    // An overnight pause would leave no room for the work, so gaps are capped at three times their 90th percentile.
    const gaps = this.times.map((time, at) => time - (this.times[at - 1] ?? time));
    const longest = Math.max(60_000, 3 * (gaps.toSorted()[Math.floor(gaps.length * 0.9)] ?? 0));
    let sum = 0;
    this.places = gaps.map((gap) => (sum += Math.min(gap, longest)));
    /** The middle of each gap that is drawn shorter than it was. */
    this.breaks = [...gaps.keys()].filter((at) => gaps[at] > longest).map((at) => this.places[at] - longest / 2);

    this.hasTime = sum > 0;
    this.byTime = sum >= MIN_TIMED_MS;
    this.width = 1;
    this.start = 0;
    this.span = this.total;
  }

  get total() {
    return Math.max(1, this.byTime ? this.places[this.places.length - 1] : this.seqs.length - 1);
  }

  /** @param {boolean} byTime */
  reset(byTime = this.byTime) {
    this.byTime = byTime && this.hasTime;
    this.start = 0;
    this.span = this.total;
  }

  /** Where an event is. @param {number} seq @param {number | null} time */
  place(seq, time = null) {
    const at = Math.max(0, countUpTo(this.seqs, seq) - 1);
    return this.byTime ? this.places[countUpTo(this.times, time ?? this.eventTimes[at]) - 1] : at;
  }

  /** Where an object starts and ends. One that never ended is a point. @param {GraphNode} node */
  extent(node) {
    const from = this.place(node.from ?? 0, node.started);
    return [from, node.to === null ? from : Math.max(from, this.place(node.to, node.ended))];
  }

  /** @param {number} place */
  pixel(place) {
    return GUTTER + ((place - this.start) / this.span) * this.width;
  }

  /** @param {number} pixel */
  placeAt(pixel) {
    return this.start + ((pixel - GUTTER) / this.width) * this.span;
  }

  /** @param {number} factor @param {number} around The place that stays where it is. */
  zoom(factor, around) {
    const span = clamp(this.span / factor, Math.min(this.total, this.byTime ? 20 : 8), this.total);
    const start = around - ((around - this.start) * span) / this.span;
    this.span = span;
    this.panTo(start);
  }

  /** @param {number} start */
  panTo(start) {
    this.start = clamp(start, 0, this.total - this.span);
  }

  /** @param {number} place */
  reveal(place) {
    if (place < this.start || place > this.start + this.span) this.panTo(place - this.span / 2);
  }

  /** Evenly spaced places, each with its time since the start or its event's number. @returns {[number, string][]} */
  ticks() {
    const steps = Math.max(1, Math.floor(this.width / 130));
    return Array.from({ length: steps + 1 }, (_, step) => {
      const place = this.start + (this.span * step) / steps;
      if (!this.byTime) return [Math.round(place), `${this.seqs[Math.round(place)] ?? ""}`];
      const at = Math.max(0, countUpTo(this.places, place) - 1);
      return [place, duration(this.times[at] - this.times[0] + place - this.places[at])];
    });
  }
}

// A list of any length, of which only the rows in view exist.

import { el, fill } from "./dom.js";

/** As in layout.css. */
const ROW_HEIGHT = 26;
/** How many rows are made beyond each edge. */
const SPARE_ROWS = 12;

export class List {
  /** @param {(at: number) => HTMLElement} render @param {(at: number, event: MouseEvent) => void} pick */
  constructor(render, pick) {
    this.render = render;
    this.length = 0;
    this.cursor = -1;
    /** @type {Map<number, HTMLElement>} */
    this.made = new Map();
    this.sheet = el("div", "sheet");
    this.element = el("div", "list", this.sheet);
    this.element.role = "listbox";
    this.element.tabIndex = 0;
    this.element.addEventListener("scroll", () => this.draw(), { passive: true });
    this.element.addEventListener("click", (event) => {
      const row = event.target instanceof Element ? event.target.closest(".row") : null;
      if (row instanceof HTMLElement) pick(Number(row.dataset.at), event);
    });
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  /** Starts over with other rows. @param {number} length @param {string} whenEmpty */
  reset(length, whenEmpty) {
    this.length = length;
    this.cursor = -1;
    this.made.clear();
    fill(this.sheet, length === 0 && el("p", "empty", whenEmpty));
    this.sheet.style.height = `${length * ROW_HEIGHT}px`;
    this.draw();
  }

  /** Marks a row, or none for -1, and brings it into view. @param {number} at */
  moveTo(at) {
    this.cursor = at;
    const { scrollTop, clientHeight } = this.element;
    const top = at * ROW_HEIGHT;
    const nearest = Math.max(top + 2 * ROW_HEIGHT - clientHeight, Math.min(top - ROW_HEIGHT, scrollTop));
    // A step keeps the list still, and a jump shows what is around its target.
    if (at >= 0)
      this.element.scrollTop = Math.abs(nearest - scrollTop) > 3 * ROW_HEIGHT ? top - clientHeight / 3 : nearest;
    this.draw();
  }

  /** How many rows are in view. */
  get page() {
    return Math.max(1, Math.floor(this.element.clientHeight / ROW_HEIGHT) - 1);
  }

  draw() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.length, first + this.page + 2 * SPARE_ROWS);
    for (const [at, row] of this.made) {
      if (at >= first && at < end) continue;
      row.remove();
      this.made.delete(at);
    }
    for (let at = first; at < end; at++) {
      const row = this.made.get(at) ?? this.make(at);
      row.ariaSelected = String(at === this.cursor);
    }
  }

  /** @param {number} at */
  make(at) {
    const row = this.render(at);
    row.classList.add("row");
    row.role = "option";
    row.dataset.at = String(at);
    row.style.top = `${at * ROW_HEIGHT}px`;
    this.made.set(at, row);
    return this.sheet.appendChild(row);
  }
}

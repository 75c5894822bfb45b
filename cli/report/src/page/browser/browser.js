// The lower half of the page: a list, and the inspector of what is selected in it.

import { remember } from "./address.js";
import { button, el, fill } from "./dom.js";
import { clamp, count } from "./format.js";
import { inspect } from "./inspector.js";
import { List } from "./list.js";
import { LINE_TAB, OWNER_TAB, collapsed } from "./rows.js";

/** @import { Search } from "./data.js" */
/** @import { Row, Tab } from "./rows.js" */
/** @import { Run } from "./run.js" */

export class Browser {
  /**
   * @param {Run} run @param {Tab[]} tabs
   * @param {(run: Run, seq: number, row?: Row) => void} selected Called after each move.
   */
  constructor(run, tabs, selected) {
    this.run = run;
    this.seq = 0;
    this.tabs = tabs;
    this.tab = tabs[0];
    this.selected = selected;
    /** @type {Search | null} */
    this.search = null;
    /** @type {Row[]} */
    this.rows = [];
    this.list = new List(
      (at) => this.rows[at].draw(),
      (at, event) => this.click(at, event),
    );
    this.buttons = tabs.map((tab, at) => button(tab.name, `Key: ${at + 1}`, () => this.open(tab)));
    this.tally = el("span", "aside tally");
    this.tally.role = "status";
    this.inspector = el("article", "inspector");
    this.inspector.tabIndex = 0;
    const tabBar = el("nav", "tabs", this.buttons, this.tally);
    this.element = el("main", "", el("div", "left", tabBar, this.list.element), this.inspector);
    this.relist();
  }

  /** @param {Tab} tab */
  open(tab) {
    this.tab = tab;
    this.relist();
    this.select(this.run, this.seq);
  }

  /** @param {Search | null} search */
  find(search) {
    this.search = search;
    this.open(this.tab);
  }

  relist() {
    const { tab, search } = this;
    this.rows = tab.rows(this.run, search);
    this.buttons.forEach((it, at) => (it.ariaCurrent = String(this.tabs[at] === tab)));
    this.list.element.ariaLabel = tab.name;
    const whenEmpty = search ? "Nothing here matches. The Events list searches every raw record." : tab.whenEmpty;
    this.list.reset(this.rows.length, whenEmpty);
    const matches = count(this.rows.filter((row) => !row.isContext).length, search ? "result" : "row");
    fill(this.tally, this.run.name && !tab.picked && `run ${this.run.name} · `, matches);
  }

  /** Shows an event, or the overview for 0. @param {Run} run @param {number} seq @param {number} [at] Its row. */
  select(run, seq, at) {
    // A link may lead into a part of the tree that is closed.
    const opened = run.ownersOf(run.stepOf(seq)).filter((owner) => collapsed.delete(run.address(owner.seq)));
    const isOther = run !== this.run;
    const before = this.seq;
    this.run = run;
    this.seq = seq;
    // Only one list has a line that gave no event.
    const needsLines = seq < 0 && seq !== before && this.tab !== LINE_TAB;
    if (needsLines) this.tab = LINE_TAB;
    if (isOther || needsLines || opened.length > 0) this.relist();
    this.list.moveTo(at ?? this.rows.findIndex((row) => this.tab.represents(row, run, seq)));
    const row = this.rows[this.list.cursor];
    fill(this.inspector, inspect(run, seq)).scrollTop = 0;
    const changes = [...this.inspector.querySelectorAll("div")].filter((it) => it.dataset.path !== undefined);
    const target = changes.slice(1).find((it) => it.dataset.path === row?.path) ?? this.inspector.querySelector("mark");
    target?.scrollIntoView({ block: "nearest" });
    this.selected(run, seq, row);
  }

  /** Goes to a row. @param {number} at @param {"step" | "jump"} move */
  goTo(at, move) {
    const row = this.rows[at];
    if (!row) return;
    this.select(row.run, row.seq, at);
    remember(row.run.address(row.seq), move);
  }

  showOverview() {
    this.select(this.run, 0);
    remember(this.run.address(0), "jump");
  }

  /** @param {number} at @param {MouseEvent} event */
  click(at, event) {
    const target = /** @type {Element} */ (event.target);
    const { run, seq } = this.tab.picked?.(this.rows[at], target) ?? this.rows[at];
    this.select(run, seq, at);
    remember(run.address(seq), "jump");
    if (target.matches(".twist.open, .twist.closed")) this.fold(!collapsed.has(this.run.address(this.seq)));
  }

  /** @param {number} rows */
  step(rows) {
    const { cursor } = this.list;
    // The selected event may have no row in this list. Then the step starts from where its row would be.
    const after =
      cursor >= 0
        ? cursor
        : this.rows.findLastIndex((row) => row.seq <= this.run.eventNear(this.seq)) + Number(rows < 0);
    this.goTo(clamp(after + rows, 0, this.rows.length - 1), "step");
  }

  /**
   * Goes to the next search result, or with no search to the next notable row. It wraps around at the ends.
   * @param {1 | -1} direction
   */
  jump(direction) {
    const { length } = this.rows;
    const from = this.list.cursor < 0 && direction < 0 ? 0 : this.list.cursor;
    for (let distance = 1; distance <= length; distance++) {
      const at = (from + direction * distance + length) % length;
      if (this.search ? !this.rows[at].isContext : this.rows[at].isNotable) return this.goTo(at, "jump");
    }
  }

  /**
   * Closes or opens the selected step of the tree. If it is closed or open already, goes to its owner or first child.
   * @param {boolean} close
   */
  fold(close) {
    const { run } = this;
    const seq = run.stepOf(this.seq);
    const address = run.address(seq);
    const children = run.children.get(seq);
    if (this.tab === OWNER_TAB && !this.search && children && collapsed.has(address) !== close) {
      collapsed[close ? "add" : "delete"](address);
      this.open(this.tab);
    } else {
      this.select(run, close ? run.parentOf(seq) : (children?.[0] ?? seq));
      remember(run.address(this.seq), "jump");
    }
  }
}

// The list of sessions, which can be sorted and filtered.

import { note } from "./blocks.js";
import { escapePattern } from "./data.js";
import { button, el, fill, inheritFocus, marked, setHighlight } from "./dom.js";
import { count, dollars, localDate, number, toneOf } from "./format.js";
import { themeButton } from "./theme.js";

/** @import { Listed } from "./data.js" */

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {(session: Listed) => string | number | null} value What it is sorted by.
 * @property {(session: Listed) => string} text
 * @property {boolean} [isNumber] It is aligned to the right, and sorted with the largest first.
 */

/** @type {Column[]} */
const COLUMNS = [
  { name: "Started", value: (it) => it.started, text: (it) => (it.started === null ? "" : localDate(it.started)) },
  { name: "Agent", value: (it) => it.agent, text: (it) => it.agent },
  { name: "Project", value: (it) => folderName(it.project), text: (it) => folderName(it.project) },
  { name: "Title", value: (it) => it.title, text: (it) => it.title || it.id },
  { name: "Outcome", value: (it) => it.outcome, text: (it) => it.outcome },
  { name: "Turns", value: (it) => it.turns, text: (it) => number(it.turns), isNumber: true },
  { name: "Cost", value: (it) => it.usd, text: (it) => it.cost, isNumber: true },
];
/** How many rows are drawn before a click, and after each. */
const ROWS_AT_A_TIME = 200;
const VIEW_KEY = "rollbook-list";

/** @param {string} path */
const folderName = (path) => path.split(/[\\/]/).findLast(Boolean) ?? "";

export class SessionList {
  /** @param {Listed[]} sessions */
  constructor(sessions) {
    this.sessions = sessions;
    this.sort = { column: 0, descending: true };
    this.rows = ROWS_AT_A_TIME;
    this.filter = el("input", "");
    Object.assign(this.filter, { type: "search", placeholder: "Filter  /", ariaLabel: "Filter", spellcheck: false });
    this.agent = this.chooser("agent", "All agents");
    this.outcome = this.chooser("outcome", "All outcomes");
    this.tally = el("span", "run plain");
    this.tally.role = "status";
    this.headings = COLUMNS.map(({ name }, at) => {
      const sorter = button(name, `Sort by ${name.toLowerCase()}`, () => this.sortBy(at));
      return el("th", `of-${name.toLowerCase()}`, sorter);
    });
    this.body = el("tbody", "");
    this.more = button("", "", () => {
      const firstAdded = this.rows;
      this.draw(this.rows + 5 * ROWS_AT_A_TIME);
      inheritFocus(this.body.rows[firstAdded]);
    });
    this.more.className = "more";
  }

  /** @param {"agent" | "outcome"} field @param {string} all */
  chooser(field, all) {
    const values = [...new Set(this.sessions.map((session) => session[field]))].filter(Boolean).sort();
    const chooser = el("select", "", new Option(all, ""));
    chooser.append(...values.map((value) => new Option(value, value)));
    chooser.ariaLabel = field;
    return chooser;
  }

  open() {
    const controls = [this.filter, this.agent, this.outcome];
    const bar = el("header", "top", el("span", "brand", "Rollbook"), this.tally, controls, themeButton());
    const table = el("table", "", el("thead", "", el("tr", "", this.headings)), this.body);
    document.body.append(bar, el("div", "sessions", table, this.more));
    document.title = "Sessions · Rollbook";
    controls.forEach((control) => control.addEventListener("input", () => this.draw(ROWS_AT_A_TIME)));
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === this.filter) return;
      event.preventDefault();
      this.filter.select();
    });
    this.restore();
    this.draw(ROWS_AT_A_TIME);
  }

  /** Opening a session loads the page again, so the filters and the order are kept for the way back. */
  restore() {
    try {
      const kept = JSON.parse(sessionStorage.getItem(VIEW_KEY + location.pathname) ?? "null");
      if (kept) [this.filter.value, this.agent.value, this.outcome.value, this.sort] = kept;
      addEventListener("pagehide", () => {
        const view = [this.filter.value, this.agent.value, this.outcome.value, this.sort];
        sessionStorage.setItem(VIEW_KEY + location.pathname, JSON.stringify(view));
      });
    } catch {
      // A sandboxed preview has no storage.
    }
  }

  /** @param {number} column */
  sortBy(column) {
    const isSame = column === this.sort.column;
    this.sort = { column, descending: isSame ? !this.sort.descending : column === 0 || !!COLUMNS[column].isNumber };
    this.draw(ROWS_AT_A_TIME);
  }

  /** The sessions that have every word of the filter, in order. Those with no value come last. */
  shown() {
    const words = this.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    /** @param {Listed} it */
    const passes = (it) => {
      const text = [it.id, it.project, it.models, ...COLUMNS.map((column) => column.text(it))].join("\n").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const chosen = this.sessions.filter(
      (it) => [it.agent, ""].includes(this.agent.value) && [it.outcome, ""].includes(this.outcome.value),
    );
    setHighlight(words.length > 0 ? new RegExp(words.map(escapePattern).join("|")) : null);
    const { value } = COLUMNS[this.sort.column];
    return (words.length > 0 ? chosen.filter(passes) : chosen).sort((one, other) => {
      const [a, b] = [value(one), value(other)];
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      const order = typeof a === "number" ? a - Number(b) : a.localeCompare(String(b));
      return this.sort.descending ? -order : order;
    });
  }

  /** @param {number} rows */
  draw(rows) {
    this.rows = rows;
    const shown = this.shown();
    const { column, descending } = this.sort;
    this.headings.forEach((it, at) => (it.ariaSort = at !== column ? null : descending ? "descending" : "ascending"));
    fill(this.body, shown.slice(0, rows).map(sessionRow));
    this.more.textContent = `Show more (${number(shown.length - rows)} left)`;
    this.more.hidden = shown.length <= rows;
    const some = shown.length < this.sessions.length ? `${number(shown.length)} of ` : "";
    const usd = shown.reduce((sum, session) => sum + (session.usd ?? 0), 0);
    const bound = shown.some((session) => !session.is_priced) ? "at least " : "";
    fill(this.tally, some + count(this.sessions.length, "session"), usd > 0 && ` · ${bound}${dollars(usd)}`);
  }
}

/** @param {Listed} session */
function sessionRow(session) {
  const cells = COLUMNS.map(({ name, text }) => el("td", `of-${name.toLowerCase()}`, marked(text(session))));
  const [, , project, title, outcome] = cells;
  project.title = session.project;
  title.title = `${session.title}\n${session.id}\n${session.models}`;
  outcome.classList.add(toneOf(session.outcome === "unreadable" ? "failed" : session.outcome));
  if (session.page === null) {
    const hint = note("It is not in this page. To open it: ", el("code", "command", session.command));
    fill(title, el("details", "", el("summary", "", el("span", "title", ...title.childNodes)), hint));
  } else {
    fill(title, Object.assign(el("a", "", ...title.childNodes), { href: `?session=${session.page}` }));
  }
  return el("tr", "", cells);
}

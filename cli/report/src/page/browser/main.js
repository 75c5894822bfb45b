// The page: its bar, its timelines and its browser, joined by the address and the keyboard.

import { dot } from "./blocks.js";
import { Browser } from "./browser.js";
import { forgetColours } from "./canvas.js";
import { Aligned } from "./compare.js";
import { data } from "./data.js";
import { button, el, fill, link } from "./dom.js";
import { toneOf } from "./format.js";
import { EVENT_TAB, FILE_TAB, OWNER_TAB } from "./rows.js";
import { Run } from "./run.js";
import { Timeline } from "./timeline.js";

/** How long typing must pause before a search starts. */
const SEARCH_PAUSE_MS = 120;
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

const runs = data.runs.map((source, at) => new Run(source, data.runs.length > 1 ? "AB"[at] : ""));
const timelines = runs.map((run) => new Timeline(run));
const aligned = data.comparison && new Aligned(data.comparison, runs);
const tabs = [...(aligned ? [aligned] : []), OWNER_TAB, EVENT_TAB, FILE_TAB];
const browser = new Browser(runs[0], tabs, (run, seq, row) => {
  const pair = row?.pair ?? aligned?.pairAt(run, seq);
  timelines.forEach((timeline, side) => timeline.select(timeline.run === run ? seq : (pair?.sides[side] ?? 0)));
  if (aligned) browser.inspector.prepend(...aligned.inspectorHeader(run, seq, pair));
  notice.hidden = true;
});
const notice = el("p", "notice on-warn");
const searchBox = el("input", "");
const axisButton = button("", "Draw by time or by the order of events (key: x)", switchAxis);
const help = el("dialog", "help");

/**
 * Each entry has its keys, what it does in words, and the action.
 * @type {[string[], string, (key: string) => void][]}
 */
const KEYS = [
  [["j", "ArrowDown"], "Next row", () => browser.step(1)],
  [["k", "ArrowUp"], "Previous row", () => browser.step(-1)],
  [["h", "ArrowLeft"], "Close the row, or go to its owner", () => browser.fold(true)],
  [["l", "ArrowRight"], "Open the row, or go to what it owns", () => browser.fold(false)],
  [["PageDown", "PageUp"], "A page down or up", (key) => browser.step(browser.list.page * (key === "PageUp" ? -1 : 1))],
  [["Home", "End"], "First or last row", (key) => browser.step(key === "Home" ? -Infinity : Infinity)],
  [["]", "["], "Next or previous request", (key) => stepRequest(key === "]")],
  [["n", "N"], "Next or previous result, failure or difference", (key) => browser.jump(key === "n" ? 1 : -1)],
  [["/"], "Search", () => searchBox.select()],
  [["o"], "Overview", () => (location.hash = browser.run.address(0))],
  [tabs.map((_, at) => `${at + 1}`), "Choose the list", (key) => browser.open(tabs[Number(key) - 1])],
  [["+", "-"], "Zoom the timeline; the wheel does too", (key) => zoom(key === "+" ? 2 : 0.5)],
  [["0"], "Show the whole timeline", zoomToFit],
  [["x"], "Timeline by time or by order", switchAxis],
  [["t"], "Light or dark", switchTheme],
  [["?"], "This list", () => help.showModal()],
];

/** @param {number} factor */
function zoom(factor) {
  timelines.forEach((timeline) => timeline.zoom(factor));
}

function zoomToFit() {
  timelines.forEach((timeline) => timeline.reset());
}

/** @param {boolean} forward */
function stepRequest(forward) {
  const { run, seq } = browser;
  const { requests } = run.data;
  const next = forward ? requests.find((it) => it.seq > seq) : requests.findLast((it) => it.seq < seq);
  if (!next) return;
  browser.select(run, next.seq);
  browser.remember(true);
}

/** @param {boolean} byTime */
function setAxis(byTime) {
  timelines.forEach((timeline) => timeline.reset(byTime));
  axisButton.disabled = !timelines.every(({ axis }) => axis.hasTime);
  axisButton.textContent = byTime ? "By time" : "By order";
}

function switchAxis() {
  if (!axisButton.disabled) setAxis(!timelines[0].axis.byTime);
}

function switchTheme() {
  const root = document.documentElement;
  const { theme } = root.dataset;
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  repaint();
}

function repaint() {
  forgetColours();
  timelines.forEach((timeline) => timeline.redraw());
}

/** Selects the event that the address names, or the page's starting point if the address is empty. */
function followAddress() {
  let address = location.hash.slice(1);
  try {
    address = decodeURIComponent(address);
  } catch {
    // Then it is taken as it was typed.
  }
  if (address === "" && data.start === null && aligned?.first) {
    const { run, seq } = aligned.sideOf(aligned.first, runs[0]);
    const at = browser.rows.findIndex((row) => row.pair === aligned.first);
    return browser.select(run, seq, at < 0 ? undefined : at);
  }
  if (address === "") return browser.select(runs[0], data.start ?? 0);
  const [run, query] = runs[1] && address.startsWith("b/") ? [runs[1], address.slice(2)] : [runs[0], address];
  const seq = run.locate(query);
  browser.select(run, seq ?? 0);
  if (seq === undefined) fill(notice, `This session has no event “${query}”.`).hidden = false;
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  // AltGr, which some keyboards need for brackets, sets both Ctrl and Alt.
  if (event.metaKey || event.ctrlKey !== event.altKey || help.open) return;
  if (event.target === searchBox) {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    if (event.key === "Escape") searchBox.value = "";
    clearTimeout(pendingSearch);
    browser.find(searchBox.value);
    if (event.key === "Enter") browser.jump(event.shiftKey ? -1 : 1);
    return browser.list.element.focus();
  }
  // With the focus in the inspector, the keys that scroll belong to it.
  if (event.key.length > 1 && browser.inspector.contains(document.activeElement)) return;
  const action = KEYS.find(([keys]) => keys.includes(event.key))?.[2];
  if (!action) return;
  event.preventDefault();
  action(event.key);
}

/** @param {Run} run */
function runHeading(run) {
  const { verdicts, outcome, facts } = run.data;
  const headline = el("b", `title ${toneOf(outcome)}`, verdicts[0][0]);
  const side = run.name && el("span", "side", run.name);
  return link(run.address(0), "run", side, headline, el("span", "title plain", facts));
}

function buildHelp() {
  const ARROWS = new Map(Object.entries({ ArrowDown: "↓", ArrowUp: "↑", ArrowLeft: "←", ArrowRight: "→" }));
  /** @param {string} key */
  const keyCap = (key) => el("kbd", "", ARROWS.get(key) ?? key);
  const rows = KEYS.flatMap(([keys, meaning]) => [el("dt", "", keys.map(keyCap)), el("dd", "", meaning)]);
  const close = button("Close", "", () => help.close());
  fill(help, el("h2", "", "Keys"), el("dl", "facts", rows), close);
}

function buildPage() {
  buildHelp();
  Object.assign(searchBox, { type: "search", placeholder: "Search  /", ariaLabel: "Search", spellcheck: false });
  const bar = el(
    "header",
    "top",
    link(runs[0].address(0), "brand", "Rollbook"),
    aligned ? link("", "run", el("b", "title", aligned.comparison.headline)) : runHeading(runs[0]),
    searchBox,
    button("Theme", "Light or dark (key: t)", switchTheme),
    button("Keys", "Key: ?", () => help.showModal()),
  );
  const legend = el(
    "div",
    "legend tools",
    LEGEND.map(([kind, name]) => el("span", "", dot(kind), name)),
    el("span", "spring"),
    axisButton,
    button("−", "Zoom out (key: -)", () => zoom(0.5)),
    button("+", "Zoom in (key: +)", () => zoom(2)),
    button("Fit", "Show the whole timeline (key: 0)", zoomToFit),
  );
  if (aligned) timelines.forEach(({ element, run }) => element.prepend(runHeading(run)));
  document.body.classList.toggle("two", aligned !== null);
  const charts = timelines.map((timeline) => timeline.element);
  document.body.append(bar, notice, legend, el("div", "charts", charts), browser.element, help);
  document.title = `${runs.map((run) => run.data.id.slice(0, 8)).join(" and ")} · Rollbook`;
}

let pendingSearch = 0;
buildPage();
setAxis(timelines.every(({ axis }) => axis.byTime));
followAddress();
searchBox.addEventListener("input", () => {
  clearTimeout(pendingSearch);
  pendingSearch = setTimeout(() => browser.find(searchBox.value), SEARCH_PAUSE_MS);
});
addEventListener("keydown", handleKey);
addEventListener("hashchange", followAddress);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
// Records the time of the first frame in milliseconds, for tests and benchmarks that drive the page.
requestAnimationFrame(() => setTimeout(() => (document.documentElement.dataset.ready = `${performance.now()}`)));

// The page of one session or of two: its bar and its two views, joined by the address, the search and the keyboard.

import { currentAddress, remember } from "./address.js";
import { Aligned } from "./compare.js";
import { Conversation } from "./conversation.js";
import { Search, data, isFromList, report } from "./data.js";
import { Debugger } from "./debugger.js";
import { button, el, fill, link, prose, setHighlight } from "./dom.js";
import { count } from "./format.js";
import { helpDialog, keysOf } from "./keys.js";
import { runHeading } from "./overview.js";
import { EVENT_TAB, FILE_TAB, LINE_TAB, OWNER_TAB } from "./rows.js";
import { Run } from "./run.js";
import { themeButton } from "./theme.js";

/** @import { Key } from "./keys.js" */

/** How long typing must pause before a search starts. */
const SEARCH_PAUSE_MS = 120;

export class SessionPage {
  constructor() {
    this.runs = data.runs.map((source, at) => new Run(source, data.runs.length > 1 ? "AB"[at] : ""));
    this.aligned = data.comparison && new Aligned(data.comparison, this.runs);
    const hasLines = this.runs.some((run) => run.data.lines.length > 0);
    this.tabs = [
      ...(this.aligned ? [this.aligned] : []),
      OWNER_TAB,
      EVENT_TAB,
      FILE_TAB,
      ...(hasLines ? [LINE_TAB] : []),
    ];
    /** @type {Debugger | null} Each view is made when it is first shown. */
    this.madeDebugger = null;
    /** @type {Conversation | null} */
    this.madeConversation = null;
    /** @type {Conversation | null} The conversation, while it is the view that is shown. */
    this.conversation = null;
    /** @type {Search | null} */
    this.search = null;
    this.pendingSearch = 0;
    this.notice = el("p", "notice on-warn");
    this.notice.hidden = true;
    this.searchBox = el("input", "");
    Object.assign(this.searchBox, { type: "search", placeholder: "Search  /", ariaLabel: "Search", spellcheck: false });
    this.tally = el("span", "aside results");
    this.tally.role = "status";
    this.viewButtons = [
      button("Conversation", "Key: c", () => this.switchView(true)),
      button("Debugger", "Key: d", () => this.switchView(false)),
    ];
    /** @type {Key[]} */
    this.keys = keysOf(this);
    this.help = helpDialog(this.keys);
  }

  open() {
    const { runs, aligned } = this;
    const brand = link("", "brand", !isFromList ? "Rollbook" : report ? "← Report" : "← Sessions");
    if (isFromList) brand.href = "?";
    const heading = aligned
      ? link("", "run", el("b", "title", prose(aligned.comparison.headline)))
      : runHeading(runs[0]);
    const keys = button("Keys", "Key: ?", () => this.help.showModal());
    const views = el("nav", "views", this.viewButtons);
    const bar = el("header", "top", brand, views, heading, this.tally, this.searchBox, themeButton(), keys);
    document.body.classList.toggle("two", aligned !== null);
    document.body.append(bar, this.notice, this.help);
    document.title = `${runs.map((run) => run.data.id.slice(0, 8)).join(" and ")} · Rollbook`;
    this.followAddress();
    this.searchBox.addEventListener("input", () => {
      clearTimeout(this.pendingSearch);
      this.pendingSearch = setTimeout(() => this.find(), SEARCH_PAUSE_MS);
    });
    addEventListener("keydown", (event) => this.handleKey(event));
    addEventListener("hashchange", () => this.followAddress());
  }

  /** Shows the debugger. */
  showDebugger() {
    const isNew = this.madeDebugger === null;
    const view = (this.madeDebugger ??= new Debugger(this.runs, this.aligned, this.tabs));
    if (isNew) document.body.append(view.element);
    this.setConversation(null);
    if (view.browser.search !== this.search) view.browser.find(this.search);
    return view;
  }

  /** @param {Run} run */
  showConversation(run) {
    if (this.madeConversation?.run !== run) {
      this.madeConversation?.element.remove();
      this.madeConversation = new Conversation(run);
      document.body.append(this.madeConversation.element);
    }
    const view = this.madeConversation;
    this.setConversation(view);
    if (view.search !== this.search) view.find(this.search);
    this.showTally();
    return view;
  }

  /** @param {Conversation | null} conversation */
  setConversation(conversation) {
    this.conversation = conversation;
    if (this.madeConversation) this.madeConversation.element.hidden = !conversation;
    if (this.madeDebugger) this.madeDebugger.element.hidden = !!conversation;
    this.viewButtons.forEach((it, at) => (it.ariaCurrent = String(at === (conversation ? 0 : 1))));
    this.notice.hidden = true;
    this.showTally();
  }

  showTally() {
    const results = this.conversation?.results;
    fill(this.tally, results && count(results.length, "result"));
  }

  /** Goes to the other view, at the same event. @param {boolean} toConversation */
  switchView(toConversation) {
    if (toConversation === (this.conversation !== null)) return;
    this.conversation?.followScroll();
    const run = this.conversation?.run ?? this.madeDebugger?.browser.run ?? this.runs[0];
    const seq = (this.conversation ? this.conversation.current?.seq : this.madeDebugger?.browser.seq) ?? 0;
    remember(toConversation ? run.conversationAddress(run.eventNear(seq)) : run.address(seq), "jump");
    this.followAddress();
  }

  /** Shows what the address names, or the page's starting point if the address is empty. */
  followAddress() {
    const { runs, aligned } = this;
    const address = currentAddress() || (data.start ?? (aligned ? "" : "conversation"));
    if (address === "") return this.showFirstDifference();
    const [run, rest] = runs[1] && address.startsWith("b/") ? [runs[1], address.slice(2)] : [runs[0], address];
    const inConversation = /^conversation(?:\/(.*))?$/s.exec(rest);
    const query = inConversation ? (inConversation[1] ?? "overview") : rest;
    const seq = run.locate(query);
    if (inConversation) {
      const view = this.showConversation(run);
      view.show(view.passageAt(run.eventNear(seq ?? 0)));
    } else {
      this.showDebugger().browser.select(run, seq ?? 0);
    }
    if (seq === undefined) fill(this.notice, `This session has no event “${query}”.`).hidden = false;
  }

  showFirstDifference() {
    const { browser } = this.showDebugger();
    const first = this.aligned?.first;
    if (!this.aligned || !first) return browser.select(this.runs[0], 0);
    const { run, seq } = this.aligned.sideOf(first, this.runs[0]);
    const at = browser.rows.findIndex((row) => row.pair === first);
    browser.select(run, seq, at < 0 ? undefined : at);
  }

  /** Searches for what is in the box. */
  find() {
    clearTimeout(this.pendingSearch);
    const query = this.searchBox.value;
    if (query === (this.search?.query ?? "")) return;
    this.search = query === "" ? null : new Search(query);
    setHighlight(this.search?.pattern ?? null);
    if (this.conversation) this.showConversation(this.conversation.run);
    else this.showDebugger();
  }

  endSearch() {
    this.searchBox.value = "";
    this.find();
  }

  /** Goes to the next result, failure or difference. @param {1 | -1} direction */
  jump(direction) {
    (this.conversation ?? this.showDebugger().browser).jump(direction);
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    // AltGr, which some keyboards need for brackets, sets both Ctrl and Alt.
    if (event.metaKey || event.ctrlKey !== event.altKey || this.help.open) return;
    const browser = this.conversation ? undefined : this.madeDebugger?.browser;
    if (event.target === this.searchBox) {
      if (event.key !== "Enter" && event.key !== "Escape") return;
      (browser?.list.element ?? this.conversation?.element)?.focus();
      if (event.key === "Escape") return this.endSearch();
      this.find();
      return this.jump(event.shiftKey ? -1 : 1);
    }
    // In the conversation, and with the focus in the inspector, the keys that scroll belong to the browser.
    const scrolls = event.key.length > 1 && event.key !== "Escape";
    if (scrolls && (browser?.inspector.contains(document.activeElement) ?? true)) return;
    const action = this.keys.find(([keys]) => keys.includes(event.key))?.[2];
    if (!action) return;
    event.preventDefault();
    action(event.key);
  }
}

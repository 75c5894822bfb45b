// The conversation: what was said and done, to be read from top to bottom. Only the parts near the view are drawn.

import { remember } from "./address.js";
import { findingBlock, note } from "./blocks.js";
import { el, fill, paged, unfold } from "./dom.js";
import { count } from "./format.js";
import { figures, outcomeBlock } from "./overview.js";
import { isFailure, passageBlock, passageHas, threadLine } from "./passages.js";
import { grouped } from "./run.js";

/** @import { Passage, Search } from "./data.js" */
/** @import { Run } from "./run.js" */

/** How many passages are drawn at a time, and the height that is kept for each until then. */
const BATCH = { passages: 30, pixelsEach: 40 };
/** How far from the view a batch is drawn. */
const LOOKAHEAD = "1200px";

export class Conversation {
  /** @param {Run} run */
  constructor(run) {
    this.run = run;
    const { conversation, findings } = run.data;
    this.passagesOf = grouped(conversation, (passage) => passage.thread);
    /** The passage that holds each sub-agent. */
    this.holders = new Map(conversation.filter((it) => it.kind === "thread").map((it) => [it.seq, it]));
    this.roots = run.threads.filter((it) => it.kind === "thread" && !this.holders.has(it.seq)).map((it) => it.seq);
    this.inOrder = this.readingOrder();
    this.bySeq = this.passagesBySeq();
    this.findingsOf = grouped(findings, (finding) => this.passageAt(finding.event ?? 0));
    /** @type {Search | null} */
    this.search = null;
    /** @type {Passage[] | null} The passages that have what is searched for. */
    this.results = null;
    /** @type {Passage | undefined} */
    this.current = undefined;
    /** @type {Map<Passage, () => HTMLElement>} What gives each passage's element, and draws it if need be. */
    this.drawers = new Map();
    /** @type {WeakMap<Element, () => void>} */
    this.batches = new WeakMap();
    /** @type {WeakMap<Element, Passage>} */
    this.drawn = new WeakMap();
    this.element = el("article", "conversation");
    this.element.tabIndex = 0;
    this.element.ariaLabel = "Conversation";
    this.element.addEventListener("click", (event) => this.keepPlace(event));
    this.observer = new IntersectionObserver(
      (seen) => seen.filter((it) => it.isIntersecting).forEach((it) => this.batches.get(it.target)?.()),
      { root: this.element, rootMargin: LOOKAHEAD },
    );
    this.draw();
  }

  /** Every passage, with each sub-agent's after the one that holds it. */
  readingOrder() {
    const passages = [];
    const stack = this.roots.flatMap((thread) => this.passagesOf.get(thread) ?? []).reverse();
    for (let next; (next = stack.pop());) {
      passages.push(next);
      if (next.kind === "thread") for (const it of (this.passagesOf.get(next.seq) ?? []).toReversed()) stack.push(it);
    }
    return passages;
  }

  /** The first passage of each event, and of each turn and request. */
  passagesBySeq() {
    const lastFirst = this.inOrder.toReversed();
    const objects = lastFirst.map((it) => /** @type {const} */ ([this.run.events.get(it.seq)?.object ?? 0, it]));
    return new Map([...objects, ...lastFirst.map((it) => /** @type {const} */ ([it.seq, it]))]);
  }

  /** The passage that shows an event, or else the one before it in its thread. @param {number} seq */
  passageAt(seq) {
    const { run, bySeq } = this;
    const object = run.nodes.get(run.events.get(seq)?.object ?? 0);
    if (!object || seq === 0) return undefined;
    // A session, a thread or a turn has many passages, and its first stands only for its start.
    const isWide = ["session", "thread", "turn"].includes(object.kind);
    const exact = bySeq.get(seq) ?? (isWide ? undefined : bySeq.get(object.seq));
    if (exact) return exact;
    const passages = this.passagesOf.get(run.threadOf(seq)) ?? [];
    let [low, high] = [0, passages.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (passages[middle].seq <= seq) low = middle + 1;
      else high = middle;
    }
    return bySeq.get(passages[low - 1]?.seq ?? -1);
  }

  draw() {
    const { run, roots } = this;
    this.observer.disconnect();
    this.drawers.clear();
    const unplaced = paged(this.findingsOf.get(undefined) ?? [], (finding) => findingBlock(run, finding), 3);
    const { findings } = run.data;
    const hint =
      findings.length > 0 && note(`${count(findings.length, "finding")}, each in its place. Press n for the next.`);
    const threads = roots.flatMap((thread) => [
      roots.length > 1 && el("h2", "entry", threadLine(run, thread)),
      this.threadBlock(thread),
    ]);
    const empty = this.inOrder.length === 0 && el("p", "empty", "Nothing has been said yet.");
    fill(
      this.element,
      el("div", "column", el("header", "", outcomeBlock(run), figures(run), hint, unplaced), threads, empty),
    );
  }

  /** @param {number} thread */
  threadBlock(thread) {
    const passages = this.passagesOf.get(thread) ?? [];
    const block = el("div", "passages");
    for (let at = 0; at < passages.length; at += BATCH.passages)
      block.append(this.batch(passages.slice(at, at + BATCH.passages), at === 0));
    return block;
  }

  /** An element that draws these passages when it comes near the view. @param {Passage[]} passages @param {boolean} now */
  batch(passages, now) {
    const element = el("div", "batch");
    const draw = () => {
      if (element.children.length > 0) return element;
      this.observer.unobserve(element);
      element.style.height = "";
      /** @param {Passage} it */
      const block = (it) => passageBlock(this.run, it, this.findingsOf.get(it) ?? [], () => this.threadBlock(it.seq));
      const blocks = passages.map(block);
      blocks.forEach((it, at) => this.drawn.set(it, passages[at]));
      return fill(element, blocks);
    };
    passages.forEach((passage, at) =>
      this.drawers.set(passage, () => /** @type {HTMLElement} */ (draw().children[at])),
    );
    if (now) return draw();
    element.style.height = `${passages.length * BATCH.pixelsEach}px`;
    this.batches.set(element, draw);
    this.observer.observe(element);
    return element;
  }

  /** The element of a passage, with every sub-agent above it opened. @param {Passage} passage */
  elementOf(passage) {
    const holders = [];
    for (let above = this.holders.get(passage.thread); above; above = this.holders.get(above.thread))
      holders.push(above);
    for (const holder of holders.reverse()) unfold(this.drawers.get(holder)?.().querySelector("details"));
    return this.drawers.get(passage)?.();
  }

  /** Brings a passage into view, or else the top. @param {Passage | undefined} passage */
  show(passage) {
    this.current = passage;
    this.element.querySelector(".passage.current")?.classList.remove("current");
    const element = passage && this.elementOf(passage);
    (element ?? this.element).focus({ preventScroll: true });
    if (!element) return this.element.scrollTo(0, 0);
    element.classList.add("current");
    element.scrollIntoView({ block: "start" });
    element.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  /** Before a link leads into the debugger, makes Back return to the link's passage. @param {MouseEvent} event */
  keepPlace({ target }) {
    const element = target instanceof Element && target.closest('a[href^="#"]')?.closest(".passage");
    const passage = element && this.drawn.get(element);
    if (passage) remember(this.run.conversationAddress(passage.seq), "jump");
  }

  /** Makes the first passage in view the current one, if the reader has scrolled away from that. */
  followScroll() {
    const view = this.element.getBoundingClientRect();
    /** @param {Element} element */
    const isInView = (element) => {
      const { top, bottom } = element.getBoundingClientRect();
      return bottom > view.top && top < view.bottom;
    };
    const current = this.element.querySelector(".passage.current");
    if (current ? isInView(current) : this.element.scrollTop === 0) return;
    const first = [...this.element.querySelectorAll(".passage:not(.is-thread)")].find(isInView);
    if (first) this.current = this.drawn.get(first);
  }

  /** @param {Search | null} search */
  find(search) {
    this.followScroll();
    this.search = search;
    this.results = search && this.inOrder.filter((passage) => passageHas(this.run, passage, search));
    const { activeElement } = document;
    this.draw();
    this.show(this.current);
    if (activeElement instanceof HTMLInputElement) activeElement.focus();
  }

  /**
   * Goes to the next passage that is `wanted`. It wraps around at the ends.
   * @param {1 | -1} direction @param {(passage: Passage) => boolean} wanted @param {"step" | "jump"} move
   */
  goToNext(direction, wanted, move) {
    const { length } = this.inOrder;
    const from = this.current ? this.inOrder.indexOf(this.current) : direction < 0 ? 0 : -1;
    for (let distance = 1; distance <= length; distance++) {
      const passage = this.inOrder[(from + direction * distance + length) % length];
      if (!wanted(passage)) continue;
      this.show(passage);
      return remember(this.run.conversationAddress(passage.seq), move);
    }
  }

  /** Goes to the next search result, or with no search to the next finding or failure. @param {1 | -1} direction */
  jump(direction) {
    const results = this.results && new Set(this.results);
    /** @param {Passage} it */
    const wanted = (it) => results?.has(it) ?? (this.findingsOf.has(it) || isFailure(this.run, it));
    this.goToNext(direction, wanted, "jump");
  }

  /** Goes to the next prompt. @param {1 | -1} direction */
  step(direction) {
    this.followScroll();
    this.goToNext(direction, (passage) => passage.kind === "prompt", "step");
  }
}

// How each passage of the conversation is drawn.

import {
  changeBlock,
  changeCounts,
  changeHasMatch,
  findingBlock,
  imageBlock,
  itemBlock,
  note,
  partBlock,
  stepLine,
  textBlock,
} from "./blocks.js";
import { textOf } from "./data.js";
import { el, foldable, hasMatch, link, marked, paged } from "./dom.js";
import { count, dateOf, toneOf } from "./format.js";
import { markdownBlock } from "./markdown.js";

/** @import { Finding, Passage, Search } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Run } from "./run.js" */

/** How many lines of an edit are shown before a click. */
const DIFF_LINES = 24;

/** @param {Run} run @param {Passage} passage */
const itemsIn = (run, passage) => passage.items.map((id) => run.data.items[id]);

/** Whether what a passage shows has what is searched for. @param {Run} run @param {Passage} passage @param {Search} search */
export function passageHas(run, passage, search) {
  if (passage.items.length > 0) return itemsIn(run, passage).some((item) => search.finds(item.text));
  const node = run.nodes.get(passage.seq);
  const changes = run.changesOf.get(passage.seq) ?? [];
  const parts = passage.kind === "thread" ? [] : (node ?? endedBy(run, passage))?.parts.map(([, text]) => text);
  const title = node?.title ?? run.events.get(passage.seq)?.summary ?? "";
  return [title, ...(parts ?? []), ...changes.flatMap((change) => [change.path, change.diff])].some(search.finds);
}

/** Whether a passage tells of something that went wrong. @param {Run} run @param {Passage} passage */
export const isFailure = (run, passage) =>
  passage.kind === "ending" || toneOf(run.nodes.get(passage.seq)?.status ?? null) === "bad";

/**
 * @param {Run} run @param {Passage} passage @param {Finding[]} findings
 * @param {() => HTMLElement} nested The passages of the sub-agent, if that is what this one is.
 */
export function passageBlock(run, passage, findings, nested) {
  const event = run.events.get(passage.seq);
  const place = link(run.address(passage.seq), "place", run.placeOf(passage.seq));
  place.title = `Open in the debugger${event?.time ? ` · ${dateOf(event.time)}` : ""}`;
  const changes = run.changesOf.get(passage.seq) ?? [];
  const content = el(
    "div",
    "content",
    contentOf(run, passage, nested),
    changes.length > 0 && paged(changes, (it) => changeBlock(it, DIFF_LINES), 5, changeHasMatch),
    findings.length > 0 && paged(findings, (finding) => findingBlock(run, finding), 3),
  );
  const isInCell = passage.kind === "call" && run.nodes.get(run.parentOf(passage.seq))?.kind === "code_cell";
  const block = el("div", `passage is-${passage.kind}${isInCell ? " in-cell" : ""}`, content, place);
  block.tabIndex = -1;
  return block;
}

/** @param {Run} run @param {Passage} passage @param {() => HTMLElement} nested @returns {Child[]} */
function contentOf(run, passage, nested) {
  const items = itemsIn(run, passage);
  const isFound = items.some((item) => hasMatch(textOf(item.text)));
  const said = () => [markdownBlock(items[0].text, passage.markdown), ...items[0].images.map(imageBlock)];
  switch (passage.kind) {
    case "prompt":
    case "message": {
      const isFromAgent = passage.kind === "message" || run.parentOf(passage.thread) > 0;
      return [el("div", "bubble", el("b", "speaker", isFromAgent ? "From another agent" : "User"), said())];
    }
    case "answer":
      return said();
    case "reasoning":
      return [foldable("", [el("b", "", "Reasoning"), el("span", "title", marked(items[0].summary))], said, isFound)];
    case "context": {
      const kinds = [...new Set(items.map((item) => item.origin ?? item.label))].join(", ");
      const summary = [el("b", "", `${count(items.length, "item")} added to the context`), el("span", "title", kinds)];
      const isHit = (/** @type {{text: number}} */ item) => hasMatch(textOf(item.text));
      return [foldable("", summary, () => [paged(items, (item) => itemBlock(run, item), 40, isHit)], isFound)];
    }
    case "thread":
      return [foldable("sub-agent", threadLine(run, passage.seq), () => [nested()])];
    case "ending":
      return [endingBlock(run, passage)];
    default:
      return [stepBlock(run, passage.seq)];
  }
}

/** @param {Run} run @param {number} seq */
export function threadLine(run, seq) {
  const [dot, title] = stepLine(run, seq);
  const turns = (run.children.get(seq) ?? []).filter((child) => run.nodes.get(child)?.kind === "turn");
  const last = run.nodes.get(turns.at(-1) ?? -1);
  return [dot, title, last && el("span", `ending ${toneOf(last.status)}`, last.status)];
}

/** The turn or request whose end a passage is. @param {Run} run @param {Passage} passage */
const endedBy = (run, passage) =>
  passage.kind === "ending" ? run.nodes.get(run.events.get(passage.seq)?.object ?? -1) : undefined;

/** @param {Run} run @param {Passage} passage */
function endingBlock(run, passage) {
  const node = endedBy(run, passage);
  const error = node?.parts.find(([heading]) => heading === "Error");
  const heading = el("b", toneOf(node?.status ?? null), `${node?.title.split(": ")[0] ?? ""} ${node?.status ?? ""}`);
  return el("div", `outcome on-${toneOf(node?.status ?? null)}`, heading, error && textBlock(textOf(error[1])));
}

/** A call, a compaction or another step, folded to a line. @param {Run} run @param {number} seq */
function stepBlock(run, seq) {
  const node = run.nodes.get(seq);
  if (!node) return el("div", "entry", stepLine(run, seq));
  const [dot, title, ending] = stepLine(run, seq);
  const changes = run.changesOf.get(seq) ?? [];
  const counts = changes.length > 0 && el("span", "counts", changeCounts(changes));
  const checks = (run.children.get(seq) ?? []).filter((it) =>
    ["approval", "hook"].includes(run.nodes.get(it)?.kind ?? ""),
  );
  const body = () => [
    ...checks.map((check) => link(run.address(check), "entry", stepLine(run, check))),
    ...node.parts.flatMap((part) => [note(part[0]), partBlock(node, part)]),
    ...node.images.map(imageBlock),
    node.parts.length === 0 && note("Nothing more is recorded of it."),
  ];
  const isFound = node.parts.some(([, text]) => hasMatch(textOf(text)));
  return foldable("step", [dot, title, counts, ending], body, isFound);
}

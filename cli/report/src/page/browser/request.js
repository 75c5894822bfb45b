// For one request: what changed since the one before, and all that the model saw.

import { aside, itemBlock, note, section, shareBar, textBlock } from "./blocks.js";
import { textOf } from "./data.js";
import { diffOfTexts, edits } from "./diff.js";
import { el, foldable, link, paged } from "./dom.js";
import { compact, count, indented } from "./format.js";

/** @import { Item, Sent, TextId } from "./data.js" */
/** @import { Run } from "./run.js" */

/** @param {TextId | null} id */
const readable = (id) => (id === null ? "" : indented(textOf(id)));

/** The parts of a request that are not its conversation. @param {Sent} request @returns {[string, TextId | null][]} */
const fixedParts = (request) => [
  ["system prompt", request.instructions],
  ["tools", request.tools],
  ["rest of the body", request.envelope],
];

/** @param {Run} run @param {Sent} request */
export function changedSince(run, request) {
  const previous = run.previous(request);
  if (!previous) return section("What changed", note("This is the first request of its conversation."));
  const before = run.itemsSent(previous);
  const steps = edits(before, run.itemsSent(request)).filter(([sign]) => sign !== " ");
  const [added, removed] = ["+", "-"].map((wanted) => steps.filter(([sign]) => sign === wanted).map(([, id]) => id));
  const earlier = fixedParts(previous);
  const parts = fixedParts(request).flatMap(([name, text], at) => {
    if (text === earlier[at][1]) return [];
    const summary = [el("span", "tag", name), el("span", "title warn", "changed")];
    return [foldable("item", summary, () => [diffOfTexts(readable(earlier[at][1]), readable(text))], at < 2)];
  });
  const sentences = [
    request.model !== previous.model && `The model is now ${request.model}, not ${previous.model}.`,
    steps.length === 0 && "The conversation is the same.",
    steps.length > 0 && request.kept === before.length && `${count(added.length, "item")} added at the end.`,
    request.kept < before.length && `${count(removed.length, "item")} removed and ${added.length} added.`,
    request.kept < before.length && `A cache can serve only the first ${count(request.kept, "item")}.`,
  ];
  return section(
    ["What changed since ", link(run.address(previous.seq), "", `request ${previous.number}`)],
    note(sentences.filter(Boolean).join(" ")),
    parts,
    paged(removed, (id) => itemBlock(run, run.data.items[id], false, "removed"), 6),
    paged(added, (id) => itemBlock(run, run.data.items[id], false, "added"), 12),
  );
}

/** Which share of the context an item counts for. @param {Item} item */
function shareOf({ origin, label }) {
  if (origin === "summary") return "summaries";
  if (origin !== null || label === "developer") return "instructions";
  return { user: "user", call: "calls", result: "results" }[label] ?? "model";
}

/** @param {Run} run @param {Sent} request */
export function whatWasSeen(run, request) {
  const items = run.itemsSent(request).map((id) => run.data.items[id]);
  /** @param {string} [share] */
  const tokens = (share) => items.reduce((sum, item) => sum + (!share || shareOf(item) === share ? item.tokens : 0), 0);
  // Some requests carry the system prompt as an item, and then it counts once.
  const prompt = items.find((item) => item.text === request.instructions);
  const apart = request.estimate - tokens() - (prompt?.tokens ?? 0);
  const bar = shareBar(
    [
      ["system prompt and tools", apart, "thread"],
      ["instructions and notices", tokens("instructions"), "approval"],
      ["summaries", tokens("summaries"), "compaction"],
      ["user", tokens("user"), "turn"],
      ["model", tokens("model"), "inference"],
      ["calls", tokens("calls"), "code_cell"],
      ["results", tokens("results"), "call"],
    ],
    (value) => `~${compact(value)}`,
  );
  const parts = fixedParts(request).map(([name, text]) => {
    if ((text === null && request.exact) || (prompt && text === prompt.text)) return null;
    if (text === null) return el("div", "entry", el("span", "tag", name), el("span", "title plain", "not recorded"));
    const start = textOf(text).slice(0, 200).replace(/\s+/g, " ");
    const summary = [el("span", "tag", name), el("span", "title", start)];
    return foldable("item", summary, () => [textBlock(readable(text))]);
  });
  const how = request.exact ? "as sent" : "rebuilt, since its bytes are not recorded";
  const itemList = paged(items, (item) => itemBlock(run, item));
  return section(["What the model saw", aside(`${count(items.length, "item")}, ${how}`)], bar, parts, itemList);
}

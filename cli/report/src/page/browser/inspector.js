// What a click on an event or object shows: its owners, its content and its raw records.

import {
  changeBlock,
  changeHasMatch,
  countedSection,
  dot,
  factList,
  findingBlock,
  imageBlock,
  itemBlock,
  note,
  partBlock,
  section,
  stepLink,
  textBlock,
} from "./blocks.js";
import { textOf } from "./data.js";
import { el, foldable, hasMatch, link, marked, paged, prose } from "./dom.js";
import { dateOf, duration, indented, toneOf } from "./format.js";
import { overviewOf } from "./overview.js";
import { changedSince, whatWasSeen } from "./request.js";

/** @import { Changed, LogEvent, GraphNode, SourceLine } from "./data.js" */
/** @import { Child } from "./dom.js" */
/** @import { Run } from "./run.js" */

/** @type {Record<string, string>} */
const ITEM_HEADINGS = {
  inference: "Response",
  call: "What the model was told",
  code_cell: "What the model was told",
  compaction: "New context",
};

/** @param {Run} run @param {number} seq @returns {Child[]} */
export function inspect(run, seq) {
  const node = run.nodes.get(seq);
  const event = run.events.get(seq);
  const line = run.lineAt(seq);
  if (line) return aboutLine(run, seq, line);
  if (!event) return overviewOf(run);
  const isStep = run.stepOf(seq) === seq;
  const findings = isStep
    ? (run.findingsOf.get(seq) ?? [])
    : run.data.findings.filter((it) => run.targetOf(it) === seq);
  const name = node ? node.title.split(": ")[0] : (event.step ?? event.kind);
  const status = node?.ending && el("span", `ending ${toneOf(node.status)}`, node.ending);
  return [
    el("header", "heading", dot(node?.kind ?? "step"), el("h2", "", name), status, permalink(run, event)),
    ownerChain(run, seq),
    paged(findings, (finding) => findingBlock(run, finding), 5),
    ...(node ? aboutNode(run, node, event) : aboutEvent(run, event)),
  ];
}

/** @param {Run} run @param {LogEvent} event */
function permalink(run, { seq, line, id }) {
  const names = [`event ${seq}`, line && `line ${line}`, id?.slice(0, 12)];
  const anchor = link(run.address(seq), "place", names.filter(Boolean).join(" · "));
  anchor.title = "The link to this event";
  return anchor;
}

/** @param {Run} run @param {number} seq */
function ownerChain(run, seq) {
  const owners = run.ownersOf(seq);
  const links = owners.map((owner) => {
    const name = owner.seq === 0 ? "session" : owner.title.split(": ")[0];
    const anchor = link(run.address(owner.seq), "", dot(owner.kind), name);
    anchor.title = owner.title;
    return anchor;
  });
  const chain = el("nav", "owners", owners[0]?.seq !== 0 && el("span", "warn", "owner not in the session"), links);
  chain.ariaLabel = "Owners";
  return chain;
}

/** @param {Run} run @param {GraphNode} node @param {LogEvent} event @returns {Child[]} */
function aboutNode(run, node, event) {
  const request = run.requests.get(node.seq);
  const changes = run.changesOf.get(node.seq) ?? [];
  const items = run.itemsOf(node).map((id) => run.data.items[id]);
  const owned = run.children.get(node.seq) ?? [];
  const events = run.eventsOf.get(node.seq) ?? [];
  /** Whether a search has found nothing of it but this raw record. @param {LogEvent} it */
  const isOnlyFoundIn = (it) =>
    [it.raw, it.source].some((text) => text !== null && hasMatch(textOf(text))) &&
    !node.parts.some(([, text]) => hasMatch(textOf(text)));
  const seenBy = run.requests.get(node.seen_by ?? 0);
  /** @type {[string, Child][]} */
  const facts = [...node.facts];
  if (event.time !== null) {
    const took =
      node.started !== null && node.ended !== null && `, for ${duration(Math.max(0, node.ended - node.started))}`;
    facts.push(["Time", dateOf(node.started ?? event.time) + (took || "")]);
  }
  if (seenBy) facts.push(["Result first sent in", link(run.address(seenBy.seq), "", `request ${seenBy.number}`)]);
  const parts = node.parts.map((part) => section(part[0], partBlock(node, part)));
  const itemList = paged(
    items,
    (item) => itemBlock(run, item, item.label === "assistant"),
    40,
    (item) => hasMatch(textOf(item.text)),
  );
  return [
    factList(facts),
    changes.length > 0 && section("File changes", changeList(changes)),
    ...parts,
    node.images.length > 0 && section("Images", node.images.map(imageBlock)),
    items.length > 0 && section(ITEM_HEADINGS[node.kind] ?? "Added to the context", itemList),
    countedSection("Owns", owned, (seq) => stepLink(run, seq), 8),
    request && changedSince(run, request),
    request && whatWasSeen(run, request),
    countedSection("Raw records", events, (it) => recordBlock(run, it, it === event && isOnlyFoundIn(it)), 12),
  ];
}

/** @param {Run} run @param {LogEvent} event @returns {Child[]} */
function aboutEvent(run, event) {
  const items = event.items.map((id) => run.data.items[id]);
  const about = run.nodes.get(event.object);
  /** @type {[string, Child][]} */
  const facts = [];
  if (event.id !== null) facts.push(["Event id", el("code", "", event.id)]);
  if (event.time !== null) facts.push(["Time", dateOf(event.time)]);
  const changes = run.changesOf.get(event.seq) ?? [];
  const suspects = [...new Set(changes.flatMap((change) => change.suspects))].map((call) => stepLink(run, call));
  const itemList = paged(items, (item) => itemBlock(run, item, items.length < 4));
  const error = about?.to === event.seq && about.parts.find(([heading]) => heading === "Error");
  return [
    items.length === 0 &&
      el("p", "lead", error ? marked(textOf(error[1])) : (event.kind === "warned" ? prose : marked)(event.summary)),
    factList(facts),
    about && about.seq !== 0 && section("Belongs to", stepLink(run, about.seq)),
    changes.length > 0 && section("Changes that no single call is known to have made", changeList(changes)),
    suspects.length > 0 && section("Running at the time", suspects),
    items.length > 0 && section("Items", itemList),
    ...rawRecord(event).map(([heading, block]) => section(heading, block)),
  ];
}

/** @param {Changed[]} changes */
const changeList = (changes) => paged(changes, (change) => changeBlock(change), 20, changeHasMatch);

/** @param {Run} run @param {number} seq @param {SourceLine} line @returns {Child[]} */
function aboutLine(run, seq, { name, text, event }) {
  const follows = event !== null && [" It follows ", link(run.address(event), "", run.placeOf(event)), "."];
  return [
    el("header", "heading", dot("step"), el("h2", "", `line ${name}`), link(run.address(seq), "place", `line ${name}`)),
    el("p", "lead plain", "No event comes from this line.", follows),
    paged(run.findingsOf.get(seq) ?? [], (finding) => findingBlock(run, finding), 5),
    section("Raw record", textBlock(indented(textOf(text)))),
  ];
}

/** @param {LogEvent} event @returns {[string, HTMLElement][]} */
function rawRecord({ raw, source, line }) {
  const record = textBlock(indented(textOf(raw)));
  if (source === null) return [["Raw record", record]];
  return [
    [`Raw record, line ${line}`, textBlock(indented(textOf(source)))],
    ["Read as", record],
  ];
}

/** @param {Run} run @param {LogEvent} event */
function recordBlock(run, event, open = false) {
  const summary = [
    el("code", "", event.kind),
    el("span", "title plain", marked(event.summary)),
    link(run.address(event.seq), "place", run.placeOf(event.seq)),
  ];
  const body = () => rawRecord(event).flatMap(([heading, block]) => [note(heading), block]);
  return foldable("item record", summary, body, open);
}

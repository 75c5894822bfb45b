// The overview: how the session ended, and what is wrong with it.

import {
  aside,
  changeCounts,
  countedSection,
  findingBlock,
  note,
  section,
  shareBar,
  stepLink,
  textBlock,
} from "./blocks.js";
import { data, textOf } from "./data.js";
import { el, foldable, link, paged, prose } from "./dom.js";
import { compact, count, duration, number, toneOf } from "./format.js";
import { grouped } from "./run.js";

/** @import { Changed, LogEvent } from "./data.js" */
/** @import { Run } from "./run.js" */

/** @param {Run} run */
export function overviewOf(run) {
  const { stats, not_recorded, files, objects, events, changes } = run.data;
  const failed = objects.filter((node) => node.kind !== "turn" && toneOf(node.status) === "bad");
  const warnings = events.filter((event) => event.kind === "warned");
  const changedFiles = [...grouped(changes, (change) => change.path)];
  const notes = [
    not_recorded,
    data.cut > 0 && `To keep this page small, the middle of ${count(data.cut, "long text")} is left out.`,
    ...files.map((name, at) => (at === 0 ? `Read from ${name}.` : `${at + 1}:N is line N of ${name}.`)),
    `Session ${run.data.id}. Page written by Rollbook ${data.version}.`,
  ].map((text) => text && note(prose(text)));
  return [
    outcomeBlock(run),
    figures(run),
    findingsBlock(run),
    countedSection("Warnings", warnings, (event) => warningLink(run, event), 4),
    countedSection("Steps that failed", failed, (node) => stepLink(run, node.seq), 6),
    countedSection("Files changed", changedFiles, ([path, changes]) => fileLink(run, path, changes), 6),
    stats.time.total_ms > 0 && timeBlock(run),
    el("footer", "", notes),
  ];
}

/** @param {Run} run */
export function outcomeBlock(run) {
  const [[headline, event], ...others] = run.data.verdicts;
  const turn = run.nodes.get(run.events.get(event ?? 0)?.object ?? -1);
  const error = turn?.parts.find(([heading]) => heading === "Error");
  return el(
    "div",
    `outcome on-${toneOf(run.data.outcome)}`,
    el("h2", "", event === null ? prose(headline) : link(run.address(event), "", prose(headline))),
    error && textBlock(textOf(error[1])),
    others.map(([text, at]) => el("p", "", link(run.address(at ?? 0), "", prose(text)))),
  );
}

/** @param {Run} run */
export function figures(run) {
  const { stats, requests, objects, events } = run.data;
  const { input, cached_input, output } = stats.tokens;
  const shown = [
    [number(Object.values(stats.turns).reduce((sum, turns) => sum + turns, 0)), "turns"],
    [number(requests.length), "requests"],
    [number(objects.filter((node) => node.call_id !== null).length), "calls"],
    [number(events.length), "events"],
    run.hasUsage && [compact(input), "tokens in"],
    input > 0 && [`${Math.round((100 * cached_input) / input)}%`, "cached"],
    run.hasUsage && [compact(output), "tokens out"],
    run.data.cost !== null && [run.data.cost, "cost"],
  ];
  /** @param {string[]} figure */
  const block = ([value, noun]) => el("div", "", el("b", "", value), value === "1" ? noun.replace(/s$/, "") : noun);
  const blocks = shown.map((figure) => figure && block(figure));
  const notes = [run.data.lower_bounds, run.data.unpriced].map((text) => text && note(prose(text)));
  return el("div", "", el("div", "figures", blocks), notes);
}

/** @param {Run} run */
function findingsBlock(run) {
  const { findings, rules } = run.data;
  const errorsFirst = findings.toSorted((a, b) => Number(b.severity === "error") - Number(a.severity === "error"));
  const byRule = [...grouped(errorsFirst, (finding) => `${finding.rule} ${finding.severity}`).values()];
  const standings = [...grouped(Object.keys(rules), (rule) => rules[rule].replace("-", " "))];
  const tally = standings.map(([standing, names]) => `${names.length} ${standing}`).join(", ");
  return section(
    ["Findings", aside(findings.length > 0 ? number(findings.length) : "none")],
    byRule.map((group) => paged(group, (it, at) => findingBlock(run, at === 0 ? it : { ...it, advice: "" }), 3)),
    foldable("", [`Built-in rules: ${tally}`], () =>
      standings.map(([standing, names]) => note(el("b", "", `${standing}: `), names.join(", "))),
    ),
  );
}

/** @param {Run} run @param {LogEvent} warning */
function warningLink(run, { seq, id, summary }) {
  const heading = el("header", "", id && el("code", "", id.slice(0, 12)), el("span", "place", run.placeOf(seq)));
  return link(run.address(seq), "finding on-warn", heading, el("p", "", prose(summary)));
}

/**
 * A file with the sum of its changes. It links to the last change.
 * @param {Run} run @param {string} path @param {Changed[]} changes
 */
function fileLink(run, path, changes) {
  const last = changes[changes.length - 1];
  const counts = el("span", "counts", changeCounts(changes));
  const total = aside(count(changes.length, "change"));
  return link(run.address(last.step), "entry", el("code", "title", path), counts, total);
}

/** @param {Run} run */
function timeBlock(run) {
  const time = run.data.stats.time;
  const bar = shareBar(
    [
      ["model", time.model_ms, "inference"],
      ["tools", time.tools_ms, "call"],
      ["retries", time.retries_ms, "compaction"],
      ["waiting for a person", time.person_ms, "approval"],
      ["other", time.other_ms, "thread"],
    ],
    duration,
  );
  const longest = time.longest.map(({ ms, event, label, activity }) => {
    const title = el("span", "title", activity === "person" ? `waiting for ${label}` : label);
    return link(run.address(event), "entry", el("span", "tag", duration(ms)), title);
  });
  return section(["Time", aside(duration(time.total_ms))], bar, longest);
}

/** How a run ended and what it is, on one line. @param {Run} run */
export function runHeading(run) {
  const { verdicts, outcome, facts } = run.data;
  const headline = el("b", `title ${toneOf(outcome)}`, prose(verdicts[0][0]));
  const side = run.name && el("span", "side", run.name);
  return link(run.address(0), "run", side, headline, el("span", "title plain", facts));
}

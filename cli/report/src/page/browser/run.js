// One session, with the look-ups that the views share.
//
// What can be selected is a number: an event's own, 0 for the overview, or below 0 for a source line with no event.

/** @import { Finding, LogEvent, RunData, Search, Sent, GraphNode } from "./data.js" */

/**
 * @template Key, Value
 * @param {Value[]} values @param {(value: Value) => Key} key
 */
export function grouped(values, key) {
  /** @type {Map<Key, Value[]>} */
  const groups = new Map();
  for (const value of values) {
    const group = groups.get(key(value));
    if (group) group.push(value);
    else groups.set(key(value), [value]);
  }
  return groups;
}

export class Run {
  /** @param {RunData} source @param {string} name `A` or `B` beside another run, and otherwise empty. */
  constructor(source, name) {
    this.data = source;
    this.name = name;
    this.events = new Map(source.events.map((event) => [event.seq, event]));
    this.nodes = new Map(source.objects.map((node) => [node.seq, node]));
    this.requests = new Map(source.requests.map((request) => [request.seq, request]));
    this.eventsOf = grouped(source.events, (event) => event.object);
    this.changesOf = grouped(source.changes, (change) => change.step);
    this.findingsOf = grouped(source.findings, (finding) => this.stepOf(this.targetOf(finding) ?? 0));
    this.hasUsage = source.requests.some((request) => request.usage !== null);
    // Side requests come last, so that the first is the root.
    this.threads = ["thread", "side"].flatMap((kind) => source.objects.filter((node) => node.kind === kind));
    const steps = source.events.filter((event) => this.stepOf(event.seq) === event.seq).map((event) => event.seq);
    /** What each object owns, and the other steps that belong to it, in order. */
    this.children = grouped(steps, (seq) => this.parentOf(seq));
  }

  /** The step that shows an event in the owner graph: the event itself, or its object. @param {number} seq */
  stepOf(seq) {
    const event = this.events.get(seq);
    if (!event) return Math.min(0, seq);
    // An event whose object is lost must still be seen.
    return event.step === null && this.nodes.has(event.object) ? event.object : seq;
  }

  /** The step above a step. A step whose owner is lost is shown below the session. @param {number} seq */
  parentOf(seq) {
    const owner = this.nodes.has(seq) ? this.nodes.get(seq)?.owner : this.events.get(seq)?.object;
    return owner && owner < seq && this.nodes.has(owner) ? owner : 0;
  }

  /** The recorded owners of an event, from the session down. @param {number} seq */
  ownersOf(seq) {
    const owners = [];
    let next = this.nodes.has(seq) ? this.nodes.get(seq)?.owner : this.events.get(seq)?.object;
    for (let node; (node = this.nodes.get(next ?? -1)); next = node.owner) owners.push(node);
    return owners.reverse();
  }

  /** @param {number} seq */
  threadOf(seq) {
    return this.nodes.get(this.events.get(seq)?.object ?? 0)?.thread ?? this.threads[0]?.seq ?? 0;
  }

  /** The source line that a number below 0 stands for. @param {number} seq */
  lineAt(seq) {
    return seq < 0 ? this.data.lines[-seq - 1] : undefined;
  }

  /** What a click on the source line with this index selects. @param {number} at */
  selectionOfLine(at) {
    const { has_event, event } = this.data.lines[at];
    return has_event && event !== null ? event : -at - 1;
  }

  /** An event itself, or the last one before a source line. @param {number} seq */
  eventNear(seq) {
    return seq < 0 ? (this.lineAt(seq)?.event ?? 0) : seq;
  }

  /** What a finding is about. @param {Finding} finding */
  targetOf({ line, event }) {
    return line === null ? event : -line - 1;
  }

  /** The address of an event in the debugger. @param {number} seq */
  address(seq) {
    return (this.name === "B" ? "b/" : "") + (seq < 0 ? `line:${this.lineAt(seq)?.name}` : seq || "overview");
  }

  /** The address of an event in the conversation. @param {number} seq */
  conversationAddress(seq) {
    return `${this.name === "B" ? "b/" : ""}conversation${seq > 0 ? `/${seq}` : ""}`;
  }

  /** `event 12`, or `line 40` in another agent's file. @param {number} seq */
  placeOf(seq) {
    const line = this.events.get(seq)?.line;
    return line ? `line ${line}` : `event ${seq}`;
  }

  /** The event that an EVENT argument names. @param {string} query @returns {number | undefined} */
  locate(query) {
    const { events, objects, requests } = this.data;
    if (query === "overview") return 0;
    if (query.startsWith("request:")) return requests.find((it) => `request:${it.number}` === query)?.seq;
    if (query.startsWith("line:")) {
      const found = events.filter(({ line }) => line && [`line:${line}`, `line:1:${line}`].includes(query));
      return (
        (found.findLast((event) => event.kind === "call_requested") ?? found.at(-1))?.seq ?? this.locateLine(query)
      );
    }
    if (/^\d+$/.test(query) && this.events.has(Number(query))) return Number(query);
    const prefixed = events.filter((event) => query.length >= 4 && event.id?.startsWith(query));
    const call = objects.find((node) => node.call_id === query);
    return call?.seq ?? (prefixed.length === 1 ? prefixed[0].seq : undefined);
  }

  /** What shows a line that no event starts on. @param {string} query `line:N` or `line:FILE:N` */
  locateLine(query) {
    /** @param {string} name */
    const place = (name) => (name.includes(":") ? name : `1:${name}`).split(":").map(Number);
    const [file, number] = place(query.slice("line:".length));
    const at = this.data.lines.findIndex(({ name, count }) => {
      const [itsFile, first] = place(name);
      return itsFile === file && first <= number && number < first + count;
    });
    return at < 0 ? undefined : this.selectionOfLine(at);
  }

  /** @param {Sent} request */
  previous(request) {
    return this.requests.get(request.previous ?? 0);
  }

  /** The items that a request carried, in order. @param {Sent} request */
  itemsSent(request) {
    const chain = [];
    /** @type {Sent | undefined} */
    let next = request;
    for (; next; next = next.kept > 0 ? this.previous(next) : undefined) chain.push(next);
    /** @type {number[]} */
    const items = [];
    for (const { kept, rest } of chain.reverse()) {
      items.length = kept;
      for (const { start, end } of rest) for (let id = start; id < end; id++) items.push(id);
    }
    return items;
  }

  /** The items that an object's events logged. @param {GraphNode} node */
  itemsOf(node) {
    return (this.eventsOf.get(node.seq) ?? []).filter((event) => !event.step).flatMap((event) => event.items);
  }

  /**
   * Whether anything that a click on this step shows has what is searched for.
   * @param {number} seq @param {Search} search
   */
  stepHas(seq, search) {
    const node = this.nodes.get(seq);
    const event = this.events.get(seq);
    if (!node) return event !== undefined && this.eventHas(event, search);
    const items = this.itemsOf(node).map((id) => this.data.items[id]);
    return [
      node.title,
      node.ending,
      node.call_id,
      ...node.parts.map(([, text]) => text),
      // A call has a row of its own.
      ...items.filter((item) => item.label !== "call" || !this.children.has(seq)).map((item) => item.text),
      ...(this.changesOf.get(seq) ?? []).flatMap((change) => [change.path, change.diff]),
    ].some(search.finds);
  }

  /** @param {LogEvent} event @param {Search} search */
  eventHas(event, search) {
    return [event.kind, event.summary, event.raw, event.source].some(search.finds);
  }
}

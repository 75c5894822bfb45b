// The data that Rollbook put into the page, and its table of texts. The Rust that writes each shape documents it.

/** @typedef {number} TextId */
/** @typedef {string | (string | TextId)[] | Headed | Cut} StoredText */
/** @typedef {{head: string, rest: TextId}} Headed */
/** @typedef {{head: string, gap: string, tail: string}} Cut */
/** @typedef {{input: number, cached_input: number, output: number}} Usage */

/**
 * @typedef {object} LogEvent
 * @property {number} seq
 * @property {number | null} time
 * @property {string | null} id
 * @property {string} kind
 * @property {number} object
 * @property {string} summary
 * @property {string | null} step
 * @property {number[]} items
 * @property {TextId} raw
 * @property {string | null} line
 * @property {TextId | null} source
 */

/**
 * An object of the owner graph.
 * @typedef {object} GraphNode
 * @property {number} seq
 * @property {string} kind
 * @property {string} title
 * @property {string | null} status
 * @property {string} ending
 * @property {number | null} owner
 * @property {number | null} thread
 * @property {number | null} seen_by
 * @property {string | null} preview
 * @property {string | null} call_id
 * @property {number | null} from
 * @property {number | null} to
 * @property {number | null} started
 * @property {number | null} ended
 * @property {[string, string][]} facts
 * @property {[string, TextId][]} parts
 * @property {TextId[]} images
 */

/**
 * @typedef {object} Item
 * @property {string} label
 * @property {string | null} origin
 * @property {string} summary
 * @property {string | null} call_id
 * @property {TextId} text
 * @property {TextId[]} images
 * @property {TextId} raw
 * @property {number} tokens
 * @property {number | null} event
 */

/**
 * @typedef {object} Sent
 * @property {number} seq
 * @property {number} number
 * @property {boolean} exact
 * @property {number | null} previous
 * @property {number} kept
 * @property {{start: number, end: number}[]} rest
 * @property {string | null} model
 * @property {TextId | null} instructions
 * @property {TextId | null} tools
 * @property {TextId | null} envelope
 * @property {Usage | null} usage
 * @property {number} estimate
 * @property {number | null} window
 */

/**
 * @typedef {object} Changed
 * @property {number} step
 * @property {number[]} suspects
 * @property {string} path
 * @property {string} change
 * @property {TextId | null} diff
 * @property {number} added
 * @property {number} removed
 * @property {boolean} is_exact
 * @property {string} note
 */

/**
 * @typedef {object} Passage
 * @property {string} kind
 * @property {number} seq
 * @property {number} thread
 * @property {number[]} items
 * @property {TextId | null} markdown
 */

/**
 * @typedef {object} SourceLine
 * @property {string} name
 * @property {number} count
 * @property {TextId} text
 * @property {number | null} event
 * @property {boolean} has_event
 */

/**
 * @typedef {object} Listed
 * @property {string} id
 * @property {string} agent
 * @property {number | null} started
 * @property {string} project
 * @property {string} title
 * @property {string} models
 * @property {string} outcome
 * @property {number} turns
 * @property {number | null} usd
 * @property {boolean} is_priced
 * @property {string} cost
 * @property {string} command
 * @property {number | null} page
 */

/**
 * @typedef {object} Finding
 * @property {string} rule
 * @property {string} severity
 * @property {string} message
 * @property {string} advice
 * @property {number | null} event
 * @property {string | null} place
 * @property {number | null} line
 */

/**
 * @typedef {object} Timing
 * @property {number} total_ms
 * @property {number} model_ms
 * @property {number} tools_ms
 * @property {number} retries_ms
 * @property {number} person_ms
 * @property {number} other_ms
 * @property {{ms: number, event: number, label: string, activity: string}[]} longest
 */

/**
 * @typedef {object} RunData
 * @property {string} id
 * @property {string} outcome
 * @property {[string, number | null][]} verdicts
 * @property {string} facts
 * @property {string | null} not_recorded
 * @property {{tokens: Usage, time: Timing, turns: Record<string, number>}} stats
 * @property {string | null} lower_bounds
 * @property {string | null} cost
 * @property {string | null} unpriced
 * @property {Finding[]} findings
 * @property {Record<string, string>} rules
 * @property {string[]} files
 * @property {LogEvent[]} events
 * @property {GraphNode[]} objects
 * @property {Sent[]} requests
 * @property {Item[]} items
 * @property {Changed[]} changes
 * @property {Passage[]} conversation
 * @property {SourceLine[]} lines
 */

/** @typedef {{sides: (number | null)[], mark: string, differences: number[]}} Pair */
/** @typedef {{name: string, sides: (TextId | null)[], line: number}} Field */

/**
 * @typedef {object} Comparison
 * @property {string} headline
 * @property {Pair[]} pairs
 * @property {{summary: string, subject: string, order_only: boolean, fields: Field[]}[]} differences
 * @property {string[]} ignored
 * @property {string[]} not_compared
 */

/**
 * @typedef {object} Data
 * @property {string} version
 * @property {RunData[]} runs
 * @property {Comparison | null} comparison
 * @property {string | null} start
 * @property {number} cut
 * @property {StoredText[]} texts
 * @property {Listed[]} [list] A list of sessions has this and nothing else.
 */

/** A list holds the data of its sessions too, and the address says which of them to show. */
const chosenData = document.getElementById(`data-${new URLSearchParams(location.search).get("session")}`);
export const isFromList = chosenData !== null;
/** The report on an eval, which is in the page as markup. It holds sessions as a list does. */
export const report = document.querySelector(".report");

/** @type {Data} */
export const data = JSON.parse((chosenData ?? document.getElementById("data"))?.textContent ?? "");

/** @param {TextId} id @returns {string} */
export function textOf(id) {
  const stored = data.texts[id];
  if (typeof stored === "string") return stored;
  if ("rest" in stored) return stored.head + textOf(stored.rest);
  if ("gap" in stored) return stored.head + stored.gap + stored.tail;
  return stored.map((part) => (typeof part === "string" ? part : JSON.stringify(textOf(part)))).join("");
}

// eslint-disable-next-line no-control-regex
const COLOURS = /\x1b\[[\d;]*m/g;

/** `text` without a terminal's colour codes. @param {string} text */
export const withoutColours = (text) => text.replace(COLOURS, "");

/** Whether `text` has `pattern`, as it is stored or as it is shown. @param {string} text @param {RegExp} pattern */
export const hasPattern = (text, pattern) =>
  pattern.test(text) || (text.includes("\x1b") && pattern.test(withoutColours(text)));

/** A regular expression's source that matches just `text`. @param {string} text */
export const escapePattern = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** What is being searched for. It reads each text once, however many events hold it. */
export class Search {
  /** @param {string} query */
  constructor(query) {
    this.query = query;
    // Arguments and raw records are JSON, which escapes quotes and backslashes.
    const spellings = new Set([JSON.stringify(query).slice(1, -1), query]);
    this.pattern = new RegExp([...spellings].map(escapePattern).join("|"), "i");
    /** @type {Map<TextId, boolean>} */
    this.seen = new Map();
  }

  /** @param {string | TextId | null} text @returns {boolean} */
  finds = (text) => {
    if (typeof text !== "number") return text !== null && this.pattern.test(text);
    let found = this.seen.get(text);
    if (found === undefined) {
      const stored = data.texts[text];
      found = Array.isArray(stored) ? stored.some(this.finds) : hasPattern(textOf(text), this.pattern);
      this.seen.set(text, found);
    }
    return found;
  };
}

// Numbers, times and JSON, as people read them.

const GROUPED = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
export const number = (value) => GROUPED.format(value);

/** `12.3k` @param {number} value */
export const compact = (value) => COMPACT.format(value).replace("K", "k");

/** `1 turn`, `2 turns` @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  /** @param {number} value */
  const two = (value) => String(Math.floor(value)).padStart(2, "0");
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (seconds < 60) return `${(Math.floor(ms / 100) / 10).toFixed(1)}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds % 60)}s`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)}h ${two((seconds % 3600) / 60)}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor((seconds % 86400) / 3600)}h`;
}

/** @param {number} ms */
export function dateOf(ms) {
  const date = new Date(ms);
  return Number.isNaN(date.getTime()) ? `${ms} ms` : date.toISOString().replace("T", " ").replace("Z", " UTC");
}

/** `2026-03-01 14:05`, in the reader's time zone. @param {number} ms */
export const localDate = (ms) => dateOf(ms - new Date(ms).getTimezoneOffset() * 60_000).slice(0, 16);

/** @param {number} usd */
export const dollars = (usd) => usd.toLocaleString("en-US", { style: "currency", currency: "USD" });

/** @param {number} value @param {number} min @param {number} max */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/** How an outcome, status, verdict or severity is coloured. @param {string | null} word */
export function toneOf(word) {
  if (word === null || word === "unknown" || word === "not_recorded") return "plain";
  if (["completed", "succeeded", "approved", "passed"].includes(word)) return "good";
  return ["failed", "invalid", "denied", "aborted", "blocked", "error"].includes(word) ? "bad" : "warn";
}

/** The value of `text`, if it is a JSON object or array. @param {string} text @returns {object | null} */
export function parsed(text) {
  try {
    return /^\s*[[{]/.test(text) ? JSON.parse(text) : null;
  } catch {
    return null;
  }
}

/** JSON with one member a line, and each token as it was written. Other text stays as it is. @param {string} text */
export function indented(text) {
  if (parsed(text) === null) return text;
  let depth = 0;
  const newline = () => "\n" + "  ".repeat(Math.min(depth, 40));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (token === "{" || token === "[" || token === ",") return token + newline();
    if (token === "}" || token === "]") return newline() + token;
    return token === ":" ? ": " : token.trim();
  });
}

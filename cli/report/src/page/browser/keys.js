// What each key does, and the dialog that lists them.

import { button, el, fill } from "./dom.js";
import { switchTheme } from "./theme.js";

/** @import { SessionPage } from "./session.js" */

/**
 * Some keys, what they do in words, and the action.
 * @typedef {[string[], string, (key: string) => void]} Key
 */

const KEY_CAPS = new Map(
  Object.entries({ ArrowDown: "↓", ArrowUp: "↑", ArrowLeft: "←", ArrowRight: "→", Escape: "Esc" }),
);

/** A key that only the debugger has a use for opens it. @param {SessionPage} page @returns {Key[]} */
export function keysOf(page) {
  const view = () => {
    page.switchView(false);
    return page.showDebugger();
  };
  const browser = () => view().browser;
  /** @param {1 | -1} rows */
  const step = (rows) => (page.conversation ?? browser()).step(rows);
  const numbers = page.tabs.map((_, at) => `${at + 1}`);
  return [
    [["c", "d"], "The conversation or the debugger", (key) => page.switchView(key === "c")],
    [["j", "ArrowDown"], "Next row; in the conversation, next prompt", () => step(1)],
    [["k", "ArrowUp"], "Previous row or prompt", () => step(-1)],
    [["n", "N"], "Next or previous result, finding, failure or difference", (key) => page.jump(key === "n" ? 1 : -1)],
    [["/"], "Search", () => page.searchBox.select()],
    [["Escape"], "End the search", () => page.endSearch()],
    [["h", "ArrowLeft"], "Close the row, or go to its owner", () => browser().fold(true)],
    [["l", "ArrowRight"], "Open the row, or go to what it owns", () => browser().fold(false)],
    [
      ["PageDown", "PageUp"],
      "A page down or up",
      (key) => browser().step(browser().list.page * (key === "PageUp" ? -1 : 1)),
    ],
    [
      ["Home", "End"],
      "First or last row",
      (key) => browser().goTo(key === "Home" ? 0 : browser().rows.length - 1, "jump"),
    ],
    [["]", "["], "Next or previous request", (key) => view().jumpToRequest(key === "]")],
    [["o"], "Overview", () => browser().showOverview()],
    [numbers, "Choose the list", (key) => browser().open(page.tabs[Number(key) - 1])],
    [["+", "-"], "Zoom the timeline; the wheel does too", (key) => view().zoom(key === "+" ? 2 : 0.5)],
    [["0"], "Show the whole timeline", () => view().zoomToFit()],
    [["x"], "Timeline by time or by order", () => view().switchAxis()],
    [["t"], "Light or dark", switchTheme],
    [["?"], "This list", () => page.help.showModal()],
  ];
}

/** @param {Key[]} keys */
export function helpDialog(keys) {
  /** @param {string} key */
  const keyCap = (key) => el("kbd", "", KEY_CAPS.get(key) ?? key);
  const rows = keys.flatMap(([names, meaning]) => [el("dt", "", names.map(keyCap)), el("dd", "", meaning)]);
  const dialog = el("dialog", "help");
  const close = button("Close", "", () => dialog.close());
  return fill(dialog, el("h2", "", "Keys"), el("dl", "facts", rows), close);
}

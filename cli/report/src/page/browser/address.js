// The browser's history, which holds what is selected.

/** Whether the latest entry of the history was made by a step. */
let isStepping = false;

addEventListener("hashchange", () => (isStepping = false));

/**
 * Puts an address into the history. Steps would flood it, so a run of them shares one entry.
 * @param {string} address @param {"step" | "jump"} move
 */
export function remember(address, move) {
  const hash = `#${address}`;
  if (hash === location.hash) return;
  try {
    history[move === "step" && isStepping ? "replaceState" : "pushState"](null, "", hash);
  } catch {
    // Safari refuses more than a few a second, and a sandboxed preview refuses all.
  }
  isStepping = move === "step";
}

/** What follows the `#` of the page's address. */
export function currentAddress() {
  const address = location.hash.slice(1);
  try {
    return decodeURIComponent(address);
  } catch {
    return address;
  }
}

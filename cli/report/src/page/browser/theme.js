// Light or dark. The page follows the system until the reader chooses, and then keeps that choice.

import { button } from "./dom.js";

const THEME_KEY = "rollbook-theme";
const PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

/** Sends `change` whenever the colours change. */
export const themeChanges = new EventTarget();

export function restoreTheme() {
  PREFERS_DARK.addEventListener("change", () => themeChanges.dispatchEvent(new Event("change")));
  try {
    const chosen = localStorage.getItem(THEME_KEY);
    if (chosen) document.documentElement.dataset.theme = chosen;
  } catch {
    // A sandboxed preview has no storage.
  }
}

export function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : PREFERS_DARK.matches;
  dataset.theme = isDark ? "light" : "dark";
  themeChanges.dispatchEvent(new Event("change"));
  try {
    localStorage.setItem(THEME_KEY, dataset.theme);
  } catch {
    // Then the choice lasts until the page is closed.
  }
}

export const themeButton = () => button("Theme", "Light or dark (key: t)", switchTheme);

// What the lanes and the plot need to draw: a sharp canvas, and the colours of the page's theme.

import { el } from "./dom.js";

/** @type {Map<string, string>} */
const colours = new Map();

/** The value that a colour of base.css has now. @param {string} name */
export function colour(name) {
  let value = colours.get(name);
  if (value === undefined) {
    const probe = document.body.appendChild(el("i", ""));
    probe.style.color = `var(--${name}, var(--step))`;
    value = getComputedStyle(probe).color;
    probe.remove();
    colours.set(name, value);
  }
  return value;
}

/** To be called when the theme changes. */
export const forgetColours = () => colours.clear();

/**
 * Clears `canvas` and gives it this size in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 */
export function prepareCanvas(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.height = `${height}px`;
  const ctx = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  ctx.scale(devicePixelRatio, devicePixelRatio);
  ctx.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  ctx.textBaseline = "middle";
  return ctx;
}

/** @param {CanvasRenderingContext2D} ctx @param {string} name @param {[number, number, number, number]} box */
export function paint(ctx, name, ...box) {
  ctx.fillStyle = colour(name);
  ctx.fillRect(...box);
}

/**
 * Writes as much of `text` as fits.
 * @param {CanvasRenderingContext2D} ctx @param {string} name @param {string} text
 * @param {number} x @param {number} y @param {number} room
 */
export function write(ctx, name, text, x, y, room = Infinity) {
  let shown = text.slice(0, room / 3);
  while (shown.length > 0 && ctx.measureText(shown === text ? text : `${shown}…`).width > room) {
    shown = shown.slice(0, Math.floor(shown.length * 0.92));
  }
  ctx.fillStyle = colour(name);
  ctx.fillText(shown === text || shown === "" ? shown : `${shown}…`, x, y);
}

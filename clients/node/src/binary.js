// Finding the `rollbook` command that was installed with this package.

import { createRequire } from "node:module";

/** @type {typeof import("./index.js").findBinary} */
export function findBinary() {
  if (process.env.ROLLBOOK_BINARY) return process.env.ROLLBOOK_BINARY;
  const name = `rollbook-${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/rollbook${process.platform === "win32" ? ".exe" : ""}`);
  } catch (cause) {
    const remedy = "install it beside rollbook, without --omit=optional, or set ROLLBOOK_BINARY";
    throw new Error(`the package ${name}, which holds the rollbook command, is not installed; ${remedy}`, { cause });
  }
}

#!/usr/bin/env node
// Lists the recordings below the current folder that no vitest test uses, and exits 1 if there are any.

import { existsSync, readdirSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";

import { createVitest } from "vitest/node";

import { ENDING, FOLDER, folderOf, pathOf } from "../src/recordings.js";

/**
 * @param {string} folder
 * @returns {string[]}
 */
function recordingsBelow(folder) {
  const entries = readdirSync(folder, { withFileTypes: true });
  return entries.flatMap((entry) => {
    const path = join(folder, entry.name);
    if (entry.isDirectory()) return entry.name === "node_modules" || entry.name.startsWith(".") ? [] : recordingsBelow(path);
    return entry.name.endsWith(ENDING) && basename(dirname(folder)) === FOLDER ? [path] : [];
  });
}

/**
 * Whether some file beside the recordings has the name of their folder, such as a test of pytest's.
 * @param {string} folder
 */
function hasOwner(folder) {
  const home = dirname(dirname(folder));
  return existsSync(home) && readdirSync(home).some((name) => folderOf(join(home, name)) === folder);
}

const vitest = await createVitest("test", { watch: false, reporters: [{}] });
const { testModules } = await vitest.collect();
await vitest.close();
const broken = testModules.filter((module) => module.errors().length > 0);
for (const module of broken) console.error(`error: ${module.moduleId}: ${module.errors()[0].message}`);

const tests = testModules.flatMap((module) => [...module.children.allTests()]);
const used = new Set(tests.map((test) => pathOf(/** @type {any} */ (test).task)));
const collected = new Set(testModules.map((module) => folderOf(module.moduleId)));
const isUnused = (/** @type {string} */ path) => !used.has(path) && (collected.has(dirname(path)) || !hasOwner(dirname(path)));
const unused = broken.length > 0 ? [] : recordingsBelow(process.cwd()).filter(isUnused).sort();
for (const path of unused) console.log(relative(".", path));
process.exit(broken.length > 0 ? 2 : Number(unused.length > 0));

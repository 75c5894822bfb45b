// Where a test's recording is.

import { createHash } from "node:crypto";
import { dirname, join, parse, resolve } from "node:path";

export const ENDING = ".rollbook.yaml";
export const FOLDER = "recordings";
/** File systems take 255 bytes, and a character up to three. */
const MAX_NAME_LENGTH = 75;

/** @typedef {import("vitest").RunnerTestCase} Test */
/** @typedef {import("vitest").RunnerTask} Task */

/** @param {string} file */
export function folderOf(file) {
  return join(dirname(file), FOLDER, parse(file).name);
}

/**
 * The test's suites, the outermost first, and then the test.
 * @param {Task} task
 * @returns {Task[]}
 */
function lineage(task) {
  return task.suite ? [...lineage(task.suite), task] : [task];
}

/** @param {Readonly<Test>} test */
export function namesOf(test) {
  return lineage(test).map((task) => task.name);
}

/**
 * Its own options win over those of its suites.
 * @param {Readonly<Test>} test
 * @returns {import("./plugin.js").Options}
 */
export function optionsOf(test) {
  return Object.assign({}, ...lineage(test).map((task) => task.meta.rollbook));
}

/**
 * `DIR/recordings/FILE/NAME.rollbook.yaml`. The name starts with those of the test's suites.
 * @param {Readonly<Test>} test
 */
export function pathOf(test) {
  const { recording } = optionsOf(test);
  if (recording) return resolve(dirname(test.file.filepath), recording);
  // vitest lets tests share a name, as `test.for` does with no placeholder. Later ones are numbered.
  const numbered = lineage(test).map((task) => {
    const place = (task.suite ?? test.file).tasks.filter((other) => other.name === task.name).indexOf(task);
    return place > 0 ? `${task.name} (${place + 1})` : task.name;
  });
  const name = numbered.join(".");
  const stem = [...name.replace(/[\p{Cc}<>:"/\\|?*]/gu, "_")].slice(0, MAX_NAME_LENGTH).join("");
  // Two names may have become one.
  const hash = stem === name ? "" : `-${createHash("sha256").update(name).digest("hex").slice(0, 8)}`;
  return join(folderOf(test.file.filepath), `${stem}${hash}${ENDING}`);
}

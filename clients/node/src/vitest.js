// The vitest plugin. Importing it points the SDKs at Rollbook, so that the modules which are imported after it can make
// their clients. Once the file's tests start, only those that come from here see those variables.

import { relative } from "node:path";

import { test as base, beforeAll, beforeEach } from "vitest";

import { guardChildren } from "./children.js";
import { PROXIES, Redirection } from "./environment.js";
import { guardNetwork, localPorts } from "./network.js";
import { namesOf, optionsOf, pathOf } from "./recordings.js";
import { watchRejections } from "./rejections.js";
import { runOf } from "./run.js";
import { RollbookError, Server } from "./server.js";

const MODES = ["none", "missing", "extend", "all"];
const OPTIONS = ["faults", "ignore", "redact", "allowNetwork", "recording", "record"];
/** @type {Record<string, string>} */
const REMEDIES = {
  missing: "To record it, with a real key",
  extend: "If the change is intended, record the test again from there",
  all: "Mend the file, or record the test again",
};

/** @typedef {Readonly<import("vitest").RunnerTestCase>} Test */

const server = await Server.start();
const redirection = new Redirection(server);
/** Whether a test with a recording is running. */
let isServing = false;
/** Whether that test is kept offline. */
let isOffline = false;

guardChildren(server, () => isOffline);
// A server that has ended is reported at the end of the test.
watchRejections(() => void (isServing && server.ask("stopped", { raised: true }).catch(() => {})));

/** Lets a client that was made at import time reach its own provider, outside the tests that have recordings. */
async function forward() {
  // A URL that cannot be used is no fault of a test that does not use it. Its requests are refused.
  if (!isServing) await server.ask("forward", { variables: redirection.userVariables() }).catch(() => {});
}

await forward();
redirection.apply();
// The file's own hooks come between these two, and may make clients too.
beforeAll(forward);
beforeEach(async () => {
  if (!isServing) redirection.restore();
  await forward();
});

/** @param {Test} test */
function checkedOptions(test) {
  const options = { record: process.env.ROLLBOOK_RECORD || "none", ...optionsOf(test) };
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown) throw new RollbookError(`\`${unknown}\` is no option of rollbook; it takes ${OPTIONS.join(", ")}`);
  if (!MODES.includes(options.record)) {
    throw new RollbookError(`ROLLBOOK_RECORD and \`record\` must be one of ${MODES.join(", ")}, and not \`${options.record}\``);
  }
  if (!Object.keys(options.faults ?? {}).every((number) => /^[1-9]\d*$/.test(number))) {
    throw new RollbookError('`faults` must map the numbers of requests, from 1, to faults, as in { 2: 429, 3: "cut" }');
  }
  if (test.concurrent) {
    throw new RollbookError("the tests of one file share an address, so one with a recording cannot be concurrent");
  }
  return options;
}

/** @param {Set<string>} refused */
function refusals(refused) {
  if (refused.size === 0) return [];
  return [
    `A replayed test is offline, so it was refused ${[...refused].sort().join(", ")}.`,
    '  For a model, import "rollbook/vitest" before the module that makes the client, or give it `rollbook.baseUrl`.',
    "  For a tool that needs the network, give the test { meta: { rollbook: { allowNetwork: true } } }.",
  ];
}

/**
 * The error, with what to do about it.
 * @param {unknown} error
 * @param {Test} test
 * @param {Set<string>} refused
 */
function explained(error, test, refused) {
  if (!(error instanceof RollbookError)) return error;
  const lines = [error.message, ...refusals(refused)];
  if (error.record) {
    const quoted = (/** @type {string} */ word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
    const pattern = `^${namesOf(test).join(" ").replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
    const command = `npx vitest run ${quoted(relative(".", test.file.filepath))} -t ${quoted(pattern)}`;
    lines.push(`${REMEDIES[error.record]}:`, `  ROLLBOOK_RECORD=${error.record} ${command}`);
  }
  // The place in this package that noticed it says nothing.
  return Object.assign(new Error(lines.join("\n")), { name: error.name, stack: "" });
}

/**
 * @param {import("vitest").TestContext} context
 * @param {(run: import("./plugin.js").Rollbook) => Promise<void>} use
 */
async function serve({ task, onTestFinished }, use) {
  const { record, faults = {}, ignore, redact, allowNetwork } = checkedOptions(task);
  const path = pathOf(task);
  const variables = redirection.userVariables();
  const numbered = Object.entries(faults).map(([number, fault]) => [Number(number), String(fault)]);
  /** @type {Set<string>} */
  const refused = new Set();
  const fail = (/** @type {unknown} */ error) => Promise.reject(explained(error, task, refused));
  const { live } = await server.ask("start", { path, record, variables, faults: numbered, ignore, redact }).catch(fail);
  /** @type {unknown} */
  let problem = null;
  // vitest would report an error twice if it came from the end of this fixture.
  onTestFinished(() => (problem ? fail(problem) : undefined));
  const ports = localPorts([...Object.values(variables), ...PROXIES.map((name) => process.env[name])]);
  await server.ask("close_ports", { ports });
  isOffline = !live && !allowNetwork;
  const unguard = isOffline ? guardNetwork(ports, refused) : undefined;
  isServing = true;
  redirection.apply();
  // A test that is retried keeps the errors of its earlier attempts.
  const earlierErrors = task.result?.errors?.length ?? 0;
  try {
    await use(runOf(server, path, live));
  } finally {
    isServing = false;
    isOffline = false;
    unguard?.();
    redirection.restore();
  }
  for (const place of (await server.ask("refused")).refused) refused.add(place);
  const errors = task.result?.errors ?? [];
  const passed = errors.length === earlierErrors && task.result?.state !== "skip";
  const difference = await server.ask("verdict", { complete: passed }).then(() => null, (error) => error);
  const finished = await server.ask("finish", { passed: passed && !difference }).catch((error) => ({ error }));
  if (finished.note) console.log(`rollbook: ${finished.note}`);
  // Whatever the agent made of a refused request, the difference is the cause.
  if (difference) errors.length = earlierErrors;
  problem = difference ?? finished.error;
  if (!problem && !passed && refused.size > 0) console.error(refusals(refused).join("\n"));
}

/** @type {typeof import("./plugin.js").test} */
export const test = /** @type {any} */ (base).extend({ rollbook: [serve, { auto: true }] });
export const it = test;

// Keeping the child processes of a replayed test offline.
//
// A child gets proxy variables that lead to Rollbook, which refuses what comes, and dummies in place of the vendors' keys.
// `process.env` is left alone, since a client that is made during the test would keep the proxy for later tests.

import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";

/** @typedef {import("./environment.js").Variables} Variables */

/**
 * Keeps each child offline that is started while `isOffline` holds. Call it before the modules that start them are imported.
 * @param {import("./server.js").Server} server
 * @param {() => boolean} isOffline
 */
export function guardChildren(server, isOffline) {
  const changed = (/** @type {Variables} */ variables) => {
    const keys = server.keys.flat().filter((name) => variables[name] !== undefined);
    return { ...variables, ...server.offline, ...Object.fromEntries(keys.map((name) => [name, server.dummyKey])) };
  };
  const module = /** @type {any} */ (childProcess);
  // `spawn`, `exec`, `execFile` and `fork` all end here.
  const { spawn } = module.ChildProcess.prototype;
  module.ChildProcess.prototype.spawn = function (/** @type {{ envPairs: string[] }} */ options) {
    if (!isOffline()) return spawn.call(this, options);
    const given = Object.fromEntries(options.envPairs.map((pair) => pair.split(/=(.*)/s, 2)));
    return spawn.call(this, { ...options, envPairs: Object.entries(changed(given)).map((pair) => pair.join("=")) });
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const run = module[name];
    module[name] = (/** @type {string} */ command, /** @type {any[]} */ ...rest) => {
      if (!isOffline()) return run(command, ...rest);
      const options = rest.find((given) => given && !Array.isArray(given));
      return run(command, ...rest.filter(Array.isArray), { ...options, env: changed(options?.env ?? process.env) });
    };
  }
  syncBuiltinESMExports();
}

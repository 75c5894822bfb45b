#!/usr/bin/env node
// Runs the binary for this platform, and ends as it does.

import { spawn } from "node:child_process";

import { findBinary } from "../src/binary.js";

/** @param {unknown} error */
function fail(error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exit(2);
}

try {
  const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit", argv0: "rollbook" });
  // A terminal sends Ctrl-C to the child itself, and a second one would kill it.
  process.on("SIGINT", () => process.stdin.isTTY || child.kill("SIGINT"));
  process.on("SIGTERM", () => child.kill("SIGTERM"));
  process.on("SIGHUP", () => child.kill("SIGHUP"));
  child.on("error", fail);
  child.on("exit", (status, signal) => {
    if (signal === null) process.exit(status ?? 2);
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  });
} catch (error) {
  fail(error);
}

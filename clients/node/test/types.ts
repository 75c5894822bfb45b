// What a user writes must type-check, and a mistake must not.

import { expect } from "vitest";

import { findBinary } from "../src/index.js";
import { test } from "../src/plugin.js";

test("stock", { meta: { rollbook: { faults: { 1: 429, 2: "cut" } } } }, async ({ rollbook }) => {
  const names: string[] = (await rollbook.calls()).map((call) => call.name);
  expect(names).toContain(findBinary());
  await rollbook.check({ deny: ["warnings"] });
  // @ts-expect-error There is no such count.
  expect((await rollbook.tokens()).cost).toBe(0);
});

// @ts-expect-error There is no such fault.
test("fault", { meta: { rollbook: { faults: { 1: "slow" } } } }, () => {});

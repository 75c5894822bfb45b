import { test } from "rollbook/vitest";
import { expect } from "vitest";

import { answer } from "./agent.js";

test("refund", async ({ rollbook }) => {
  expect(await answer("Please refund order a1.")).toBe("I refunded $30.");
  // On OpenAI's API this SDK sends an exception's message as if it were a result, so the first status is not known.
  expect((await rollbook.calls()).map((call) => call.status)).toEqual(["not_recorded", "succeeded", "succeeded"]);
  await rollbook.check({ files: ["../rules.toml"], deny: ["warnings"] });
});

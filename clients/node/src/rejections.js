// Seeing the rejections that a test expects. Its agent may have died of one, though the test passes.

import { chai } from "vitest";

/**
 * Calls `report` when a promise is rejected that was given to `expect(...).rejects`.
 * @param {() => void} report
 */
export function watchRejections(report) {
  const { flag } = chai.util;
  const watching = (/** @type {() => unknown} */ rejects) =>
    /** @this {object} */ function () {
      const given = flag(this, "object");
      const promise = typeof given === "function" ? given() : given;
      flag(this, "object", promise);
      if (promise instanceof Promise) promise.catch(report);
      return rejects.call(this);
    };
  chai.Assertion.overwriteProperty("rejects", /** @type {any} */ (watching));
}

// What the `rollbook` fixture tells a test about its run.

import { resolve } from "node:path";

import { RollbookError } from "./server.js";

/**
 * @param {any} counts
 * @returns {import("./plugin.js").Tokens | null}
 */
function tokensOf(counts) {
  if (!counts) return null;
  const { input, output } = counts;
  return { input, cachedInput: counts.cached_input, output, reasoningOutput: counts.reasoning_output, total: input + output };
}

/**
 * @param {import("./server.js").Server} server
 * @param {string} path
 * @param {boolean} isLive
 * @returns {import("./plugin.js").Rollbook}
 */
export function runOf(server, path, isLive) {
  const summary = () => server.ask("summary");
  return {
    path,
    isLive,
    baseUrl: server.urls.ROLLBOOK_BASE_URL,
    calls: async () => (await summary()).calls.map((/** @type {any} */ { call_id, ...call }) => ({ ...call, callId: call_id })),
    turns: async () => (await summary()).turns.map((/** @type {any} */ turn) => ({ ...turn, tokens: tokensOf(turn.tokens) })),
    requests: async () => (await summary()).requests,
    async tokens() {
      const tokens = tokensOf((await summary()).tokens);
      if (tokens) return tokens;
      const cause = "a response has no usage. A chat stream has it only with stream_options: { include_usage: true }";
      throw new RollbookError(`the run's tokens are not recorded: ${cause}`);
    },
    async check({ files = [], rules, allow = [], deny = [] } = {}) {
      await server.ask("check", { files: files.map((file) => resolve(file)), text: rules, allow, deny });
    },
  };
}

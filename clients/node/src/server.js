// The `rollbook test-server` process of one vitest worker.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

import { findBinary } from "./binary.js";

const PROTOCOL = 1;

/** The run left its recording or broke a rule, or the recording cannot be used. */
export class RollbookError extends Error {
  name = "RollbookError";

  /**
   * @param {string} message
   * @param {string | null} record The mode that would make a recording for the test as it is now.
   */
  constructor(message, record = null) {
    super(message);
    this.record = record;
  }
}

export class Server {
  /** The value of each variable that leads an SDK here. @type {Record<string, string>} */
  urls = {};
  /** For each vendor, the variables that may hold its key. @type {string[][]} */
  keys = [];
  dummyKey = "";
  /** The variables that keep a child process offline. @type {Record<string, string>} */
  offline = {};
  // In a session of its own it outlives Ctrl-C, and cleans up when its input closes.
  #process = spawn(findBinary(), ["test-server"], { detached: true });
  #lines = createInterface({ input: this.#process.stdout })[Symbol.asyncIterator]();
  #errors = "";
  #waiting = 0;

  static async start() {
    const server = new Server();
    server.#process.on("error", (error) => (server.#errors += error.message));
    server.#process.stderr.on("data", (text) => (server.#errors += text));
    // A server that has ended is reported when its reply is read.
    server.#process.stdin.on("error", () => {});
    const greeting = await server.#read();
    if (greeting.protocol !== PROTOCOL) {
      throw new RollbookError("the rollbook command is of another version than this plugin; unset ROLLBOOK_BINARY");
    }
    const { urls, keys, dummy_key: dummyKey, offline } = greeting;
    return Object.assign(server, { urls, keys, dummyKey, offline });
  }

  /**
   * @param {string} op
   * @param {object} members
   */
  async ask(op, members = {}) {
    this.#process.stdin.write(`${JSON.stringify({ op, ...members })}\n`);
    const reply = await this.#read();
    if (reply.problem) throw new RollbookError(reply.problem.message, reply.problem.record);
    return reply;
  }

  async #read() {
    this.#keepWorkerAlive(1);
    const { value, done } = await this.#lines.next();
    this.#keepWorkerAlive(-1);
    if (done) throw new RollbookError(`\`rollbook test-server\` has ended. ${this.#errors}`.trim());
    return JSON.parse(value);
  }

  /**
   * The worker may exit whenever no reply is awaited.
   * @param {number} change
   */
  #keepWorkerAlive(change) {
    this.#waiting += change;
    const { stdin, stdout, stderr } = this.#process;
    for (const handle of /** @type {any[]} */ ([this.#process, stdin, stdout, stderr])) {
      handle[this.#waiting > 0 ? "ref" : "unref"]?.();
    }
  }
}

// Pointing the SDKs at Rollbook, while keeping what the user's own variables say.

export const PROXIES = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

/** @typedef {Record<string, string | undefined>} Variables */

/** @param {Variables} values */
function write(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

export class Redirection {
  #server;
  #names;
  /** What was written, while the SDKs are pointed at Rollbook. @type {Variables} */
  #written = {};
  /** What those variables were before. @type {Variables} */
  #replaced = {};

  /** @param {import("./server.js").Server} server */
  constructor(server) {
    this.#server = server;
    this.#names = [...Object.keys(server.urls), ...server.keys.flat()];
  }

  /** The vendors' variables as they would be without Rollbook. One that the user's code has set since is the user's. */
  userVariables() {
    const own = (/** @type {string} */ name) =>
      name in this.#written && process.env[name] === this.#written[name] ? this.#replaced[name] : process.env[name];
    return Object.fromEntries(this.#names.map((name) => [name, own(name)]).filter(([, value]) => value !== undefined));
  }

  apply() {
    this.restore();
    // The SDKs do not start without a key, and a replay reads none.
    const missing = this.#server.keys.filter((names) => !names.some((name) => process.env[name]));
    this.#written = { ...this.#server.urls, ...Object.fromEntries(missing.map(([name]) => [name, this.#server.dummyKey])) };
    const direct = process.env.no_proxy || process.env.NO_PROXY;
    if (PROXIES.some((name) => process.env[name]) && direct !== "*") {
      this.#written.no_proxy = this.#written.NO_PROXY = [direct, "127.0.0.1"].filter(Boolean).join(",");
    }
    this.#replaced = Object.fromEntries(Object.keys(this.#written).map((name) => [name, process.env[name]]));
    write(this.#written);
  }

  restore() {
    write(Object.fromEntries(Object.entries(this.#replaced).filter(([name]) => process.env[name] === this.#written[name])));
    this.#written = {};
    this.#replaced = {};
  }
}

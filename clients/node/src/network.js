// Keeping a replayed test from reaching a provider through a client that does not read the variables.

import { BlockList, Socket, isIP } from "node:net";

const LOCAL = new BlockList();
LOCAL.addSubnet("127.0.0.0", 8);
LOCAL.addAddress("0.0.0.0");
LOCAL.addRange("::", "::1", "ipv6");

/** @param {string} host */
export function isLocal(host) {
  const name = host.toLowerCase().replace(/^\[|\]$|\.$/g, "");
  if (isIP(name)) return LOCAL.check(name, isIP(name) === 6 ? "ipv6" : "ipv4");
  return name === "localhost" || name.endsWith(".localhost");
}

/**
 * The ports of those `urls` that are on this machine.
 * @param {(string | undefined)[]} urls
 */
export function localPorts(urls) {
  const local = urls.flatMap((url) => (url && URL.canParse(url) ? [new URL(url)] : [])).filter((url) => isLocal(url.hostname));
  return local.map((url) => Number(url.port || (url.protocol === "https:" ? 443 : 80)));
}

/**
 * Refuses connections to other machines, and to `ports` on this one, until it is undone.
 * @param {number[]} ports
 * @param {Set<string>} refused Gets each `HOST:PORT` that was refused.
 */
export function guardNetwork(ports, refused) {
  const connect = Socket.prototype.connect;
  Socket.prototype.connect = /** @this {Socket} */ function (/** @type {any[]} */ ...given) {
    // `net.connect` passes its arguments on as one array.
    const [first, second] = Array.isArray(given[0]) ? given[0] : given;
    const place = typeof first === "object" ? first : { port: first, host: typeof second === "string" ? second : null };
    const host = place.host || "localhost";
    const port = Number(place.port);
    if (Number.isNaN(port) || (isLocal(host) && !ports.includes(port))) return Reflect.apply(connect, this, given);
    refused.add(`${host}:${port}`);
    const error = new Error(`rollbook: a replayed test is offline, so it cannot reach ${host}:${port}`);
    return this.destroy(Object.assign(error, { code: "ECONNREFUSED" }));
  };
  return () => void (Socket.prototype.connect = connect);
}

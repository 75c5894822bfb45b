// The globals of a code cell. Its value is the host's side: `wake` and `pause`, which pass only text.
(() => {
  "use strict";
  const MOST_CALLS = 1000;
  const MOST_OUTPUT = 1 << 20;
  const MOST_IMAGES = 20;
  const MOST_STORED = 1 << 20;
  const { parse, stringify } = JSON;
  const AsyncFunction = /** @type {FunctionConstructor} */ ((async () => {}).constructor);
  const RealDate = Date;

  const fresh = () => ({ calls: [], text: "", images: [], stored: Object.create(null), yields: false, end: null });
  const waiting = new Map();
  const timers = new Map();
  let step = fresh();
  let store = Object.create(null);
  let [now, seed, tickets, timerIds, printed, pictures] = [0, 0, 0, 0, 0, 0];

  // What differs from run to run is either given by the log, or taken away.
  for (const name of ["performance", "WeakRef", "FinalizationRegistry", "Atomics", "SharedArrayBuffer"]) {
    delete globalThis[name];
  }
  Math.random = () => {
    seed = (Math.imul(seed, 747796405) + 2891336453) >>> 0;
    const word = Math.imul((seed >>> ((seed >>> 28) + 4)) ^ seed, 277803737) >>> 0;
    return (((word >>> 22) ^ word) >>> 0) / 2 ** 32;
  };
  const parseDate = (value) => {
    const text = String(value).trim();
    if (/^[+-]?\d{4,6}(-\d\d){0,2}$|(Z|GMT|UTC|:\d\d(\.\d+)?\s*(GMT|UTC)?[+-]\d\d:?\d\d)(\s*\(.*\))?$/i.test(text)) {
      return RealDate.parse(text);
    }
    return RealDate.parse(text + (/\dT\d/.test(text) ? "Z" : " GMT"));
  };
  function UtcDate(...parts) {
    if (!new.target) return new RealDate(now).toUTCString();
    const [first] = parts;
    const given = typeof first === "string" ? parseDate(first) : first;
    const time = parts.length > 1 ? Reflect.apply(RealDate.UTC, RealDate, parts) : given;
    return Reflect.construct(RealDate, [parts.length ? time : now], new.target);
  }
  const dates = RealDate.prototype;
  Object.assign(UtcDate, { prototype: dates, now: () => now, parse: parseDate, UTC: RealDate.UTC });
  for (const name of Object.getOwnPropertyNames(dates)) {
    if (/^[gs]etUTC/.test(name)) dates[name.replace("UTC", "")] = dates[name];
    if (/^to(Locale)?(Date|Time)?String$/.test(name)) dates[name] = dates.toUTCString;
    if (/^[gs]etYear$/.test(name)) delete dates[name];
  }
  Object.assign(dates, { constructor: UtcDate, getTimezoneOffset: () => 0 });

  const asText = (value) => (typeof value === "string" ? value : (stringify(value) ?? String(value))).toWellFormed();

  function text(value) {
    const line = asText(value instanceof Error ? String(value) : value);
    printed += line.length + 1;
    if (printed > MOST_OUTPUT) throw new RangeError(`a script may print at most ${MOST_OUTPUT} characters`);
    if (!step.end) step.text += line.endsWith("\n") ? line : `${line}\n`;
  }

  function image(value) {
    const url = value?.image_url ?? (value?.data ? `data:${value.mimeType};base64,${value.data}` : value);
    const [, data = ""] = String(url).split(/^data:image\/(?:png|jpeg|gif|webp);base64,/);
    if (!data || data.length % 4 || /[^A-Za-z0-9+/]/.test(data.replace(/[AQgw]==$|[AEIMQUYcgkosw048]=$/, ""))) {
      throw new TypeError("image() takes the data URL of a PNG, JPEG, GIF or WebP image");
    }
    if (++pictures > MOST_IMAGES) throw new RangeError(`a script may show at most ${MOST_IMAGES} images`);
    step.images.push(String(url));
  }

  function fail(error) {
    if (step.end) return;
    // QuickJS throws null when it lacks even the memory for an error.
    const message = error === null ? "InternalError: out of memory" : asText(error instanceof Error ? String(error) : error);
    const isLimit = /^(InternalError|RangeError: Maximum call stack)/.test(message);
    step.text += `Script error:\n${message.slice(0, 4000).toWellFormed()}\n`;
    step.end = isLimit ? "limit" : "failed";
  }

  const caller = (name) => (input = {}) =>
    new Promise((resolve, reject) => {
      if (tickets >= MOST_CALLS) throw new RangeError(`a script may make at most ${MOST_CALLS} calls`);
      const call = { ticket: tickets + 1, name, input: asText(input), freeform: typeof input === "string" };
      waiting.set(++tickets, { resolve, reject });
      step.calls.push(call);
    });

  Object.assign(globalThis, {
    Date: UtcDate,
    text,
    image,
    notify: (value) => {
      text(value);
      step.yields = true;
    },
    yield_control: () => {
      step.yields = true;
    },
    exit: () => {
      step.end ??= "completed";
      throw new Error("exit");
    },
    store: (key, value) => {
      const [name, json] = [asText(key), stringify(value) ?? "null"];
      const others = Object.entries(store).reduce((sum, [k, v]) => (k === name ? sum : sum + k.length + v.length), 0);
      if (others + name.length + json.length > MOST_STORED) {
        throw new RangeError(`the store holds at most ${MOST_STORED} characters`);
      }
      store[name] = step.stored[name] = json;
    },
    load: (key) => (asText(key) in store ? parse(store[asText(key)]) : undefined),
    setTimeout: (action, delay = 0, ...values) => {
      const due = now + Math.min(Math.max(Math.ceil(delay) || 0, 0), 2 ** 31);
      timers.set(++timerIds, { due, run: () => action(...values) });
      return timerIds;
    },
    clearTimeout: (id) => void timers.delete(id),
  });

  const nextTimer = () =>
    [...timers].reduce((first, timer) => (!first || timer[1].due < first[1].due ? timer : first), null);

  function start({ source, tools, ...given }) {
    [seed, store] = [given.seed, Object.assign(store, given.store)];
    // A tool that does not exist is called all the same, so that the mistake is in the log like any other.
    const known = Object.fromEntries(tools.map(({ name }) => [name, caller(name)]));
    globalThis.tools = new Proxy(known, {
      get: (_, name) => (typeof name === "string" && !["then", "toJSON"].includes(name) ? caller(name) : undefined),
    });
    globalThis.ALL_TOOLS = tools;
    new AsyncFunction(source)().then(() => (step.end ??= "completed"), fail);
  }

  function wake(json) {
    const { now_ms, cause } = parse(json);
    now = Math.max(now, now_ms);
    try {
      if (cause.kind === "start") start(cause);
      if (cause.kind === "settled") {
        const { resolve, reject } = waiting.get(cause.ticket);
        waiting.delete(cause.ticket);
        if (cause.ok) resolve(cause.value);
        else reject(new Error(cause.value));
      }
      if (cause.kind === "timer") {
        const [id, { due, run }] = nextTimer();
        timers.delete(id);
        now = Math.max(now, due);
        run();
      }
    } catch (error) {
      fail(error);
    }
    return "";
  }

  function pause() {
    if (!waiting.size && !timers.size) fail("The script waits for a promise that nothing will settle.");
    const done = { ...step, sleep_ms: timers.size ? Math.max(nextTimer()[1].due - now, 0) : null };
    step = fresh();
    return stringify(done);
  }

  return { wake, pause };
})();

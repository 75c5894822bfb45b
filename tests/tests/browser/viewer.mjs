// Uses the viewer as a person would: `node viewer.mjs SCENARIO PAGE`. tests/it/viewer.rs writes the pages.

import assert from "node:assert/strict";

import { launch, open } from "./chromium.mjs";

const [scenario, file] = process.argv.slice(2);
const browser = await launch();
const { page, problems } = await open(browser, file, { colorScheme: "light" });

const SELECTED = '.row[aria-selected="true"]';
const inspector = page.locator(".inspector");
const sectionOf = (heading) => inspector.locator("section", { has: page.locator("h3", { hasText: heading }) });
const rowOf = (text) => page.locator(".row", { hasText: text }).first();
const frame = () => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));

/** The element has each of these texts. */
async function shows(target, ...texts) {
  await frame();
  const shown = await (typeof target === "string" ? page.locator(target) : target).textContent();
  for (const text of texts) assert.ok(shown.includes(text), `no ${JSON.stringify(text)} in ${shown.slice(0, 3000)}`);
}

async function press(...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

async function follow(address) {
  await page.evaluate((hash) => (location.hash = hash), address);
  await frame();
}

async function isInView(selector) {
  await frame();
  const { y } = await page.locator(selector).first().boundingBox();
  assert.ok(y >= 0 && y < page.viewportSize().height, `${selector} is at ${y}`);
}

/** The elements that reach past the right edge of the window. */
const tooWide = () =>
  page.evaluate(() => {
    const parts = document.querySelectorAll(".top > *, .passage, .tools > *, .tabs > *, .inspector > *, canvas, td");
    const isPast = (part) => part.getBoundingClientRect().right > document.documentElement.clientWidth + 1;
    return [...parts].filter(isPast).map((part) => part.outerHTML.slice(0, 80));
  });

const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

async function search(text) {
  await press("/");
  await page.keyboard.type(text);
  await press("Enter");
}

/** A point of a canvas, in the page, that has one of the theme's colours. */
async function pointOf(canvas, name) {
  await frame();
  const point = await page.locator(canvas).evaluate((element, name) => {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const wanted = getComputedStyle(probe).color.match(/\d+/g).map(Number);
    probe.remove();
    // Chromium warns when one canvas is read again and again.
    const copy = new OffscreenCanvas(element.width, element.height).getContext("2d");
    copy.drawImage(element, 0, 0);
    const { data } = copy.getImageData(0, 0, element.width, element.height);
    const { left, top } = element.getBoundingClientRect();
    for (let at = 0; at < data.length; at += 4) {
      if (![...wanted, 255].every((value, channel) => data[at + channel] === value)) continue;
      return [left + ((at / 4) % element.width) + 1, top + Math.floor(at / 4 / element.width) + 1];
    }
  }, name);
  assert.ok(point, `nothing in ${canvas} has the colour of ${name}`);
  return point;
}

/** Steps through every row of the open list. In some of them it opens everything that the inspector has folded. */
async function stepThroughAll() {
  const rows = Number((await page.locator(".tally").textContent()).match(/([\d,]+) row/)[1].replaceAll(",", ""));
  await press("Home");
  const visited = await page.evaluate(async (rows) => {
    const seen = new Set();
    for (let step = 0; step < rows; step++) {
      if (document.querySelector(".inspector h2"))
        seen.add(document.querySelector('[aria-selected="true"]').dataset.at);
      if (step % Math.ceil(rows / 40) === 0) {
        document.querySelectorAll(".inspector details").forEach((details) => (details.open = true));
        await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      }
      dispatchEvent(new KeyboardEvent("keydown", { key: "j" }));
    }
    return seen.size;
  }, rows);
  assert.equal(visited, rows);
  return rows;
}

const SCENARIOS = {
  async own() {
    await press("d");
    await shows(".inspector .outcome", "Session failed: out of quota", "The quota is used up.");
    await inspector.locator("a.finding", { hasText: "turn-succeeds" }).click();
    await shows(inspector, "turn_ended", "The quota is used up.", "Raw record");
    await page.goBack();

    // A warning is listed under its event's id, which is also a link to it.
    await frame();
    await shows(sectionOf("Warnings").locator("code.quoted").first(), "rm -rf notes.txt");
    assert.ok(!(await page.locator(".debugger").textContent()).includes("`"));
    const id = await sectionOf("Warnings").locator("code").first().textContent();
    await follow(id);
    await shows(inspector, "rm -rf notes.txt", `Event id${id}`);
    await shows(SELECTED, "warning", id);
    await follow("no-such-event");
    await shows(".notice", "no event “no-such-event”");

    // Markup stays text, and a mark that would reorder text is spelt out.
    await rowOf("turn 1").click();
    await shows(sectionOf("Prompt"), "</script><!--<script><img src=x onerror=", "@@DATA@@ \\u{202e}é");
    assert.equal(await page.locator("img").count(), 0);

    await page.locator(".row", { hasText: "cat grüße.txt" }).last().click();
    await shows(".owners", "sessionthread rootturn 1request 4exec");
    await shows(sectionOf("Arguments"), "cat grüße.txt");
    await shows(sectionOf("Output"), "hello new world");
    await sectionOf("Raw records").locator("summary", { hasText: "call_finished" }).click();
    await shows(sectionOf("Raw records"), '"exit_code": 0');
    await press("h");
    await shows(SELECTED, "exec text(");
    const before = await page.locator(".row").count();
    await press("h");
    assert.equal(await page.locator(".row").count(), before - 1);

    await follow("request:2");
    await shows(sectionOf("What changed since request 1"), "added at the end", "A note.");
    await shows(sectionOf("What the model saw"), "as sent", "Fix the greeting.", "A note.");
    await press("]");
    await shows(sectionOf("What changed since request 2"), "The conversation is the same.");
    await follow("request:7");
    await shows(sectionOf("What changed since request 6"), "removed", "A summary of the work.");
    assert.ok(!(await sectionOf("What the model saw").textContent()).includes("A note."));

    for (const [kind, title] of [
      ["code_cell", "exec"],
      ["compaction", "compaction"],
      ["approval", "approval"],
      ["inference", "request"],
    ]) {
      await page.mouse.click(...(await pointOf(".lanes canvas", kind)));
      await shows(".heading h2", title);
    }
    await pointOf(".plot canvas", "cached");
    await page.mouse.click(...(await pointOf(".plot canvas", "compaction")));
    await shows(".heading h2", "compaction");
    await shows(sectionOf("Summary"), "A summary of the work.");

    await page.getByRole("button", { name: "Files" }).click();
    await rowOf("grüße.txt").click();
    await shows(".inspector .line.removed", "hello old world");
    assert.deepEqual(await inspector.locator(".line.added em").allTextContents(), ["new"]);

    // The search reads outputs, which no row shows.
    await press("1", "o", "/");
    await page.keyboard.type("a NOTE.");
    await press("Enter");
    await shows(".tally", "1 result");
    await shows(SELECTED, "cat notes.txt");
    await shows(inspector.locator("mark").first(), "A note.");
    await press("/", "Escape", "Home", "n");
    await shows(SELECTED, "turn 1");
    await press("n");
    await shows(SELECTED, "exit 3");
    await page.reload();
    await shows(SELECTED, "exit 3");

    const light = await ground();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await ground(), light);
    await pointOf(".lanes canvas", "inference");
    await press("t");
    assert.equal(await ground(), light);
    await SCENARIOS.any();
  },

  async threads() {
    await press("d");
    await sectionOf("Warnings").locator("a", { hasText: "The reviewer's request is wrong." }).click();
    await shows(".owners", "spawn_agent", "thread agent_1", "exec_command", "approval");
    await rowOf("(review)").click();
    await shows(sectionOf("What changed"), "the first request of its conversation");
    await sectionOf("What the model saw").locator("summary").last().click();
    await shows(sectionOf("What the model saw"), "1 item, as sent", "rm -rf build");
    await page.mouse.click(...(await pointOf(".lanes canvas", "hook")));
    await shows(sectionOf("Standard error"), "seen");
    await rowOf("echo from the child").click();
    await shows(".owners", "spawn_agent", "thread");
    // The child has a lane of its own below the root's, and a click on its name selects it.
    const { x, y, height } = await page.locator(".lanes canvas").boundingBox();
    await page.mouse.click(x + 20, y + height - 6);
    await shows(".heading h2", "thread agent_1");
    await SCENARIOS.any();
  },

  async long() {
    assert.ok((await page.locator(".passage").count()) < 200);
    await follow("conversation/c1999");
    await shows(".passage.current", "cat part1999.txt");
    await isInView(".passage.current");
    await page.goto(page.url().replace(/#.*/, ""));
    await page.waitForSelector("html[data-ready]");
    await press("2", "End");
    await shows(SELECTED, "session_stopped");
    assert.ok(Number(await page.locator(`${SELECTED} .margin`).textContent()) >= 10_000);
    assert.ok((await page.locator(".debugger *").count()) < 2_000);
    await follow("request:2000");
    await shows(sectionOf("What the model saw"), "3,999 items");
    await press("1", "/");
    await page.keyboard.type("part1234.txt");
    await press("Enter");
    await shows(sectionOf("Output"), "1234");
  },

  async conversation() {
    await shows(page.locator(".is-prompt").first(), "Fix it.");
    assert.equal(await page.locator(".debugger").count(), 0);
    const answer = page.locator(".is-answer").first();
    const texts = (tag) => answer.locator(`.markdown ${tag}`).allTextContents();
    const tags = ["h3", "strong", "code", "ol li", "td", "pre", "a"];
    const expected = [["Result"], ["fixed"], ["a<b>.py"], ["one", "two"], ["1", "x"], ["make test\n"], ["docs"]];
    assert.deepEqual(await Promise.all(tags.map(texts)), expected);
    await shows(answer, "<img src=x onerror=alert(1)>", "[image: cat (https://example.test/cat.png)]");
    assert.equal(await page.locator("img, a[href^=javascript]").count(), 0);

    // A call is one line until it is opened, and a finding is where it happened.
    const call = page.locator(".is-call").first();
    assert.ok(!(await call.textContent()).includes("Output"));
    await call.locator("summary").click();
    await shows(call, "seq 300", "Output");
    await shows(page.locator(".is-call").last(), "call-runs-once");
    await press("n");
    await shows(".passage.current", "record-is-intact");

    await search("NEEDLE");
    await shows(".results", "1 result");
    await shows(".passage.current .markdown mark", "needle");
    await isInView(".passage.current .markdown mark");
    await press("Escape", "j");
    assert.equal(await page.locator("mark").count(), 0);
    await shows(".passage.current", "Go on.");

    await call.locator("a.place").click();
    await shows(".heading h2", "Bash");
    await press("c");
    await shows(".passage.current", "seq 300");
  },

  async reading() {
    for (const query of ['say "hello"', "error: no linker"]) {
      await search(query);
      await shows(".results", "1 result");
      assert.equal(await page.locator(".passage.current .body mark").count(), 1, query);
      await press("Escape");
    }
    await search("needle");
    await shows(".results", "1 result");
    assert.equal(await page.locator(".diff mark").count(), 2);
    await press("Escape");

    // The keys and Back go on from where the reader has scrolled to.
    const prompt = page.locator(".is-prompt", { hasText: "Prompt 15." });
    await prompt.evaluate((element) => element.scrollIntoView({ block: "start" }));
    await press("j");
    assert.match(await page.locator(".passage.current").textContent(), /Prompt 1[56]\./);
    await page.locator(".is-prompt", { hasText: "Prompt 3." }).locator("a.place").click();
    await page.locator(".debugger").waitFor();
    await page.goBack();
    await page.locator(".passage.current", { hasText: "Prompt 3." }).waitFor();
  },

  async manners() {
    await press("o");
    await inspector.locator("a.finding", { hasText: "record-is-intact" }).click();
    await shows(inspector, "No event comes from this line", "record-is-intact", '{"type": "torn');
    await shows(SELECTED, "no event");
    await search("haystack");
    await shows(inspector, "line 2", "A haystack");

    // Esc ends a search after Enter too.
    await press("Escape", "1");
    assert.equal(await page.getByRole("searchbox").inputValue(), "");
    await shows(".tally", "rows");

    await search("needle");
    await shows(sectionOf("Response").locator("details[open] pre mark"), "needle");
    await press("Escape");

    await rowOf("seq 300").click();
    await sectionOf("Output").getByRole("button", { name: "Show all" }).press("Enter");
    await shows(":focus", "299");
    assert.equal(await sectionOf("Output").locator(":focus").count(), 1);

    // Back returns from each jump, and from a run of steps at once.
    await follow("request:1");
    await page.locator(".list").focus();
    await press("]", "]", "k", "k", "k");
    for (const title of ["request 3", "request 2", "request 1"]) {
      await page.goBack();
      await inspector.locator(".heading h2", { hasText: title }).waitFor();
    }

    const light = await ground();
    await press("t");
    await page.reload();
    await page.waitForSelector("html[data-ready]");
    assert.notEqual(await ground(), light);
  },

  async nested() {
    assert.ok(!(await page.locator(".conversation").textContent()).includes("cat stats.py"));
    await search("one too small");
    await shows(".passage.current", "Agent", "one too small");
    await press("n");
    await shows(".sub-agent[open]", "Review the file stats.py", "cat stats.py");
    await shows(".sub-agent .passage.current", "The divisor is one too small.");
  },

  async narrow() {
    await shows(".conversation .line.added", "hello new world");
    for (const width of [640, 380]) {
      await page.setViewportSize({ width, height: 800 });
      for (const address of ["conversation", "overview", "request:2"]) {
        await follow(address);
        assert.deepEqual(await tooWide(), [], `${address} at ${width}`);
      }
      assert.ok((await page.locator(".top .run").boundingBox()).width > width / 2);
    }
  },

  async list() {
    const column = (name) => page.locator(`td.of-${name}`).allTextContents();
    await shows(".top", "9 sessions", "$");
    await page.getByRole("button", { name: "Agent" }).click();
    assert.deepEqual((await column("agent")).slice(-3), ["claude-code", "pi", "qwen"]);
    await page.getByRole("button", { name: "Turns" }).click();
    assert.deepEqual((await column("turns")).slice(0, 4), ["2", "2", "2", "1"]);
    await press("/");
    await page.keyboard.type("BUG note");
    await shows(".top", "2 of 9 sessions");
    await page.getByRole("combobox", { name: "agent" }).selectOption("pi");
    assert.deepEqual(await column("agent"), ["pi"]);

    await page.locator("td a").click();
    await shows(page.locator(".is-answer").last(), "The bug is noted in NOTES.md.");
    await shows(".figures", "$");
    await page.getByRole("link", { name: "Sessions" }).click();
    await shows(page.getByRole("status").filter({ hasText: "sessions" }), "1 of 9 sessions");
    await page.setViewportSize({ width: 380, height: 800 });
    assert.deepEqual(await tooWide(), []);
  },

  async pair() {
    await shows(".difference h2", "First difference: tool output");
    await shows(".difference .line.removed", "A note.");
    await shows(".difference .line.added", "Another note.");
    const halves = page.locator(`${SELECTED} .half`);
    for (const side of [0, 1]) await shows(halves.nth(side), "cat notes.txt");
    assert.equal(await page.locator(".lanes").count(), 2);
    await halves.nth(1).click();
    assert.match(page.url(), /#b\/\d+$/);
    await page.reload();
    await shows(sectionOf("Output"), "Another note.");
    await press("o");
    await shows(".totals", "Run ARun B", "Outcomefailedfailed");
    await stepThroughAll();
  },

  async any() {
    await press("o");
    await shows(".inspector .outcome", "Session");
    await press("1");
    assert.ok((await stepThroughAll()) > 5);
    await press("x", "+", "+", "-", "0", "3");
    await stepThroughAll();
    await press("2", "End", "PageUp", "k");
    await shows(inspector, "Raw record");
    await pointOf(".lanes canvas", "call");
    await pointOf(".plot canvas", "context");
  },
};

try {
  await SCENARIOS[scenario]();
} finally {
  await browser.close();
  if (problems.length > 0) console.error(problems.join("\n"));
}
assert.deepEqual(problems, []);

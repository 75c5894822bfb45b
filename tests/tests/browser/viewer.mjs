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
    await shows(".outcome", "Session failed: out of quota", "The quota is used up.");
    await page.locator("a.finding", { hasText: "turn-succeeds" }).click();
    await shows(inspector, "turn_ended", "The quota is used up.", "Raw record");
    await page.goBack();

    // A warning is listed under its event's id, which is also a link to it.
    await frame();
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

    await page.getByRole("button", { name: "Files" }).click();
    await rowOf("grüße.txt").click();
    await shows(".line.removed", "hello old world");
    assert.deepEqual(await page.locator(".line.added em").allTextContents(), ["new"]);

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

    const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await ground();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await ground(), light);
    await pointOf(".lanes canvas", "inference");
    await press("t");
    assert.equal(await ground(), light);
    await SCENARIOS.any();
  },

  async threads() {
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
    await press("2", "End");
    await shows(SELECTED, "session_stopped");
    assert.ok(Number(await page.locator(`${SELECTED} .margin`).textContent()) >= 10_000);
    assert.ok((await page.locator("*").count()) < 2_000);
    await follow("request:2000");
    await shows(sectionOf("What the model saw"), "3,999 items");
    await press("1", "/");
    await page.keyboard.type("part1234.txt");
    await press("Enter");
    await shows(sectionOf("Output"), "1234");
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
    await shows(".outcome", "Session");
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

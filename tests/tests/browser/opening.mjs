// Times a page for benches/figures/viewer.rs: `node opening.mjs PAGE` prints milliseconds as JSON.

import { launch, open } from "./chromium.mjs";

const RUNS = 5;
const FRAMES = 240;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The time of each frame while the list of events is scrolled by 150 pixels a frame. */
async function scroll(frames) {
  const list = document.querySelector(".list");
  const times = [];
  let last = await new Promise(requestAnimationFrame);
  while (times.length < frames) {
    list.scrollTop += 150;
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return times;
}

const browser = await launch();
const [openings, frames] = [[], []];
for (let run = 0; run < RUNS; run++) {
  const { page, problems } = await open(browser, process.argv[2]);
  openings.push(await page.evaluate(() => Number(document.documentElement.dataset.ready)));
  await page.keyboard.press("2");
  frames.push(...(await page.evaluate(scroll, FRAMES)));
  await page.close();
  if (problems.length > 0) throw new Error(problems.join("\n"));
}
await browser.close();
frames.sort((a, b) => a - b);
console.log(JSON.stringify({ open: median(openings), frame: frames[Math.floor(frames.length * 0.95)] }));

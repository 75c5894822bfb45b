// Opens a local page in headless Chromium, and notes each error and each request that it causes.

import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND",
];

export async function launch() {
  const { ROLLBOOK_PLAYWRIGHT, ROLLBOOK_CHROMIUM, PATH } = process.env;
  if (!ROLLBOOK_PLAYWRIGHT) throw new Error("set ROLLBOOK_PLAYWRIGHT to the folder of the npm package playwright-core");
  const onPath = PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = ROLLBOOK_CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("install chromium, or name it in ROLLBOOK_CHROMIUM");
  const { chromium } = createRequire(import.meta.url)(ROLLBOOK_PLAYWRIGHT);
  return chromium.launch({ executablePath, args: QUIET });
}

/** Gives the page once it has drawn itself, and the list to which its problems are added. */
export async function open(browser, file, options = {}) {
  const address = pathToFileURL(resolve(file)).href;
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, offline: true, ...options });
  const problems = [];
  // The bound is only there so that a failure does not hang.
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => problems.push(`${message.type()}: ${message.text()}`));
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("request", (request) => {
    const url = request.url();
    if (url.split(/[?#]/)[0] !== address && !url.startsWith("data:")) problems.push(`request: ${url}`);
  });
  await page.goto(address);
  if (problems.length > 0) throw new Error(problems.join("\n"));
  await page.waitForSelector("html[data-ready]");
  return { page, problems };
}

// Drives the page in headless Chromium. SONDE is the path of the binary that writes it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
/** @import { Page } from "playwright-core" */

const ROW_HEIGHT = 18;
const folder = mkdtempSync(join(tmpdir(), "sonde-page-"));
const candidates = (process.env.PATH ?? "").split(delimiter).map((directory) => join(directory, "chromium"));
const browser = await chromium.launch({
  executablePath: candidates.find(existsSync),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

/**
 * Opens the page for one profile, or for the difference of two, and fails if it ever reports an
 * error, opens a dialog or asks for another file.
 * @param {string[]} profiles
 * @param {(page: Page) => Promise<void>} check
 */
async function withPage(profiles, check) {
  const files = profiles.map((text, index) => {
    writeFileSync(join(folder, `${index}`), text);
    return join(folder, `${index}`);
  });
  const html = join(folder, "page.html");
  const inputs = files.length > 1 ? ["--diff", ...files] : files;
  execFileSync(process.env.SONDE ?? "sonde", ["report", ...inputs, "-o", html], { stdio: "pipe" });

  const page = await browser.newPage({ viewport: { width: 1200, height: 900 } });
  /** @type {string[]} */
  const mishaps = [];
  page.on("pageerror", (error) => mishaps.push(error.message));
  page.on("console", (message) => mishaps.push(message.text()));
  page.on("dialog", (dialog) => mishaps.push(dialog.message()));
  page.on("request", (request) => request.url() === `file://${html}` || mishaps.push(request.url()));
  await page.goto(`file://${html}`);
  await page.locator("#summary", { hasNotText: "Loading" }).waitFor();
  await check(page);
  await page.close();
  assert.deepEqual(mishaps, []);
}

/**
 * The first text of each cell of a table.
 * @param {Page} page
 * @param {string} id
 */
function rows(page, id) {
  return page.locator(`#${id} tr`).evaluateAll((all) =>
    all.map((row) => [...row.children].map((cell) => [...cell.childNodes].find((n) => n.textContent)?.textContent).join(" ")),
  );
}

/**
 * Points at a row of the flame graph, some way across it, and returns the tip that shows.
 * @param {Page} page
 * @param {number} depth
 * @param {number} across From 0 to 1.
 */
async function pointAt(page, depth, across) {
  const box = await page.locator("#flame").boundingBox();
  assert(box);
  await page.mouse.move(box.x + box.width * across, box.y + (depth + 0.5) * ROW_HEIGHT);
  return (await page.locator("#tip div").allTextContents()).slice(0, 2).join(": ");
}

const STACKS = "main;load;read 30\nmain;walk;walk;walk;read 50\nmain;walk 20\n";

test("a click zooms in, and Escape zooms out", () =>
  withPage([STACKS], async (page) => {
    assert.equal(await pointAt(page, 2, 0.9), "walk: 70 samples · 70.0% of all");
    assert.equal(await pointAt(page, 2, 0.1), "load: 30 samples · 30.0% of all");
    await page.mouse.down();
    await page.mouse.up();
    assert.equal(await pointAt(page, 3, 0.9), "read: 30 samples · 30.0% of all");
    await page.keyboard.press("Escape");
    assert.equal(await pointAt(page, 3, 0.5), "walk: 50 samples · 50.0% of all");
  }));

test("inversion merges a function's callers under it", () =>
  withPage([STACKS], async (page) => {
    await page.click("#invert");
    assert.equal(await pointAt(page, 1, 0.1), "read: 80 samples · 80.0% of all");
    assert.equal(await pointAt(page, 2, 0.7), "load: 30 samples · 30.0% of all");
    assert.equal(await pointAt(page, 2, 0.9), "main: 20 samples · 20.0% of all");
  }));

test("search and the tables count a recursive sample once", () =>
  withPage([STACKS], async (page) => {
    assert.deepEqual(await rows(page, "functions"), ["80 80 read", "20 70 walk", "0 100 main", "0 30 load"]);
    await page.fill("#search", "^wa|[");
    assert.equal(await page.textContent("#matched"), "0.0% matched");
    await page.fill("#search", "^wa");
    assert.equal(await page.textContent("#matched"), "70.0% matched");
    await page.click("#functions tr");
    assert.deepEqual(await rows(page, "callers"), ["70 main", "50 walk"]);
    assert.deepEqual(await rows(page, "callees"), ["50 read", "50 walk"]);
  }));

/** Thread 11 runs `early` for a second and then `late` for one. Thread 12 runs `steady` throughout. */
function timedSamples() {
  let text = "";
  for (let slice = 0; slice < 100; slice++) {
    const time = (500.01 + slice * 0.02).toFixed(6);
    text += `app 10/11 ${time}: cpu-clock:\n\t1 ${slice < 50 ? "early" : "late"} (/app)\n\n`;
    text += `app 10/12 ${time}: cpu-clock:\n\t2 steady (/app)\n\n`;
  }
  return text;
}

test("the heat map's selection and the thread filter redraw the graph", () =>
  withPage([timedSamples()], async (page) => {
    const box = await page.locator("#heat").boundingBox();
    assert(box);
    // From the foot of the second column to half way up it.
    await page.mouse.move(box.x + box.width * 0.8, box.y + 103);
    await page.mouse.down();
    await page.mouse.move(box.x + box.width * 0.8, box.y + 55);
    await page.mouse.up();
    assert.equal(await page.textContent("#range"), "1.00 s to 1.50 s");
    assert.equal(await pointAt(page, 2, 0.1), "late: 25 samples · 50.0% of all");

    await page.selectOption("#threads", { label: "app (11) · 50.0%" });
    assert.equal(await pointAt(page, 2, 0.9), "late: 25 samples · 100.0% of all");
    await page.click("#clear-range");
    assert.deepEqual(await rows(page, "functions"), ["50 50 early", "50 50 late", "0 100 app"]);
  }));

test("a difference shows what went away too", () =>
  withPage(["main;old 40\nmain;kept 10\n", "main;kept 30\n"], async (page) => {
    assert.deepEqual(await rows(page, "functions"), ["0 0 −40 old", "30 30 +20 kept", "0 30 0 main"]);
    await page.selectOption("#side", "before");
    assert.equal(await pointAt(page, 2, 0.9), "old: 40 samples · 80.0% of all");
  }));

test("hostile names stay text", () => {
  const name = `</script><img src=x onerror=alert(1)><script>alert("2")</script>`;
  return withPage([`${name};${name} 1\n`], async (page) => {
    assert.equal(await pointAt(page, 2, 0.5), `${name}: 1 sample · 100.0% of all`);
    assert.deepEqual(await rows(page, "functions"), [`1 1 ${name}`]);
    assert.equal(await page.locator("img").count(), 0);
  });
});

test("a deep stack scrolls to its end", () =>
  withPage([`${"down;".repeat(1000)}bottom 1\n`], async (page) => {
    await page.click("#invert");
    assert.match(await pointAt(page, 1, 0.5), /^bottom:/);
    await page.click("#invert");
    await page.locator("#flame-scroller").evaluate(async (scroller) => {
      for (let top = -1; top !== scroller.scrollTop; ) {
        top = scroller.scrollTop;
        scroller.scrollTop = 1e6;
        await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
      }
    });
    const height = await page.locator("#flame").evaluate((canvas) => canvas.clientHeight);
    assert.match(await pointAt(page, height / ROW_HEIGHT - 1, 0.5), /^bottom:/);
  }));

test("an empty profile still opens", () =>
  withPage([""], async (page) => assert.equal(await page.textContent("#summary"), "0 samples")));

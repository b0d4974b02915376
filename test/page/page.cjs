// Drives the pages that scripts/test-page has made, in headless Chromium.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { after, before, test } = require("node:test");
const { chromium } = require("playwright-core");

const NASTY = "</script><script>window.broken=1</script>";
let browser;

before(async () => {
  browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
});
after(() => browser.close());

// Fails if the page logs anything, or asks for anything but itself.
async function withPage(name, options, use) {
  const page = await browser.newPage(options);
  const url = `file://${process.env.PAGES}/${name}.html`;
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("request", (request) => request.url() === url || complaints.push(request.url()));
  await page.goto(url);
  await use(page);
  assert.deepEqual(complaints, []);
  await page.close();
}

const frame = (page, text) => page.locator("#flame").getByRole("button", { name: text });
const focused = (page) => page.evaluate(() => document.activeElement.title);
const widthOf = async (locator) => (await locator.boundingBox()).width;

test("traced text stays text", () =>
  withPage("report", {}, async (page) => {
    for (const section of ["#findings", "#statistics", "#triggers"]) {
      assert.ok((await page.textContent(section)).includes(NASTY), section);
    }
    assert.equal(await frame(page, NASTY).count(), 1);
    assert.equal(await page.locator("b, img").count(), 0);
    assert.equal(await page.evaluate(() => [window.broken, document.scripts.length].join()), ",1");
  }));

test("a click zooms in, and the button zooms out", () =>
  withPage("report", {}, async (page) => {
    await frame(page, "Staged.early/1").click();
    assert.equal(await widthOf(frame(page, "Staged.early/1")), await widthOf(page.locator("#flame")));
    assert.equal(await frame(page, NASTY).count(), 0);
    await page.click("#zoom-out");
    assert.equal(await frame(page, NASTY).count(), 1);
  }));

test("a search marks frames, and gives their share", () =>
  withPage("report", {}, async (page) => {
    await page.fill("#search", " staged.LEAF ");
    assert.equal(await page.locator("#flame .match").count(), 2);
    assert.match(await page.textContent("#matched"), /^[1-9]\d?\.\d% matches$/);
  }));

test("bottom-up joins the calls of one function", () =>
  withPage("report", {}, async (page) => {
    await page.check("#bottom-up");
    assert.equal(await frame(page, "Staged.leaf/1").count(), 1);
  }));

test("a stretch narrows the flame graph, by mouse and by keyboard", () =>
  withPage("report", {}, async (page) => {
    const chart = page.locator(".chart svg").first();
    await chart.scrollIntoViewIfNeeded();
    const { x, y, width } = await chart.boundingBox();
    // The call with the nasty name ends the trace, and the early one ends well before it.
    await page.mouse.move(x + 1, y + 10);
    await page.mouse.down();
    await page.mouse.move(x + width * 0.8, y + 10);
    await page.mouse.up();
    assert.deepEqual([await frame(page, "Staged.early/1").count(), await frame(page, NASTY).count()], [1, 0]);
    await page.press("#to", "End");
    assert.equal(await frame(page, NASTY).count(), 1);
  }));

test("the keyboard moves among frames, and zooms", () =>
  withPage("report", {}, async (page) => {
    await page.focus("#bottom-up");
    for (const key of ["Tab", "ArrowDown"]) await page.keyboard.press(key);
    assert.match(await focused(page), /^Staged.run\/2/);
    for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
    assert.equal(await frame(page, "Staged.leaf/1").count(), 1);
    await page.keyboard.press("Escape");
    assert.equal(await frame(page, "Staged.leaf/1").count(), 2);
  }));

test("a diff shows what has grown in red", () =>
  withPage("diff", {}, async (page) => {
    const colour = await frame(page, NASTY).evaluate((button) => getComputedStyle(button).backgroundColor);
    const [red, , blue] = colour.match(/\d+/g).map(Number);
    assert.ok(red > blue, colour);
  }));

for (const [colorScheme, width] of [["light", 1400], ["dark", 380]]) {
  test(`nothing sticks out of a ${colorScheme} window of ${width} pixels`, () =>
    withPage("report", { colorScheme, viewport: { width, height: 800 } }, async (page) => {
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
      await page.screenshot({ path: `${process.env.PAGES}/report-${colorScheme}.png`, fullPage: true });
    }));
}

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
    // The early call ends well before the one with the nasty name, so the drag goes just as far as that.
    await page.mouse.move(x + 1, y + 10);
    await page.mouse.down();
    for (let dragged = 20; dragged < width; dragged += 10) {
      await page.mouse.move(x + dragged, y + 10);
      if ((await frame(page, "Staged.early/1").count()) > 0) break;
    }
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

test("the view outlasts a reload, and goes back and forward with its controls", () =>
  withPage("report", {}, async (page) => {
    const shown = async () => [
      await frame(page, NASTY).count(),
      await page.isChecked("#bottom-up"),
      await page.inputValue("#search"),
    ];
    await frame(page, "Staged.early/1").click();
    await page.fill("#search", "leaf");
    await page.reload();
    assert.deepEqual(await shown(), [0, false, "leaf"]);
    await page.check("#bottom-up");
    await page.goBack();
    assert.deepEqual(await shown(), [0, false, "leaf"]);
    await page.goBack();
    await page.goBack();
    assert.deepEqual(await shown(), [1, false, ""]);
    await page.goForward();
    assert.deepEqual(await shown(), [0, false, ""]);
  }));

test("a chart gives its value and time, by pointer and by keyboard", () =>
  withPage("report", {}, async (page) => {
    const chart = page.locator(".chart", { hasText: "Run queue" });
    await chart.locator("svg").hover();
    assert.match(await chart.locator("output").textContent(), /^\d+ at [\d.]+m?s$/);
    await page.mouse.move(0, 0);
    assert.match(await chart.locator("output").textContent(), /^\d+ to \d+$/);
    await chart.locator("svg").press("ArrowRight");
    assert.match(await chart.locator("output").textContent(), / at /);
  }));

test("only a drag across a chart narrows the flame graph, which then says so", () =>
  withPage("report", { hasTouch: true, viewport: { width: 390, height: 800 } }, async (page) => {
    const session = await page.context().newCDPSession(page);
    const swipe = async (right, down) => {
      await page.locator(".chart svg").first().scrollIntoViewIfNeeded();
      const { x, y } = await page.locator(".chart svg").first().boundingBox();
      const touch = (type, part) => {
        const touchPoints = type === "touchEnd" ? [] : [{ x: x + 20 + part * right, y: y + 20 + part * down }];
        return session.send("Input.dispatchTouchEvent", { type, touchPoints });
      };
      await touch("touchStart", 0);
      for (const part of [0.25, 0.5, 0.75, 1]) await touch("touchMove", part);
      await touch("touchEnd");
      await page.evaluate(() => new Promise(requestAnimationFrame));
      return page.isVisible("#narrowed");
    };
    assert.deepEqual([await swipe(1, 0), await swipe(120, 0)], [false, true]);
    await page.click("#widen");
    assert.equal(await swipe(6, -90), false);
  }));

test("a search leads to its matches", () =>
  withPage("report", {}, async (page) => {
    await page.fill("#search", "leaf");
    await page.press("#search", "Enter");
    assert.equal(await widthOf(frame(page, "Staged.leaf/1")), await widthOf(page.locator("#flame")));
  }));

test("a finding leads to its chain of waits and to its function, and its command can be taken by keyboard", () =>
  withPage("waiting", {}, async (page) => {
    const finding = page.locator(".findings > li").first();
    await finding.getByRole("link", { name: "Waiting" }).click();
    assert.match(await page.textContent(".chain"), /20 .*wait.*staged_server.*Staged.wait\/0/s);
    assert.ok((await page.locator("#waits .wanted").count()) > 0);
    await finding.getByRole("link", { name: "Staged.wait/0" }).click();
    assert.equal(await page.locator("#flame .match").count(), 1);
    await finding.locator(".copy").press("Enter");
    assert.match(await page.evaluate(() => getSelection().toString()), /^ferrotrace /);
  }));

test("a reason that is cut can be opened", () =>
  withPage("report", {}, async (page) => {
    await page.press("summary", "Enter");
    assert.match(await page.innerText("details"), /99, 100\]/);
  }));

test("a diff shows what has grown in red, and the noise in grey", () =>
  withPage("diff", {}, async (page) => {
    const colour = async (name) =>
      (await frame(page, name).evaluate((button) => getComputedStyle(button).backgroundColor))
        .match(/\d+/g)
        .map(Number);
    const [red, , blue] = await colour("Staged.grown/1");
    await page.fill("#search", "steady");
    await page.press("#search", "Enter");
    await page.fill("#search", "");
    const grey = await colour("Staged.steady/1");
    assert.ok(red > blue + 50, `${red} ${blue}`);
    assert.equal(new Set(grey).size, 1);
    assert.match(await page.locator(".noise", { hasText: "Staged.steady/1" }).textContent(), /\(noise\)/);
  }));

for (const [colorScheme, width] of [
  ["light", 1400],
  ["dark", 380],
]) {
  test(`nothing sticks out of a ${colorScheme} window of ${width} pixels`, () =>
    withPage("report", { colorScheme, viewport: { width, height: 800 } }, async (page) => {
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
      await page.screenshot({ path: `${process.env.PAGES}/report-${colorScheme}.png`, fullPage: true });
    }));
}

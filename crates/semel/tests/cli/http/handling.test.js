// The dashboard under hasty hands, with long names, on a phone, and while things change behind it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { api, button, errors, open, page, photograph, press, row, sees } from "./browser.js";

const LONG = "billing.europe.monthly-statements.reminders-for-customers-with-direct-debit";
const send = (method, path, body) => api(path, { method, body: JSON.stringify(body) });
const read = async (path) => (await api(path)).json();
const dialog = page.getByRole("dialog");

/** Clicks, and clicks the same place again as soon as the page has answered the first click. */
async function clickTwice(target, answered) {
  await target.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await target.boundingBox();
  await page.evaluate(() => addEventListener("click", (event) => (window.firstClickAt = event.timeStamp), { once: true }));
  await page.mouse.click(x + width / 2, y + height / 2);
  await answered();
  // However slow this machine was, the second click carries a time 200 ms after the first.
  await page.evaluate(([clientX, clientY]) => {
    const click = new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1, clientX, clientY });
    Object.defineProperty(click, "timeStamp", { value: window.firstClickAt + 200 });
    const realFetch = window.fetch;
    window.fetch = (url, options) => ((window.changed ||= options.method !== undefined && options.method !== "GET"), realFetch(url, options));
    document.elementFromPoint(clientX, clientY).dispatchEvent(click);
    window.fetch = realFetch;
  }, [x + width / 2, y + height / 2]);
  assert.ok(!await page.evaluate(() => window.changed));
}

test("a double click is one action", async () => {
  await open("dead-letters/charges");
  await clickTwice(button("Retry", row("dead-4")), () => row("dead-4").waitFor({ state: "detached" }));
  await open("queues");
  await clickTwice(button("Pause", row("reports")), () => button("Resume", row("reports")).waitFor());
  assert.deepEqual([(await read("queues/charges")).counts.failed, (await read("queues/reports")).paused], [3, true]);
});

test("dead letters stay with their queue, and a job that was given up has its own reason", async () => {
  await open("dead-letters");
  assert.match(page.url(), /dead-letters\/charges$/);
  await row("dead-1").getByText("No retry can help").waitFor();
  const retried = await send("POST", "queues/charges/dead-letters/retry?reason=max_attempts_exceeded");
  assert.deepEqual(await retried.json(), { count: 0 });
  await button("Retry all").click();
  await dialog.getByText("includes 3 jobs whose worker said").waitFor();
  await press("Escape");
});

test("deleting and unblocking say what becomes of the jobs that wait", async () => {
  await open("jobs/part-1");
  await button("Delete").click();
  await dialog.getByText("1 job waits for it").waitFor();
  await button("Delete", dialog).click();
  await page.getByText("Deleted the job").waitFor();
  await open("jobs/whole");
  await button("Unblock").click();
  await dialog.getByText("stays blocked by 1 job").waitFor();
  await button("Unblock", dialog).click();
  await page.getByText("The job still waits for 1 job").waitFor();
});

test("lists are in running order, open at their top, and fall back from an emptied page", async () => {
  await send("POST", "queues/mail/jobs", { name: "urgent", priority: 9 });
  await open("queues/mail");
  await page.locator("tbody tr").first().getByText("urgent").waitFor();
  await page.getByRole("link", { name: "Next", exact: true }).click();
  await page.getByText("51–100 of 120").waitFor();
  assert.ok((await page.locator("tbody tr").first().boundingBox()).y > 0);
  await open("queues/mail?offset=150");
  await page.getByText("101–120 of 120").waitFor();
});

test("limits and delays are refused in plain words, and nothing of them is saved", async () => {
  await open("queues/pages");
  await button("Limits").click();
  await dialog.getByLabel("Concurrency").fill("0");
  await dialog.getByLabel("Rate").fill("5/1m");
  await press("Enter");
  await dialog.getByText("Pause the queue instead").waitFor();
  await dialog.getByLabel("Concurrency").fill("3");
  for (const [rate, words] of [["7/1m/3", "is not a rate"], ["0/1m", "rate of 0"], ["5000000000/1m", "up to 1,000,000,000"], ["1/400d", "The most is 365d"]]) {
    await dialog.getByLabel("Rate").fill(rate);
    await press("Enter");
    await dialog.getByText(words).waitFor();
  }
  await page.route("**/rate-limit", (request) => request.fulfill({ status: 503 }), { times: 1 });
  await dialog.getByLabel("Rate").fill("5/1m");
  await press("Enter");
  await dialog.getByText("answered 503").waitFor();
  const { rateLimit, concurrencyLimit } = await read("queues/pages");
  assert.deepEqual([rateLimit, concurrencyLimit], [null, null]);
  await press("Escape");
});

test("long names are whole, and every control is on the screen", async () => {
  await send("POST", `queues/${LONG}/jobs`, { delay: 3_600_000 });
  await send("POST", `queues/${LONG}/pause`);
  await send("PUT", `queues/${LONG}/rate-limit`, { max: 100, duration: 60_000 });
  for (const name of [`${LONG}-1`, `${LONG}-2`]) await send("PUT", `schedules/${name}`, { queue: LONG, schedule: "0 3 29 2 *", data: {} });
  const hidden = () => page.evaluate(() => [...document.querySelectorAll("#top a, main :is(a, button, .badge, td), dialog button")]
    .filter((element) => element.checkVisibility() && !element.closest(".wide, .job, .tree"))
    .filter((element) => element.getBoundingClientRect().right > innerWidth || element.scrollWidth > element.clientWidth + 1)
    .map((element) => element.textContent));
  for (const width of [1280, 390]) {
    await page.setViewportSize({ width, height: 800 });
    for (const address of ["queues", `queues/${LONG}?state=delayed`, "dead-letters", "jobs/whole", "workers", "schedules"]) {
      await open(address);
      assert.deepEqual(await hidden(), [], `${address} at ${width}`);
      await photograph(`${address}-${width}`);
    }
    await button("Delete", row(`${LONG}-2`)).click();
    await dialog.waitFor();
    assert.deepEqual(await hidden(), []);
    await photograph(`question-${width}`);
    await press("Escape");
  }
});

test("schedules and workers are found by a filter, and show when and where", async () => {
  await page.getByLabel("Filter schedules").fill("NIGHT");
  await row(`${LONG}-1`).waitFor({ state: "detached" });
  await row("nightly").getByText(/29 Feb 20\d\d/).waitFor();
  await open("workers");
  await page.getByLabel("Filter workers").fill("web-2");
  await page.getByText("No worker has such a name").waitFor();
});

test("a broker that hangs is seen wherever the page is scrolled, and so is its return", async () => {
  await open("queues/mail");
  await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  const held = [];
  await page.route("**/*", (request) => held.push(request));
  const banner = page.getByText("The broker does not answer");
  await banner.waitFor();
  assert.ok((await banner.boundingBox()).y >= 0);
  await sees("button", "Not live");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await Promise.allSettled(held.map((request) => request.abort()));
  await sees("button", "Live");
});

test("no script failed", () => assert.deepEqual(errors, []));

// Uses every page of the dashboard in headless Chromium.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { SITE, TOKEN, api, button, context, errors, open, origins, page, photograph, press, row, sees } from "./browser.js";

const MARKUP = `<img src=x onerror="document.title='taken'"><b id="taken">bold</b>`;
const PAGES = ["queues", "queues/mail", "queues/charges?state=failed", "jobs/dead-1", "jobs/report", "jobs/doubt", "dead-letters", "schedules", "workers"];

test("it asks for a token if the broker has one", async () => {
  await page.goto(SITE);
  if (TOKEN) {
    await page.getByLabel("Token").fill("wrong");
    await press("Enter");
    await page.getByText("does not accept this token").waitFor();
    await page.getByLabel("Token").fill(TOKEN);
    await press("Enter");
  }
  await sees("heading", "Queues");
  assert.deepEqual(await context.cookies(), []);
});

test("every page shows, in light and dark, and job data stays text", async () => {
  const backgrounds = new Set();
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    for (const address of PAGES) {
      await open(address);
      assert.equal(await page.locator("#taken, img[src=x]").count(), 0);
      assert.equal((await page.locator("main").textContent()).includes(MARKUP), /charges|dead/.test(address), address);
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      await photograph(`${address}-${colorScheme}`);
    }
  }
  assert.equal(backgrounds.size, 2);
});

test("counts are live", async () => {
  await open("queues");
  await row("mail").getByText("119", { exact: true }).waitFor();
  await api("queues/mail/jobs", { method: "POST", body: "{}" });
  await row("mail").getByText("120", { exact: true }).waitFor();
});

test("a job shows its log, its attempts and its flow", async () => {
  await open("jobs/dead-1");
  for (const part of ["Latest error", "Log", "Attempts"]) {
    assert.ok((await page.getByRole("region", { name: part }).textContent()).includes(MARKUP), part);
  }
  await open("jobs/report");
  await sees("heading", "Waiting for 2 jobs");
  await page.locator(".tree ul").getByRole("link", { name: "page-2" }).click();
  await sees("heading", "No worker");
});

test("a step is settled, and a signal sent, from the job's page", async () => {
  const steps = page.getByRole("region", { name: "Steps" });
  for (const [id, opener, input, action, shown] of [
    ["doubt", "It happened", "Result", "Settle", "Settled as done"],
    ["unpaid", "Send the signal", "Data", "Send", "Received"],
  ]) {
    await open(`jobs/${id}`);
    await button(opener).click();
    await page.getByRole("dialog").getByLabel(input).fill('"ch_1"');
    await button(action).click();
    await steps.getByText(shown).waitFor();
    assert.ok((await steps.textContent()).includes("ch_1"));
  }
});

test("a stuck job is found and released by keyboard alone", async () => {
  await api("queues/mail/pause", { method: "POST" });
  await press("/", ..."last", "Enter");
  await sees("heading", "Paused");
  while (await page.evaluate(() => document.activeElement.textContent) !== "Resume the queue") await press("Tab");
  await press("Enter");
  await sees("heading", "In line");

  await press("Escape", "g", "q");
  await sees("heading", "Queues");
  await press("j", "j", "Enter");
  await page.getByText("1–50 of 120").waitFor();
  await press("n");
  await page.getByText("51–100 of 120").waitFor();
});

test("dead letters are retried singly, and together only after a question", async () => {
  await open("dead-letters");
  await button("Retry", row("dead-1")).click();
  await row("dead-1").waitFor({ state: "detached" });
  await button("Delete all").click();
  await press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await button("Retry all").click();
  await button("Retry all", page.getByRole("dialog")).click();
  await page.getByText("Retried 3 jobs").waitFor();
  assert.equal((await (await api("queues/charges")).json()).counts.waiting, 4);
});

test("a queue's limits are set, and a job is added", async () => {
  await open("queues/reports");
  await button("Limits").click();
  await page.getByLabel("Rate").fill("100/1m");
  await press("Enter");
  await page.locator(".badge", { hasText: "100/1m" }).waitFor();
  await button("Add a job").click();
  await page.getByRole("dialog").getByLabel("Delay").fill("2h");
  await press("Enter");
  await sees("heading", "Delayed");
});

test("a page of another site reads and changes nothing", async () => {
  const other = createServer((_request, response) => response.setHeader("content-type", "text/html").end("<body>"));
  await once(other.listen(0, "127.0.0.1"), "listening");
  after(() => other.close());
  const visitor = await context.newPage();
  await visitor.goto(`http://127.0.0.1:${other.address().port}/`);
  const outcome = await visitor.evaluate(async (site) => {
    const attempt = (path, options) => fetch(`${site}/api/v1/${path}`, options).then((response) => response.text(), () => "");
    await attempt("queues/mail/drain", { method: "POST", mode: "no-cors" });
    const frame = Object.assign(document.createElement("iframe"), { src: site });
    await new Promise((onload) => document.body.append(Object.assign(frame, { onload })));
    return attempt("queues");
  }, SITE);
  assert.equal(outcome, "");
  assert.equal(await visitor.frameLocator("iframe").locator("#page").count(), 0);
  await visitor.evaluate((action) => {
    document.body.appendChild(Object.assign(document.createElement("form"), { method: "post", action })).submit();
  }, `${SITE}/api/v1/queues/mail/drain`);
  await visitor.waitForURL(`${SITE}/**`);
  assert.equal((await (await api("queues/mail")).json()).counts.waiting, 120);
});

test("no script failed, and nothing came from elsewhere", () => assert.deepEqual([errors, [...origins]], [[], [SITE]]));

// The dashboard under named tokens, which are in variables of their names.

import assert from "node:assert/strict";
import { test } from "node:test";

import { SITE, button, errors, open, page, photograph, press, row, sees } from "./browser.js";

const PAGES = ["queues", "queues/mail", "queues/mail?state=delayed", "queues/charges?state=failed", "jobs/dead-1", "jobs/last", "jobs/order", "dead-letters", "schedules"];
const refused = [];
page.on("response", (response) => response.status() === 403 && refused.push(response.url()));

async function signIn(name) {
  await page.getByLabel("Token").fill(process.env[name]);
  await press("Enter");
  await button("Sign out").waitFor();
  assert.equal(await button("Sign out").getAttribute("title"), `Signed in as ${name}`);
}

/** The buttons of all pages, under a token. */
async function offeredTo(name) {
  await signIn(name);
  const labels = new Set();
  for (const address of PAGES) {
    await open("workers");
    await open(address);
    for (const label of await page.locator("main button").allTextContents()) labels.add(label);
    await photograph(`${name}-${address}`);
  }
  await button("Sign out").click();
  return [...labels];
}

test("each role is offered only what it may do", async () => {
  await page.goto(SITE);
  assert.deepEqual(await offeredTo("read"), []);
  assert.deepEqual(await offeredTo("produce"), ["Add a job", "Send the signal"]);
  const all = await offeredTo("admin");
  for (const label of ["Pause", "Drain", "Limits", "Add a job", "Run now", "Retry", "Delete", "Retry all"]) assert.ok(all.includes(label), label);
  assert.deepEqual(refused, []);
});

test("a token sees only its queues, and is told of what holds a job elsewhere", async () => {
  await signIn("read");
  await open("queues");
  assert.deepEqual([await row("mail").count(), await row("pages").count()], [1, 0]);
  await open("jobs/report");
  await page.getByText("in a queue that this token cannot see").waitFor();
  await open("jobs/page-1");
  await sees("heading", "Not found");
  await open("queues/pages");
  await sees("heading", "Refused");
  await button("Sign out").click();
});

test("a token without queues has none of their sections", async () => {
  await signIn("clerk");
  await page.getByText("This token has no queues").waitFor();
  assert.equal(await page.locator("#top nav a, #top input").count(), 0);
  assert.deepEqual(errors, []);
});

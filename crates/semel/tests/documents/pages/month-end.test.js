// The tutorial's month-end in headless Chromium, with twelve of its invoices. SEMEL_TEST_SCREENSHOTS names a folder for pictures.

import assert from "node:assert/strict";
import { appendFileSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { button, errors, page, press } from "../../cli/http/browser.js";
import { mailServer, serve, shell } from "./support.js";

const { SEMEL_TEST_SCREENSHOTS } = process.env;
const INVOICES = "101 107 110 112 125 130 166 167 168 169 170 171";
const MARKUP = "<img src=x id=taken>";
const LONG = "a-name-of-seventy-five-characters-".padEnd(75, "x");

const mail = await mailServer();
const blocks = [...readFileSync(new URL("../../../../../docs/tutorial.md", import.meta.url), "utf8").matchAll(/```sh\n(.*?)```/gs)];
const preparing = blocks.map(([, script]) => script).filter((script) => /semel init|items\.txt|semel\.toml/.test(script));
shell(preparing.join("").replace("$(seq 101 200)", INVOICES).replace("localhost:2525", mail.address));
process.chdir("month-end");
const TOKEN = shell("semel token new finance --role admin --sets invoices --tokens tokens.json").trim();
const site = await serve(["--tokens", "tokens.json"]);

page.setDefaultTimeout(90_000);
// The browser reports its file chooser only some time after the first listener, which a key could overtake.
page.on("filechooser", () => {});
page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));

const dialog = page.getByRole("dialog");
const region = (name) => page.getByRole("region", { name, exact: true });
const sees = (text, within = page) => within.getByText(text).first().waitFor();
const open = (address) => page.goto(`${site.url}/#/documents/${address}`);
const drawn = () => page.waitForFunction(() => document.querySelector(".sheet img")?.naturalWidth > 0);

async function tabTo(text) {
  await page.getByText(text, { exact: true }).first().waitFor();
  for (let stops = 0; await page.evaluate(() => document.activeElement.textContent) !== text; stops++) {
    assert.ok(stops < 80, `the keyboard does not reach ${text}`);
    await press("Tab");
  }
}

async function confirm(label, question = label) {
  await button(label).click();
  await button(question, dialog).dblclick({ delay: 20 });
  await dialog.waitFor({ state: "detached" });
}

async function drop(name, text) {
  const dataTransfer = await page.evaluateHandle(([name, text]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([text], name));
    return transfer;
  }, [name, text]);
  await page.locator("main").dispatchEvent("drop", { dataTransfer });
}

async function downloaded(label) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(label).click()]);
  return readFileSync(await download.path());
}

/** Nothing may leave the screen, on a phone or on a desk. */
async function look(name) {
  for (const [width, height, colorScheme] of [[390, 844, "dark"], [1280, 800, "light"]]) {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
    const outside = await page.evaluate(() => [...document.querySelectorAll(":is(main, dialog) :is(a, button, input, select, h1, h2, p, dd, td)")]
      .filter((element) => !element.closest(".grid") && element.getBoundingClientRect().right > innerWidth).map((element) => element.textContent));
    assert.deepEqual(outside, [], `${name} at ${width} px`);
    if (SEMEL_TEST_SCREENSHOTS) await page.screenshot({ path: `${SEMEL_TEST_SCREENSHOTS}/${name}-${width}.png`, fullPage: await dialog.count() === 0 });
  }
}

test("a spreadsheet is checked, and a reload or a restart loses nothing", async () => {
  await open("");
  await page.getByLabel("Token").fill(TOKEN);
  await press("Enter");
  await sees("Drop a spreadsheet here");
  await look("empty");
  await drop("names.csv", "Name;City\nAnn;York\n");
  await sees("names.csv was not checked");
  await look("refused");

  await tabTo("Another file");
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press("Enter")]);
  await chooser.setFiles("march.csv");
  await sees("Checking…");
  await look("checking");
  await site.restart();
  await page.reload();
  await sees("4 ready to issue");
  await sees(/In "amount", "tbc" is not a number/, region("Rejected").getByRole("row").filter({ hasText: "INV-112" }));
  assert.doesNotMatch(await page.locator("main").textContent(), /--[a-z]/);
  await sees("2,640.00", region("Totals of the sound ones"));
  await sees("Bookshop 101", region("What was read"));
  await drawn();
  await look("checked");
  await region("Rejected").getByRole("link", { name: "Next" }).click();
  await sees("6–8 of 8");
  assert.match(String(await downloaded("Download the list")), /^"10","INV-112","ROW-VALUE"/m);
  assert.equal(shell("find invoices -maxdepth 1 -type f"), "");
});

test("a number that could mean two things is read as a person says", async () => {
  for (const [mark, headline] of [["comma", "5 ready to issue"], ["", "4 ready to issue"]]) {
    await button("Reading options").click();
    await dialog.getByLabel("Numbers").selectOption(mark);
    await look("reading");
    await button("Check again", dialog).click();
    await sees(headline);
  }
});

test("what is sound is issued by keyboard, after a question", async () => {
  await tabTo("Issue 4 documents");
  await press("Enter");
  await sees("Left out: 8 rejected.", dialog);
  await look("question");
  await press("Tab", "Enter", "Enter");
  await sees("Issued 4 documents");
  await sees("8 rejected need attention");
  await look("issued");
});

test("the corrected file issues the rest, and reissues one only when told", async () => {
  await drop("corrected.csv", readFileSync("corrected.csv", "utf8"));
  await sees("Amount, Unit price", region("Changed since they were issued"));
  await drawn();
  await look("changed");
  await confirm("Issue 8 documents");
  await sees("Issued 8 documents");
  await confirm("Reissue 1 document");
  await sees("All 12 issued");
  await sees("12 to send");
});

test("a test goes to one address, and then each invoice goes out once", async () => {
  await button("Send a test").click();
  await page.getByLabel("Your address").fill("me@example.com");
  await press("Enter", "Enter");
  await sees("Sent 3 test messages to me@example.com");
  assert.deepEqual(mail.recipients(), Array(3).fill("me@example.com"));

  mail.inbox.length = 0;
  mail.atDot = ({ to }) => to[0] === "shop112@example.com" && "hang up";
  await button("Send 12 documents").click();
  await sees("Subject: Your document INV-101", dialog);
  await look("send");
  await button("Send 12 documents", dialog).dblclick({ delay: 20 });
  await sees("Sent 11 documents");
  await look("sent");
  assert.deepEqual(mail.recipients(), INVOICES.split(" ").map((n) => `shop${n}@example.com`));
  mail.atDot = () => null;
});

test("a doubt is settled, and a document is sent again", async () => {
  await page.getByRole("link", { name: "1 in doubt" }).click();
  await page.getByRole("link", { name: "INV-112" }).click();
  const providerKey = await page.locator(".why code").textContent();
  assert.ok(mail.inbox.some(({ text }) => text.includes(providerKey)));
  await drawn();
  await look("doubt");
  await confirm("It was sent", "Mark as sent");
  await sees("settled by finance", region("Deliveries"));
  await confirm("Send again", "Send 1 document");
  await sees("Sent INV-112 to shop112@example.com");
  assert.equal(mail.inbox.length, 13);
});

test("a document is found by any value, with its revisions", async () => {
  await open("invoices/find");
  await sees("INV-171");
  await look("find");
  await page.getByLabel("Find a document").fill("city=york");
  await page.getByRole("link", { name: "INV-171" }).waitFor({ state: "detached" });
  assert.deepEqual(await page.locator("tbody a").allTextContents(), ["INV-110", "INV-130", "INV-170"]);
  await page.getByLabel("Find a document").fill("107 quay");
  await sees("107 Quay Street");
  await tabTo("INV-107");
  await press("Enter");
  await sees(/Changed: Amount, Unit price/, region("Revisions"));
  await drawn();
  await look("document");
  assert.deepEqual(await downloaded("Download the PDF"), readFileSync("invoices/INV-107.pdf"));
  await page.getByRole("link", { name: "Revision 1" }).click();
  await sees("Revision 1, since replaced");
  assert.notDeepEqual(await downloaded("Download the PDF"), readFileSync("invoices/INV-107.pdf"));
});

test("a first copy that has gone out since its page was drawn is not sent again", async () => {
  const call = (path, body) => fetch(`${site.url}/api/v1/documents/invoices${path}`, {
    method: body ? "POST" : "GET", body,
    headers: { authorization: `Bearer ${TOKEN}`, "content-type": "application/json", "idempotency-key": "rival" },
  }).then((response) => response.json());
  const { lines } = (await call("/INV-101/history")).record;
  assert.equal((await call("", JSON.stringify(lines).replaceAll("INV-101", "INV-900"))).key, "INV-900");
  await open("invoices/find");
  await page.getByRole("link", { name: "INV-900" }).click();
  await page.getByRole("button", { name: "Send", exact: true }).click();
  assert.equal((await call("/INV-900/send", "{}")).outcome, "sent");
  await button("Send 1 document", dialog).click();
  await sees("Already sent INV-900");
  assert.equal(mail.inbox.length, 14);
});

test("earlier runs show with their rejects, also one from a terminal, and text stays text", async () => {
  const row = (key, amount) => `${key};07.04.2026;07.04.2026;${MARKUP};a@example.com;1 Quay;York;UK;GBP;0;Refund;1;-85,50;${amount}\n`;
  shell(`head -n 1 corrected.csv > ${LONG}.csv`);
  appendFileSync(`${LONG}.csv`, row(LONG, "-85,50") + row(`${LONG}y`, MARKUP));
  shell(`semel run --rows ${LONG}.csv --append --render-only || test $? = 1`);
  await open("invoices/runs");
  await sees("Terminal or script", page.getByRole("row").filter({ hasText: LONG }));
  await sees("Browser, finance", page.getByRole("row").filter({ hasText: "march.csv" }));
  assert.equal(await page.locator("tbody tr").count(), 5);
  await look("runs");
  await page.getByRole("link", { name: "march.csv" }).click();
  await sees("INV-171", region("Rejected"));
  await look("run");
  for (const [name, address] of [["long-run", "runs/5"], ["long-document", `document/${LONG}`], ["long-find", "find?text=taken&offset=100"]]) {
    await open(`invoices/${address}`);
    await page.locator(`.page[data-key*="${address.slice(0, 4)}"]`).getByText(MARKUP).first().waitFor();
    await look(name);
    assert.equal(await page.locator("#taken").count(), 0);
  }
});

test("the upload is removed after a question", async () => {
  await open("invoices");
  await confirm("Remove", "Remove the file");
  await sees("Drop a spreadsheet here");
  assert.equal(shell("find invoices -path '*intake/*'"), "");
  assert.match(shell("semel verify invoices"), /14 documents intact/);
});

test("no script failed, and the content policy refused nothing", () => assert.deepEqual(errors, []));

// Headless Chromium on the dashboard at SITE. SEMEL_TEST_SCREENSHOTS names a folder for pictures of its pages.

import { execFileSync } from "node:child_process";
import { after } from "node:test";

import { chromium } from "playwright-core";

export const { SITE, TOKEN } = process.env;

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());
export const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
export const page = await context.newPage();
export const [errors, origins] = [[], new Set()];
page.on("pageerror", (error) => errors.push(error.message));
page.on("request", (request) => origins.add(new URL(request.url()).origin));

export const button = (name, within = page) => within.getByRole("button", { name, exact: true });
export const sees = (role, name) => page.getByRole(role, { name, exact: true }).waitFor();
export const row = (text) => page.getByRole("row").filter({ hasText: text });
export const press = async (...keys) => { for (const key of keys) await page.keyboard.press(key); };
const headers = TOKEN ? { authorization: `Bearer ${Buffer.from(TOKEN).toString("latin1")}` } : {};
export const api = (path, options = {}) => fetch(`${SITE}/api/v1/${path}`, { ...options, headers: { ...headers, "content-type": "application/json" } });

export async function open(address) {
  await page.goto(`${SITE}/#/${address}`);
  const [section, subject] = address.split("?")[0].split("/");
  // Dead letters choose a queue if the address names none.
  const key = section === "dead-letters" && !subject ? `^="#/${section}"` : `="#/${address.split("?")[0]}"`;
  await page.locator(`.page[data-key${key}]`).waitFor();
}

export async function photograph(name) {
  const folder = process.env.SEMEL_TEST_SCREENSHOTS;
  if (folder) await page.screenshot({ path: `${folder}/${name.replace(/\W/g, "-").slice(-80)}.png` });
}

// Keyboard shortcuts. None of them changes a job or a queue.

import { openDialog } from "./dialog.js";
import { h, part } from "./dom.js";
import { toggleLive } from "./live.js";
import { address } from "./routes.js";
import { toggleTheme } from "./theme.js";

/** @param {number} step */
function moveThroughRows(step) {
  const rows = [...document.querySelectorAll("tbody tr, .tree li")].filter((row) => row.querySelector("a"));
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, current + step))]?.querySelector("a")?.focus();
}

/** @param {string} rel */
const turnPage = (rel) => /** @type {HTMLElement | null} */ (document.querySelector(`a[rel=${rel}]`))?.click();

/** @param {string} section */
const visit = (section) => () => location.assign(address(section));

/** @type {[keys: string, meaning: string, run: () => unknown][]} */
const SHORTCUTS = [
  ["g q", "Go to the queues", visit("queues")],
  ["g d", "Go to the dead letters", visit("dead-letters")],
  ["g s", "Go to the schedules", visit("schedules")],
  ["g w", "Go to the workers", visit("workers")],
  ["/", "Find a job by its id", () => part("top").querySelector("input")?.focus()],
  ["j", "Next row, which Enter opens", () => moveThroughRows(1)],
  ["k", "Previous row", () => moveThroughRows(-1)],
  ["n", "Next page", () => turnPage("next")],
  ["p", "Previous page", () => turnPage("prev")],
  ["l", "Stop or start live updates", toggleLive],
  ["t", "Light or dark", toggleTheme],
  ["?", "This list", showShortcuts],
];

export function showShortcuts() {
  openDialog("Keyboard shortcuts", h("dl", { class: "facts" }, SHORTCUTS.map(([keys, meaning]) =>
    [h("dt", {}, keys.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, meaning)])));
}

export function listenToKeys() {
  let previous = "";
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement) {
      if (event.key === "Escape") part("page").focus();
      return;
    }
    const shortcut = SHORTCUTS.find(([keys]) => keys === event.key || keys === `${previous} ${event.key}`);
    previous = event.key;
    if (!shortcut) return;
    event.preventDefault();
    shortcut[2]();
  });
}

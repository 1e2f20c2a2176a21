// The pieces that pages are made of.

/** @import { Content, JobSummary, Route, State } from "./types.d.ts" */
import { h } from "./dom.js";
import { moment, number, relative, stageOf } from "./format.js";
import { refresh } from "./live.js";
import { address, isCurrent, varied } from "./routes.js";

export const PAGE_ROWS = 50;
const SHOWN_CHARACTERS = 100_000;

/**
 * @template Row
 * @typedef {{ label: string, kind?: "number" | "wide" | "actions", cell: (row: Row) => Content }} Column
 */

/** @param {Content} title @param {{ above?: Content, beside?: Content, actions?: Content }} extras */
export const heading = (title, { above, beside, actions } = {}) =>
  h("div", { class: "heading" },
    h("div", {}, above && h("p", { class: "crumbs" }, above), h("div", { class: "title" }, h("h1", {}, title), beside)),
    h("div", { class: "actions" }, actions));

/** @param {string} title @param {Content} content @param {Content} [tools] */
export const card = (title, content, tools) =>
  h("section", { class: "card", "data-key": title, "aria-label": title },
    h("header", {}, h("h2", {}, title), tools), content);

/** @type {WeakSet<EventTarget>} */
const busy = new WeakSet();

/** It takes no further click until its action has ended. @param {string} label @param {() => unknown} act @param {string} style */
export function button(label, act, style = "") {
  /** @param {Event} event */
  async function onclick({ currentTarget }) {
    if (!currentTarget || busy.has(currentTarget)) return;
    busy.add(currentTarget);
    try {
      await act();
    } finally {
      busy.delete(currentTarget);
    }
  }
  return h("button", { type: "button", class: `button ${style}`, "data-key": label, onclick }, label);
}

/** @param {string} text @param {string} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {State | "removed"} state */
export const stateBadge = (state) => badge(stageOf(state)?.label ?? "Removed", `dotted ${stageOf(state)?.name ?? ""}`);

/** @param {number | null} at */
export const time = (at) => at !== null && h("time", { title: moment(at) }, relative(at));

/** @param {Content} content */
export const muted = (content) => h("span", { class: "muted" }, content);

/** @param {string} name */
export const queueLink = (name) => h("a", { href: address("queues", name) }, name);

/** @param {string} id */
export const jobLink = (id) => h("a", { class: "id", href: address("jobs", id), title: id }, id);

/** @param {JobSummary} job */
export const jobCell = (job) =>
  h("a", { class: "job", href: address("jobs", job.id), title: job.id },
    h("strong", {}, job.name), h("span", { class: "id muted" }, job.id));

/** @param {string | null} text @param {string} tone */
export const excerpt = (text, tone = "muted") => h("code", { class: `excerpt ${tone}`, title: text }, text);

/** @param {string} title @param {Content} [hint] */
export const empty = (title, hint) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));

/** Scrolls, so it takes focus for those without a mouse. @param {string} text @param {string} tone */
export function block(text, tone = "") {
  const rest = text.length - SHOWN_CHARACTERS;
  const note = rest > 0 && muted(`\n… and ${number(rest)} more characters, which semel job show prints`);
  return h("pre", { class: tone, tabindex: 0 }, text.slice(0, SHOWN_CHARACTERS), note);
}

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => string} key */
export function table(columns, rows, key) {
  const head = columns.map(({ label, kind }) => h("th", { scope: "col", class: kind }, h("span", {}, label)));
  const body = rows.map((row) =>
    h("tr", { "data-key": key(row) }, columns.map(({ label, kind, cell }) => h("td", { class: kind, "data-label": label }, cell(row)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/**
 * @param {string} label
 * @param {{ label: string, href: string, current: boolean, count?: number }[]} choices
 * @param {"tabs" | "segments"} style
 */
export const choice = (label, choices, style) =>
  h("nav", { class: style, "aria-label": label, "data-key": label }, choices.map(({ label, href, current, count }) =>
    h("a", { href, "data-key": label, "aria-current": current && "true" },
      label, count !== undefined && [" ", h("span", { class: "count" }, number(count))])));

/** @param {Route} route */
export const offsetOf = (route) => Math.max(0, Math.floor(Number(route.query.get("offset"))) || 0);

/** @param {Route} route @param {number} shown @param {number} total */
export function pager(route, shown, total) {
  const offset = offsetOf(route);
  if (offset === 0 && shown >= total) return null;
  /** @param {string} label @param {string} rel @param {number} to @param {boolean} possible */
  const step = (label, rel, to, possible) => possible
    ? h("a", { class: "button small", rel, "data-key": rel, href: varied(route, { offset: to }) }, label)
    : h("span", { class: "button small disabled" }, label);
  const back = Math.max(0, Math.min(offset - PAGE_ROWS, Math.floor((total - 1) / PAGE_ROWS) * PAGE_ROWS));
  // The last rows of the last page have gone.
  if (offset >= total && isCurrent(route)) location.replace(varied(route, { offset: back }));
  return h("footer", { class: "pager" },
    muted(`${shown > 0 ? `${number(offset + 1)}–${number(offset + shown)}` : "None"} of ${number(total)}`),
    step("Previous", "prev", back, offset > 0),
    step("Next", "next", offset + shown, shown > 0 && offset + shown < total));
}

/**
 * A box that narrows a list by what is typed into it, and the rows that it lets through.
 * @template Row @param {Route} route @param {string} label @param {Row[]} rows @param {(row: Row) => string[]} texts
 */
export function filtered(route, label, rows, texts) {
  /** @param {Event} event */
  function oninput(event) {
    const filter = /** @type {HTMLInputElement} */ (event.target).value;
    history.replaceState(null, "", varied(route, { filter, offset: 0 }));
    return refresh();
  }
  const value = route.query.get("filter") ?? "";
  const matching = rows.filter((row) => texts(row).some((text) => text.toLowerCase().includes(value.trim().toLowerCase())));
  return { matching, box: h("input", { type: "search", placeholder: "Filter", "aria-label": label, value, oninput }) };
}

/**
 * A table of a list that is here in full, a page at a time.
 * @template Row @param {Route} route @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => string} key
 */
export function pagedTable(route, columns, rows, key) {
  const shown = rows.slice(offsetOf(route), offsetOf(route) + PAGE_ROWS);
  return [table(columns, shown, key), pager(route, shown.length, rows.length)];
}

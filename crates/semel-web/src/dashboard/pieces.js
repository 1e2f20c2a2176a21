// What the document pages share.

/** @import { Content, Parameters, Route } from "../types.d.ts" */
/** @import { DeliveryState, Report, Totals } from "./shapes.d.ts" */
import { explanation, getFile } from "../api.js";
import { toast } from "../dialog.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { badge, button, card, muted } from "../parts.js";
import { currentRoute, queryString } from "../routes.js";
import { DELIVERIES, agree, amount, fieldLabel, plain } from "./words.js";

const KEYS_SHOWN = 5;
const OBJECT_URL_MS = 60_000;

/** @param {string[]} path A set, a view of it, and that view's subject. @param {Parameters} parameters */
export const link = (path, parameters = {}) => `#/${["documents", ...path].map(encodeURIComponent).join("/")}${queryString(parameters)}`;

/** This page with some parameters changed. @param {Route} route @param {Parameters} changes */
export const changed = ({ subject, query }, changes) => link(subject.split("/"), { ...Object.fromEntries(query), ...changes });

/** @param {string} set @param {string} key */
export const documentLink = (set, key) => h("a", { href: link([set, "document", key]) }, key);

/** @param {DeliveryState} state */
export const deliveryBadge = (state) => badge(DELIVERIES[state][0], `dotted ${DELIVERIES[state][1]}`);

/** A button that says so if its action fails. @param {string} label @param {() => Promise<unknown>} act @param {string} [style] */
export const tryButton = (label, act, style) =>
  button(label, () => act().catch((error) => toast(plain(explanation(error)), "failed")), style);

/** @param {string} name @param {[value: string, label: string][]} options @param {string | null} [chosen] @param {string} [label] */
export const select = (name, options, chosen, label) =>
  // An option without the attribute would have its text as its value, and `true` writes an empty one.
  h("select", { name, "aria-label": label }, options.map(([value, text]) => h("option", { value: value || true, selected: value === chosen }, text)));

/** @param {Blob} file @param {string} name */
export function save(file, name) {
  const href = URL.createObjectURL(file);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_MS);
}

/** @param {string[]} path @param {Parameters} query @param {string} name */
export const csvButton = (path, query, name) =>
  tryButton("Download the list", async () => save(await getFile(path, query, "text/csv"), name), "small");

/** @param {string} tone @param {string} title @param {Content} text @param {Content} [actions] */
export const banner = (tone, title, text, actions) =>
  h("section", { class: `why ${tone}`, "data-key": `banner ${title}` },
    h("div", {}, h("h2", {}, title), h("p", {}, text)), actions && h("div", { class: "actions" }, actions));

/** @param {[label: string, count: number, tone?: string][]} figures A tone shows only if its count is not zero. */
export const tiles = (figures) =>
  h("dl", { class: "totals figures" }, figures.map(([label, count, tone]) =>
    h("div", { class: `card ${count > 0 && tone ? `toned ${tone}` : ""}` }, h("dt", {}, label), h("dd", {}, number(count)))));

/** @param {[label: string, value: Content][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.map(([label, value]) => value && [h("dt", {}, label), h("dd", {}, value)]));

/** A table that stays one on a phone, and scrolls sideways. @param {string} label @param {string[]} columns @param {string[][]} rows */
export const grid = (label, columns, rows) =>
  h("div", { class: "scroll grid", tabindex: 0, role: "group", "aria-label": label },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map((column) => h("th", { scope: "col" }, column)))),
      h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", { title: cell }, cell)))))));

/** @param {Totals} totals */
export const sums = ({ sums }) =>
  h("dl", { class: "sums" }, Object.entries(sums).flatMap(([heading, fields]) => Object.entries(fields).map(([field, sum]) =>
    h("div", {}, h("dt", {}, fieldLabel(field), heading && [" ", h("strong", {}, heading)]), h("dd", {}, amount(sum))))));

/** @param {string} title @param {Totals | null | undefined} totals */
export const totalsCard = (title, totals) =>
  !!totals && totals.documents > 0 && card(title, sums(totals), muted(counted(totals.documents, "document")));

/** What a person should know of a run beside its counts. @param {Report} report @param {string[]} warnings */
export function remarksCard({ input, vanished = 0, vanished_keys: keys = [], withdrawn = 0, documents_with_warnings: flawed = 0 }, warnings) {
  const some = keys.slice(0, KEYS_SHOWN).join(", ") + (vanished > KEYS_SHOWN ? ", …" : "");
  const remarks = [
    ...(input?.notes ?? []).map(plain),
    vanished > 0 && `${counted(vanished, "document")} from earlier runs ${agree(vanished, "is not in this file, and stays as it is", "are not in this file, and stay as they are")}: ${some}`,
    withdrawn > 0 && `${counted(withdrawn, "record")} ${agree(withdrawn, "is", "are")} passed over as void or erased, and counted as issued before.`,
    flawed > 0 && `${counted(flawed, "document")} ${agree(flawed, "has", "have")} text that piles up or runs off its page.`,
    ...warnings.map(plain),
  ].filter((remark) => remark !== false);
  return remarks.length > 0 && card("Worth knowing", h("ul", { class: "remarks" }, remarks.map((remark) => h("li", {}, remark))));
}

/** @param {Route} route @param {string} name */
export const startOf = (route, name) => Math.min(1e9, Math.max(0, Math.floor(Number(route.query.get(name))) || 0));

/**
 * The pager of a list that has its own parameter, and whose total may be unknown while more rows follow.
 * @param {Route} route @param {string} name @param {number} size @param {number} shown @param {number | null} total
 */
export function listPager(route, name, size, shown, total) {
  const start = startOf(route, name);
  if (start === 0 && total !== null && shown >= total) return null;
  const back = Math.max(0, Math.min(start - size, total === null ? Infinity : Math.floor((total - 1) / size) * size));
  // The last rows of the last page have gone.
  if (shown === 0 && changed(route, {}) === changed(currentRoute(), {})) location.replace(changed(route, { [name]: back }));
  /** @param {string} label @param {string} rel @param {number} to @param {boolean} possible */
  const step = (label, rel, to, possible) => possible
    ? h("a", { class: "button small", rel, "data-key": rel, href: changed(route, { [name]: to }) }, label)
    : h("span", { class: "button small disabled" }, label);
  return h("footer", { class: "pager" },
    muted(shown > 0 && `${number(start + 1)}–${number(start + shown)}${total === null ? "" : ` of ${number(total)}`}`),
    step("Previous", "prev", back, start > 0),
    step("Next", "next", start + shown, total === null || start + shown < total));
}

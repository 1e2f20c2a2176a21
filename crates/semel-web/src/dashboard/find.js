// Finding a document by its key, its number or any field.

/** @import { Route } from "../types.d.ts" */
/** @import { Column } from "../parts.js" */
/** @import { Found, Overview } from "./shapes.d.ts" */
import { get } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { refresh } from "../live.js";
import { PAGE_ROWS, badge, empty, muted, table } from "../parts.js";
import { changed, deliveryBadge, documentLink, listPager, select, startOf } from "./pieces.js";
import { DELIVERIES, day, fieldLabel } from "./words.js";

const TYPING_MS = 250;
/** @type {[value: string, label: string][]} */
const STATES = Object.entries(DELIVERIES).map(([state, [label]]) => [state, label]);

let timer = 0;

/** @param {Route} route @param {boolean} sends */
function searchForm(route, sends) {
  const [text, delivery] = [route.query.get("text") ?? "", route.query.get("delivery") ?? ""];
  /** @param {Event} event */
  function search(event) {
    event.preventDefault();
    const typed = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
    history.replaceState(null, "", changed(route, { text: String(typed.get("text")), delivery: String(typed.get("delivery") ?? ""), offset: 0 }));
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING_MS);
  }
  return h("form", { role: "search", class: "search", oninput: search, onsubmit: search },
    h("input", {
      type: "search", name: "text", value: text, autocomplete: "off", autofocus: true,
      "aria-label": "Find a document", placeholder: "A number, a name or any other value",
    }),
    sends && select("delivery", [["", "Any delivery"], ...STATES], delivery, "Delivery"));
}

/** @param {string} set @param {Found} found @returns {Column<Overview>[]} */
function columns(set, { documents, fields, sends }) {
  const matched = documents.flatMap((document) => Object.keys(document.fields ?? {}));
  const shown = [...new Set([...fields.filter((field) => matched.includes(field)), ...matched])].slice(0, 4);
  /** @type {(Column<Overview> | false)[]} */
  const all = [
    {
      label: "Document",
      cell: ({ key, revision, status }) => h("div", { class: "named" },
        documentLink(set, key), revision > 1 && badge(`Revision ${revision}`), status === "void" && badge("Void", "failed")),
    },
    documents.some(({ number }) => number) && { label: "Number", cell: ({ number }) => number },
    ...shown.map((field) => ({ label: fieldLabel(field), cell: (/** @type {Overview} */ { fields }) => fields?.[field] })),
    { label: "Date", cell: ({ date }) => muted(day(date)) },
    sends && { label: "Delivery", cell: ({ delivery }) => deliveryBadge(delivery) },
  ];
  return all.filter((column) => column !== false);
}

/** @param {string} set @param {Route} route */
export async function find(set, route) {
  const [text, delivery] = [route.query.get("text"), route.query.get("delivery")];
  /** @type {Found} */
  const found = await get(["sets", set, "search"], { text, delivery, offset: startOf(route, "offset"), limit: PAGE_ROWS });
  const { documents, total, unsearched } = found;
  const nothing = text || delivery
    ? empty("No document matches", ["Any part of any value is found. For one field, write it like ", h("code", {}, "city=York"), "."])
    : empty("No documents yet", "Each one shows here as soon as it is issued.");
  return h("section", { class: "card", "aria-label": "Documents" },
    h("header", {}, searchForm(route, found.sends)),
    documents.length > 0 ? table(columns(set, found), documents, ({ key }) => key) : nothing,
    unsearched > 0 && h("p", { class: "note ruled" }, `${counted(unsearched, "document")} could not be searched, for lack of a record in the archive.`),
    listPager(route, "offset", PAGE_ROWS, documents.length, total));
}

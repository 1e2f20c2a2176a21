// One document: its pages, its record, its revisions and its deliveries.

/** @import { Content, Route, View } from "../types.d.ts" */
/** @import { Delivery, Dossier, Revision, SetSummary } from "./shapes.d.ts" */
import { may } from "../access.js";
import { get, getFile } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { badge, button, card, heading, muted } from "../parts.js";
import { pages } from "./picture.js";
import { banner, changed, deliveryBadge, facts, grid, link, save, startOf, tryButton } from "./pieces.js";
import { askToSendOne, askToSettle } from "./questions.js";
import { DELIVERIES, changeList, fieldLabel, plain, when } from "./words.js";

const ROWS_SHOWN = 200;

/** @param {unknown} value */
const text = (value) => (typeof value === "string" ? value : value === null || value === undefined ? "" : JSON.stringify(value));

/** @param {unknown} value @returns {value is Record<string, unknown>[]} */
const isTable = (value) => Array.isArray(value) && value.length > 0 && value.every((row) => row?.constructor === Object);

/** A field whose value differs from line to line is shown there alone, where it cannot be taken for a total. @param {Record<string, unknown>} record */
function recordParts(record) {
  const lines = isTable(record["lines"]) ? record["lines"] : [];
  /** @param {string} name */
  const varies = (name) => lines.some((line) => text(line[name]) !== "" && text(line[name]) !== text(record[name]));
  const tables = Object.entries(record).flatMap(([name, rows]) => {
    if (!isTable(rows)) return [];
    const names = [...new Set(rows.flatMap(Object.keys))].filter((column) => rows !== lines || varies(column));
    const cells = rows.slice(0, ROWS_SHOWN).map((row) => names.map((column) => text(row[column])));
    const count = muted(rows.length > ROWS_SHOWN ? `The first ${ROWS_SHOWN} of ${number(rows.length)}` : number(rows.length));
    return names.length > 0 ? [card(fieldLabel(name), grid(fieldLabel(name), names.map(fieldLabel), cells), count)] : [];
  });
  const own = Object.entries(record).filter(([name, value]) => !isTable(value) && !varies(name));
  return { tables, fields: facts(own.map(([name, value]) => [fieldLabel(name), text(value)])) };
}

/** @param {Delivery} delivery */
const channelOf = ({ channel }) => channel !== "default" && `by ${channel}`;

/** @param {Dossier} dossier */
function deliveriesList({ deliveries, revisions }) {
  const attempts = deliveries.flatMap((delivery) => delivery.history.map((attempt) => ({ delivery, ...attempt })));
  if (attempts.length === 0) return h("p", { class: "note" }, "It has not been sent.");
  attempts.sort((one, other) => Date.parse(other.at) - Date.parse(one.at));
  return h("ol", { class: "timeline" }, attempts.map(({ delivery, at, to, state, message, note }) => {
    const about = [to && `To ${to.join(", ")}`, channelOf(delivery), revisions.length > 1 && `revision ${delivery.revision}`];
    return h("li", { class: DELIVERIES[state][1] },
      h("div", {}, h("strong", {}, DELIVERIES[state][0]), h("time", {}, when(at))),
      h("p", {}, about.filter(Boolean).join(", ")), message && h("p", {}, message), note && h("p", {}, `Note: ${note}`));
  }));
}

/** @param {Route} route @param {Revision[]} revisions @param {Revision} shown */
const revisionsList = (route, revisions, shown) =>
  h("ol", { class: "timeline" }, revisions.toReversed().map(({ revision, issued_at: at, changed: fields }) =>
    h("li", { class: revision === shown.revision ? "ready" : "" },
      h("div", {}, revisions.length === 1 ? h("strong", {}, "Issued") : h("a", {
        href: changed(route, { revision }), "aria-current": revision === shown.revision && "true",
      }, `Revision ${revision}`), h("time", {}, when(at))),
      fields && fields.length > 0 && h("p", {}, `Changed: ${changeList(fields)}`))));

/** @param {string} set @param {Dossier} dossier @param {Delivery} delivery @returns {Content} */
function doubt(set, { key, revisions }, delivery) {
  const { state, provider_key: providerKey, message } = delivery;
  /** @param {string} label @param {boolean} wasSent */
  const answer = (label, wasSent) => may("admin") && button(label, () => askToSettle(set, key, delivery, wasSent));
  if (state === "ambiguous") {
    return banner("delayed", "This may or may not have been delivered", [
      "Sending ended without an answer, so semel does not repeat it. Ask the recipient, or have ",
      h("code", {}, providerKey), " looked up in the mail server’s log.", !may("admin") && " An administrator can then settle it here.",
    ], [answer("It was sent", true), answer("It was not sent", false)]);
  }
  const isOpen = ["refused", "partial", "skipped"].includes(state) && delivery.revision === revisions.at(-1)?.revision;
  return isOpen && banner(DELIVERIES[state][1], DELIVERIES[state][0], plain(message ?? ""),
    [answer("Count it as sent", true), answer("Let it be tried again", false)]);
}

/** @param {SetSummary} summary @param {string} key @param {Route} route @param {Content} above @returns {Promise<View>} */
export async function documentPage(summary, key, route, above) {
  const set = summary.name;
  /** @type {Dossier} */
  const dossier = await get(["documents", set, "-", "history"], { key });
  const { status, revisions, deliveries, record, withdrawn_at: since, note } = dossier;
  const crumbs = [above, " / ", h("a", { href: link([set, "find"]) }, "Find")];
  const withdrawn = since && banner("failed", `${status === "void" ? "Void" : "Erased"} since ${when(since)}`,
    [status === "void" ? "It is kept, and is neither added up nor sent." : "Its files, record and deliveries are gone.", note && ` Note: ${note}`]);
  const current = revisions.at(-1);
  if (!current) {
    return { title: key, content: [heading(key, { above: crumbs }), withdrawn || banner("delayed", "Not issued yet", "It has a number. Issue its spreadsheet again to finish it.")] };
  }

  const shown = revisions.find(({ revision }) => revision === startOf(route, "revision")) ?? current;
  const query = { key, revision: shown.revision };
  const fileName = shown.file.split("/").at(-1) ?? "document.pdf";
  /** @param {string} label @param {string} type @param {string} name */
  const download = (label, type, name) => tryButton(label, async () => save(await getFile(["documents", set, "-"], query, type), name));
  const latest = deliveries.filter(({ revision, channel }) => revision === current.revision && channel !== "bundle");
  const isFirst = latest.every(({ state }) => !["sent", "partial", "ambiguous", "sending"].includes(state));
  const isInDoubt = latest.some(({ state }) => state === "ambiguous" || state === "sending");
  const maySend = may("produce") && status === "issued" && summary.channels.length > 0 && shown === current && !isInDoubt;
  const parts = record && recordParts(record);
  return {
    title: key,
    content: [
      heading(key, {
        above: crumbs,
        beside: [
          dossier.number && badge(dossier.number),
          status === "void" ? badge("Void", "failed") : summary.channels.length > 0 && deliveryBadge(latest.at(-1)?.state ?? "unsent"),
        ],
        actions: [
          download("Download the PDF", "application/pdf", fileName),
          !!shown.xml && download("Download the XML", "application/xml", fileName.replace(/pdf$/i, "xml")),
          maySend && button(isFirst ? "Send" : "Send again", () => askToSendOne(summary, dossier, isFirst), "primary"),
        ],
      }),
      withdrawn,
      deliveries.map((delivery) => doubt(set, dossier, delivery)),
      h("div", { class: "columns" },
        h("div", {},
          card(fileName, pages(shown.sha256, key, ["sets", set, "picture"], query),
            shown !== current && badge(`Revision ${shown.revision}, since replaced`, "delayed")),
          parts?.tables),
        h("div", {},
          card("Deliveries", deliveriesList(dossier)),
          card("Revisions", revisionsList(route, revisions, shown)),
          card(revisions.length > 1 ? "Current record" : "Record", parts?.fields ?? h("p", { class: "note" }, "Its record is not in the archive.")))),
    ],
  };
}

// Earlier runs and sends, wherever they were started.

/** @import { Content, Route, View } from "../types.d.ts" */
/** @import { Column } from "../parts.js" */
/** @import { DeliveryState, Reject, Rejects, Run } from "./shapes.d.ts" */
import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { PAGE_ROWS, badge, button, card, empty, heading, muted, table } from "../parts.js";
import { REJECT_COLUMNS, partOf, rejectTable } from "./check.js";
import { banner, csvButton, deliveryBadge, documentLink, facts, link, listPager, remarksCard, save, startOf, tiles, totalsCard } from "./pieces.js";
import { fates, issueResult, plain, sendResult, when } from "./words.js";

/** @param {Run} run */
const titleOf = ({ kind, report }) => (kind === "send" ? `Send${report.channel && report.channel !== "default" ? ` by ${report.channel}` : ""}` : report.input?.name || "Run");

/** @param {Run} run */
const starter = ({ requested_by: name }) => (name === null ? "Terminal or script" : name ? `Browser, ${name}` : "Browser");

/** @param {Run} run */
function problems({ kind, report: { counts } }) {
  const { rejected = 0, failed = 0, refused = 0, skipped = 0, ambiguous = 0 } = counts ?? {};
  return kind === "issue" ? rejected : failed + refused + skipped + ambiguous;
}

/** Only the last one may still be going. @param {Run} run @param {boolean} isLast */
function stateBadge(run, isLast) {
  if (!run.ended_at) return isLast ? badge("Not finished", "dotted active") : badge("Cut short", "dotted failed");
  if (run.report.ending === "gave_up") return badge("Gave up", "dotted failed");
  if (run.report.ending === "interrupted") return badge("Stopped", "dotted delayed");
  if (problems(run) > 0) return badge(run.kind === "issue" ? "With rejects" : "Not all sent", "dotted delayed");
  return badge("Complete", "dotted completed");
}

/** @param {string} set @param {Route} route */
export async function runs(set, route) {
  /** @type {{ total: number, last: number, runs: Run[] }} */
  const { total, last, runs } = await get(["sets", set, "runs"], { offset: startOf(route, "offset"), limit: PAGE_ROWS });
  /** @type {Column<Run>[]} */
  const columns = [
    { label: "Run", cell: (run) => h("div", { class: "named" }, h("a", { href: link([set, "runs", String(run.number)]) }, titleOf(run))) },
    { label: "Result", cell: ({ kind, report }) => (kind === "send" ? sendResult : issueResult)(report.counts) },
    { label: "State", cell: (run) => stateBadge(run, run.number === last) },
    { label: "Started from", cell: (run) => muted(starter(run)) },
    { label: "Started", kind: "number", cell: (run) => h("time", {}, when(run.started_at)) },
  ];
  return h("section", { class: "card", "aria-label": "Runs" },
    total > 0 ? table(columns, runs, (run) => String(run.number))
      : empty("No runs yet", "Each run shows here with its report, also one that was started in a terminal."),
    listPager(route, "offset", PAGE_ROWS, runs.length, total));
}

/** @param {Run} run */
function figures({ kind, report: { counts } }) {
  if (!counts) return null;
  const { fresh, reissued, reused, changed, faulty } = fates(counts);
  const { sent = 0, sent_before: before = 0, failed = 0, refused = 0, skipped = 0, ambiguous = 0 } = counts;
  return tiles(kind === "issue"
    ? [["Issued", fresh, "completed"], ["Reissued", reissued, "ready"], ["Issued before", reused], ["Rejected", changed + faulty, "failed"]]
    : [["Sent", sent, "completed"], ["Sent before", before], ["In doubt", ambiguous, "delayed"], ["Not sent", failed + refused + skipped, "failed"]]);
}

/** @param {string} set @param {string} which @param {Route} route @param {Content} above @returns {Promise<View>} */
export async function runPage(set, which, route, above) {
  const path = ["sets", set, "runs", which];
  /** @type {[Run, Rejects]} */
  const [run, { total, rejects }] = await Promise.all([get(path), get([...path, "rejects"], { offset: startOf(route, "offset"), limit: PAGE_ROWS })]);
  const { report, is_last: isLast = false, ...entry } = run;
  /** @type {Column<Reject>[]} */
  const unsent = [
    { label: "Document", cell: ({ key }) => documentLink(set, key) },
    { label: "Outcome", cell: ({ code }) => deliveryBadge(/** @type {DeliveryState} */ (code)) },
    { label: "Why", cell: ({ cause }) => plain(cause) },
  ];
  const download = () => save(new Blob([`${JSON.stringify({ ...entry, report }, null, 2)}\n`], { type: "application/json" }), `run-${which}.json`);
  const warnings = (report.warnings ?? []).map(({ key, message }) => `${key}: ${message}`);
  const isWhole = JSON.stringify(report.totals) === JSON.stringify(report.input_totals);
  return {
    title: titleOf(run),
    content: [
      heading(titleOf(run), {
        above: [above, " / ", h("a", { href: link([set, "runs"]) }, "Earlier runs")],
        beside: stateBadge(run, isLast),
        actions: button("Download the report", download),
      }),
      !run.ended_at && banner("delayed", isLast ? "This run is still going, or was cut short" : "This run was cut short",
        "What it issued stays issued. Issuing the same file again does the rest."),
      h("div", { class: "columns" },
        h("div", {},
          figures(run),
          total > 0 && card(run.kind === "issue" ? "Rejected" : "Not sent", [
            rejectTable(run.kind === "issue" ? REJECT_COLUMNS : unsent, rejects),
            partOf(total, problems(run), null),
            listPager(route, "offset", PAGE_ROWS, rejects.length, total),
          ], csvButton([...path, "rejects"], {}, `run-${which}-rejects.csv`)),
          remarksCard(report, warnings),
          card("Details", facts([
            ["Run", number(run.number)],
            ["Started", when(run.started_at)],
            ["Started from", starter(run)],
            ["Took", run.ended_at && duration(Date.parse(run.ended_at) - Date.parse(run.started_at))],
            ["Rows read", report.input?.rows !== undefined && number(report.input.rows)],
            ["Documents in all", report.documents_in_output !== undefined && number(report.documents_in_output)],
            ["SHA-256 of the file", report.input?.sha256 && h("code", {}, report.input.sha256)],
          ]))),
        h("div", {}, totalsCard("Totals of this run", report.input_totals), !isWhole && totalsCard("Totals of all documents", report.totals))),
    ],
  };
}

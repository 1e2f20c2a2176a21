/** @import { DeadLetters, Page } from "../types.d.ts" */
/** @import { Column } from "../parts.js" */
import { get, send } from "../api.js";
import { h } from "../dom.js";
import { counted, reasonLabel } from "../format.js";
import { PAGE_ROWS, choice, empty, excerpt, heading, jobCell, muted, offsetOf, pager, table, time } from "../parts.js";
import { address, isCurrent, varied } from "../routes.js";
import { askingButton, retryButton } from "../steer.js";

const TITLE = "Dead letters";

/** @type {Column<DeadLetters["deadLetters"][number]>[]} */
const COLUMNS = [
  { label: "Job", cell: ({ job }) => jobCell(job) },
  { label: "Error", kind: "wide", cell: ({ job }) => excerpt(job.error, "bad") },
  { label: "Reason", cell: ({ reason }) => muted(reasonLabel(reason)) },
  { label: "Failed", kind: "number", cell: ({ job }) => time(job.endedAt) },
  { label: "Actions", kind: "actions", cell: ({ job }) => retryButton(job.id, "small") },
];

/** @param {string} queue @param {string | null} reason @param {number} count @param {number} hopeless */
function bulkButtons(queue, reason, count, hopeless) {
  const path = ["queues", queue, "dead-letters"];
  const which = `${counted(count, "dead letter")} of ${queue}`;
  const retry = async () => `Retried ${counted((await send("POST", [...path, "retry"], { query: { reason } })).count, "job")}`;
  const remove = async () => `Deleted ${counted((await send("DELETE", path)).count, "job")}`;
  const warning = hopeless > 0 && (!reason || reason === "unrecoverable")
    ? ` That includes ${counted(hopeless, "job")} whose worker said that no retry could help.` : "";
  return [
    !reason && askingButton("Delete all", `Delete ${which}?`, "They are deleted for good, with any that fail meanwhile.", remove),
    askingButton(reason ? "Retry these" : "Retry all", `Retry ${which}?`, `Each runs again, with all its attempts.${warning}`, retry, "primary"),
  ];
}

/** @type {Page} */
export async function deadLettersPage(route, overview) {
  const queues = (await overview).filter(({ name, counts }) => counts.failed > 0 || name === route.subject);
  const queue = route.subject || queues[0]?.name;
  if (!queue) {
    const none = empty("No dead letters", "A job that has used up its attempts waits here until you retry or delete it.");
    return { title: TITLE, content: [heading(TITLE), h("div", { class: "card" }, none)] };
  }
  const [here, reason] = [{ ...route, subject: queue }, route.query.get("reason")];
  // Or the page would turn to another queue as soon as a job failed there.
  if (!route.subject && isCurrent(route)) history.replaceState(null, "", varied(here, {}));
  /** @type {DeadLetters} */
  const { total, byReason, deadLetters, truncated } =
    await get(["queues", queue, "dead-letters"], { reason, order: "desc", offset: offsetOf(route), limit: PAGE_ROWS });

  const matching = reason ? (byReason[reason] ?? 0) : total;
  const reasons = Object.entries(byReason).filter(([name, count]) => count > 0 || name === reason).map(([name, count]) =>
    ({ label: reasonLabel(name), count, href: varied(here, { reason: name, offset: 0 }), current: name === reason }));
  const all = { label: "All", count: total, href: address(route.section, queue), current: !reason };
  const byQueue = queues.map(({ name, counts }) =>
    ({ label: name, count: counts.failed, href: address(route.section, name), current: name === queue }));
  return {
    title: TITLE,
    subject: queue,
    content: [
      heading(TITLE),
      choice("Queue", byQueue, "segments"),
      h("section", { class: "card", "aria-label": `Dead letters of ${queue}`, "data-key": queue },
        h("header", { class: "tabbed" },
          choice("Reason", [all, ...reasons], "tabs"),
          h("div", { class: "actions" }, matching > 0 && bulkButtons(queue, reason, matching, byReason["unrecoverable"] ?? 0))),
        matching > 0 ? table(COLUMNS, deadLetters, ({ job }) => job.id) : empty(`None left in ${queue}`),
        truncated && h("p", { class: "note" }, "This page was cut short, by very large jobs or a very long search."),
        pager(here, deadLetters.length, matching)),
    ],
  };
}

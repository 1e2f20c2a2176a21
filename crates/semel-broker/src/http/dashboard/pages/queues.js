/** @import { Page, Queue } from "../types.d.ts" */
/** @import { Stage } from "../format.js" */
/** @import { Column } from "../parts.js" */
import { throughputCard } from "../chart.js";
import { h } from "../dom.js";
import { STAGES, countOf, duration, exactDuration, now, number, sum } from "../format.js";
import { badge, card, empty, filtered, heading, muted, pagedTable, queueLink } from "../parts.js";
import { address } from "../routes.js";
import { pauseButton } from "../steer.js";

/** A ready job that has waited this long is pointed out. */
const LONG_WAIT_MS = 5 * 60_000;

/** What holds a queue back. @param {Queue} queue */
export const restraints = ({ paused, concurrencyLimit, rateLimit }) => [
  paused && badge("Paused", "delayed"),
  concurrencyLimit !== null && badge(`${number(concurrencyLimit)} at once`),
  rateLimit && badge(`${number(rateLimit.max)}/${exactDuration(rateLimit.duration)}`),
];

/** @param {Queue} queue @param {Stage} stage */
function countCell(queue, stage) {
  const count = countOf(queue, stage);
  if (count === 0) return h("span", { class: "faint" }, "0");
  const href = address("queues", queue.name, { state: stage.name });
  // The queue's own link leads there too, which saves six stops of the Tab key in each row.
  return h("a", { class: stage.name === "failed" ? "bad" : "plain", href, tabindex: -1 }, number(count));
}

/** @param {Queue} queue */
function waitCell({ oldestReadyAt }) {
  if (oldestReadyAt === null) return h("span", { class: "faint" }, "–");
  const waited = now() - oldestReadyAt;
  return waited >= LONG_WAIT_MS ? h("span", { class: "warn" }, duration(waited)) : muted(waited < 1000 ? "<1s" : duration(waited));
}

/** @type {Column<Queue>[]} */
const COLUMNS = [
  { label: "Queue", cell: (queue) => h("div", { class: "named" }, queueLink(queue.name), restraints(queue)) },
  ...STAGES.map((stage) =>
    /** @type {Column<Queue>} */ ({ label: stage.label, kind: "number", cell: (queue) => countCell(queue, stage) })),
  { label: "Longest wait", kind: "number", cell: waitCell },
  { label: "Actions", kind: "actions", cell: (queue) => pauseButton(queue, "small") },
];

/** @type {Page} */
export async function queuesPage(route, overview) {
  const [queues, chart] = await Promise.all([overview, throughputCard(route)]);
  const { matching, box } = filtered(route, "Filter queues", queues, ({ name }) => [name]);
  const totals = STAGES.map((stage) => h("div", { class: "card" },
    h("dt", { class: `dotted ${stage.name}` }, stage.label),
    h("dd", {}, number(sum(queues.map((queue) => countOf(queue, stage)))))));
  const none = queues.length > 0
    ? empty("No queue has such a name")
    : empty("No queues yet", ["A queue appears with its first job: ", h("code", {}, `semel push mail '{"to": "kim@example.com"}'`)]);
  const list = matching.length > 0 ? pagedTable(route, COLUMNS, matching, (queue) => queue.name) : none;
  return {
    title: "Queues",
    content: [heading("Queues"), h("dl", { class: "totals" }, totals), chart, card("All queues", list, box)],
  };
}

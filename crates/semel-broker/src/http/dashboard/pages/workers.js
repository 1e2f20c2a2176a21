/** @import { Page, Worker } from "../types.d.ts" */
/** @import { Column } from "../parts.js" */
import { get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { badge, card, empty, filtered, heading, muted, pagedTable, queueLink, time } from "../parts.js";

/** @type {Column<Worker>[]} */
const COLUMNS = [
  { label: "Worker", cell: ({ name, hostname, pid }) => h("div", { class: "lines" }, h("strong", {}, name), muted(`${hostname}, process ${pid}`)) },
  { label: "Status", cell: ({ status }) => (status === "active" ? badge("Alive", "dotted completed") : badge("Silent", "dotted delayed")) },
  { label: "Queues", cell: ({ queues }) => h("span", {}, queues.map((name, index) => [index > 0 && ", ", queueLink(name)])) },
  { label: "Running", kind: "number", cell: ({ activeJobs, concurrency }) => h("span", {}, number(activeJobs), muted(` of ${number(concurrency)}`)) },
  { label: "Completed", kind: "number", cell: ({ processedJobs }) => number(processedJobs) },
  { label: "Failed", kind: "number", cell: ({ failedJobs }) => h("span", { class: failedJobs > 0 ? "bad" : "faint" }, number(failedJobs)) },
  { label: "Last seen", kind: "number", cell: ({ lastSeen }) => time(lastSeen) },
];

/** @type {Page} */
export async function workersPage(route) {
  /** @type {{ workers: Worker[] }} */
  const { workers } = await get(["workers"]);
  workers.sort((one, other) => one.name.localeCompare(other.name));
  const { matching, box } = filtered(route, "Filter workers", workers, ({ name, hostname, queues }) => [name, hostname, ...queues]);
  const none = workers.length > 0
    ? empty("No worker has such a name, host or queue")
    : empty("No workers", ["None has registered. Start one with ", h("code", {}, "semel work QUEUE -- COMMAND")]);
  const list = matching.length > 0 ? pagedTable(route, COLUMNS, matching, ({ id }) => id) : none;
  return { title: "Workers", content: [heading("Workers"), card("All workers", list, box)] };
}

/** @import { Page, Schedule } from "../types.d.ts" */
/** @import { Column } from "../parts.js" */
import { get, send } from "../api.js";
import { h } from "../dom.js";
import { exactDuration, moment, number } from "../format.js";
import { card, empty, filtered, heading, muted, pagedTable, queueLink, time } from "../parts.js";
import { askingButton } from "../steer.js";

/** @param {Schedule} schedule */
const timing = ({ schedule, repeatEvery, timezone }) =>
  repeatEvery ? `Every ${exactDuration(repeatEvery)}` : [h("code", {}, schedule), " ", muted(timezone ?? "UTC")];

/** @param {Schedule} schedule */
function deleteButton({ name }) {
  const remove = () => send("DELETE", ["schedules", name]).then(() => `Deleted ${name}`);
  return askingButton("Delete", `Delete the schedule ${name}?`, "The jobs that it has added stay.", remove, "small danger");
}

/** @type {Column<Schedule>[]} */
const COLUMNS = [
  { label: "Schedule", cell: ({ name }) => h("strong", {}, name) },
  { label: "When", cell: timing },
  { label: "Queue", cell: ({ queue }) => queueLink(queue) },
  { label: "Job", cell: ({ jobName }) => muted(jobName) },
  { label: "Runs", kind: "number", cell: ({ executions, maxLimit }) => [number(executions), maxLimit !== null && ` of ${number(maxLimit)}`] },
  { label: "Next run", kind: "number", cell: ({ nextRun }) => h("div", { class: "lines" }, moment(nextRun), time(nextRun)) },
  { label: "Actions", kind: "actions", cell: deleteButton },
];

/** @type {Page} */
export async function schedulesPage(route) {
  /** @type {{ schedules: Schedule[] }} */
  const { schedules } = await get(["schedules"]);
  const { matching, box } = filtered(route, "Filter schedules", schedules, ({ name, queue, jobName }) => [name, queue, jobName]);
  const none = schedules.length > 0
    ? empty("No schedule has such a name, queue or job")
    : empty("No schedules", ["A schedule adds a job at set times. See ", h("code", {}, "semel cron --help")]);
  const list = matching.length > 0 ? pagedTable(route, COLUMNS, matching, ({ name }) => name) : none;
  return { title: "Schedules", content: [heading("Schedules"), card("All schedules", list, box)] };
}

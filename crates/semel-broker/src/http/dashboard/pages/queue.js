/** @import { JobSummary, Page, Queue } from "../types.d.ts" */
/** @import { Stage } from "../format.js" */
/** @import { Column } from "../parts.js" */
import { get } from "../api.js";
import { throughputCard } from "../chart.js";
import { h } from "../dom.js";
import { STAGES, countOf, duration, number } from "../format.js";
import { limitsButton } from "../limits.js";
import { PAGE_ROWS, choice, empty, excerpt, heading, jobCell, muted, offsetOf, pager, table, time } from "../parts.js";
import { address, varied } from "../routes.js";
import { drainButton, pauseButton, promoteButton, pushButton, retryButton } from "../steer.js";
import { restraints } from "./queues.js";

/** @type {Column<JobSummary>} */
const DATA = { label: "Data", kind: "wide", cell: (job) => excerpt(job.dataPreview) };
/** @type {Column<JobSummary>} */
const FAILURES = { label: "Failures", kind: "number", cell: (job) => muted(`${job.attempts} of ${job.maxAttempts}`) };

/** @param {string} label @param {"createdAt" | "runAt" | "startedAt" | "endedAt"} key @returns {Column<JobSummary>} */
const when = (label, key) => ({ label, kind: "number", cell: (job) => time(job[key]) });

/** @type {Record<Stage["name"], Column<JobSummary>[]>} */
const COLUMNS = {
  ready: [DATA, { label: "Priority", kind: "number", cell: (job) => muted(number(job.priority)) }, FAILURES, when("Ready", "runAt")],
  delayed: [DATA, FAILURES, when("Due", "runAt"), { label: "Actions", kind: "actions", cell: (job) => promoteButton(job.id, "small") }],
  blocked: [DATA, when("Added", "createdAt")],
  active: [
    DATA,
    { label: "Progress", cell: (job) => h("progress", { max: 100, value: job.progress, "aria-label": "Progress" }) },
    FAILURES,
    when("Started", "startedAt"),
  ],
  completed: [
    DATA,
    { label: "Took", kind: "number", cell: ({ startedAt, endedAt }) => startedAt && endedAt ? muted(duration(endedAt - startedAt)) : null },
    when("Completed", "endedAt"),
  ],
  failed: [
    { label: "Error", kind: "wide", cell: (job) => excerpt(job.error, "bad") },
    FAILURES,
    when("Failed", "endedAt"),
    { label: "Actions", kind: "actions", cell: (job) => retryButton(job.id, "small") },
  ],
};

/** @type {Page} */
export async function queuePage(route) {
  const name = route.subject;
  const stage = STAGES.find(({ name }) => name === route.query.get("state")) ?? STAGES[0];
  const hasEnded = stage.name === "completed" || stage.name === "failed";
  const order = route.query.get("order") ?? (hasEnded ? "desc" : "asc");
  const wanted = { state: stage.states.join(), by: "turn", order, offset: offsetOf(route), limit: PAGE_ROWS };
  /** @type {[Queue, { jobs: JobSummary[] }, HTMLElement]} */
  const [queue, { jobs }, chart] =
    await Promise.all([get(["queues", name]), get(["queues", name, "jobs"], wanted), throughputCard(route, name)]);

  const tabs = STAGES.map((each) => ({
    label: each.label,
    count: countOf(queue, each),
    href: varied(route, { state: each.name, offset: 0, order: null }),
    current: each === stage,
  }));
  const orders = Object.entries({ asc: hasEnded ? "Oldest" : "First", desc: hasEnded ? "Newest" : "Last" })
    .map(([value, label]) => ({ label, href: varied(route, { order: value, offset: 0 }), current: value === order }));
  const list = jobs.length > 0
    ? table([{ label: "Job", cell: jobCell }, ...COLUMNS[stage.name]], jobs, (job) => job.id)
    : empty(`No ${stage.name} jobs`);
  return {
    title: name,
    content: [
      heading(name, {
        above: h("a", { href: address("queues") }, "Queues"),
        beside: restraints(queue),
        actions: [drainButton(queue), limitsButton(queue), pauseButton(queue), pushButton(queue)],
      }),
      chart,
      h("section", { class: "card", "aria-label": "Jobs" },
        h("header", { class: "tabbed" }, choice("State", tabs, "tabs"), choice("Start with", orders, "segments")),
        list,
        pager(route, jobs.length, countOf(queue, stage))),
    ],
  };
}

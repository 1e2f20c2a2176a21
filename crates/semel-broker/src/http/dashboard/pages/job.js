/** @import { Content, FlowJob, Job, LogLine, Page, Step, Why } from "../types.d.ts" */
import { get, send } from "../api.js";
import { h } from "../dom.js";
import { clock, counted, duration, moment, number, stageOf } from "../format.js";
import { block, card, heading, muted, queueLink, stateBadge, time } from "../parts.js";
import { address } from "../routes.js";
import { askingButton } from "../steer.js";
import { stepTimeline } from "./steps.js";
import { whyPanel } from "./why.js";

/** @param {unknown} value */
const jsonBlock = (value) => block(JSON.stringify(value, null, 2));

/** @param {Job} job */
function facts(job) {
  const { startedAt, endedAt } = job;
  /** @type {Record<string, Content>} */
  const all = {
    Id: h("span", { class: "id" }, job.id),
    Queue: queueLink(job.queue),
    Group: job.groupId,
    Priority: job.priority !== 0 && number(job.priority),
    Failures: `${job.attempts} of ${job.maxAttempts} allowed`,
    Stalls: job.stallCount > 0 && number(job.stallCount),
    Progress: job.state === "active" && [`${number(job.progress)}% `, muted(job.progressMessage)],
    Added: moment(job.createdAt),
    Took: startedAt !== null && endedAt !== null && duration(endedAt - startedAt),
    Timeout: job.timeout !== null && duration(job.timeout),
    "Unique key": job.uniqueKey,
    Tags: job.tags.join(", "),
  };
  const known = Object.entries(all).filter(([, value]) => value);
  return h("dl", { class: "facts" }, known.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]));
}

/** @param {Job} job */
const attempts = ({ timeline }) =>
  h("ol", { class: "timeline" }, timeline.map(({ state, timestamp, attempt, error }) => {
    const stage = stageOf(state);
    const label = attempt ? `Attempt ${attempt} failed` : state === "active" ? "Started" : stage?.label;
    return h("li", { class: stage?.name }, h("div", {}, h("strong", {}, label), time(timestamp)), error && h("p", {}, error));
  }));

/** @param {LogLine[]} lines */
const log = (lines) =>
  h("ol", { class: "log", tabindex: 0 }, lines.map(({ timestamp, level, message }) =>
    h("li", { class: `level-${level}` }, h("time", { title: moment(timestamp) }, clock(timestamp)), h("b", {}, level), h("span", {}, message))));

/** @param {FlowJob[]} jobs Depth first. @param {string} current */
function tree(jobs, current) {
  const root = h("ul", { class: "tree" });
  const lists = [root];
  for (const { id, depth, name, queue, state, omittedChildren } of jobs) {
    const row = h("a", { href: address("jobs", id), title: id, "aria-current": id === current && "true" },
      h("strong", {}, name), h("span", { class: "id muted" }, id), muted(queue), stateBadge(state));
    const children = h("ul");
    const omitted = omittedChildren > 0 && h("p", { class: "muted" }, `and ${counted(omittedChildren, "more job")}`);
    lists[depth]?.append(h("li", { "data-key": id }, row, children, omitted));
    lists[depth + 1] = children;
  }
  return root;
}

/** @param {Job} job @param {Why} why */
function deleteButton({ id, queue, state, stepCount }, { awaitedBy }) {
  async function remove() {
    await send("DELETE", ["jobs", id]);
    location.replace(address("queues", queue, { state: stageOf(state)?.name }));
    return stepCount > 0 ? "The job goes once its steps are undone" : "Deleted the job";
  }
  const undo = stepCount > 0 ? " If it has not ended, its steps are undone first." : "";
  const warning = awaitedBy
    ? ` ${counted(awaitedBy, "job")} ${awaitedBy === 1 ? "waits" : "wait"} for it, and will stay blocked unless the flow says what to do after a failure.` : "";
  return askingButton("Delete", "Delete this job?", `Its data, result and log are deleted with it, for good.${undo}${warning}`, remove);
}

/** @type {Page} */
export async function jobPage({ subject: id }) {
  /** @type {[Job, Why, { logs: LogLine[] }, { jobs: FlowJob[] }]} */
  const [job, why, { logs }, flow] = await Promise.all([
    get(["jobs", id]), get(["jobs", id, "why"]), get(["jobs", id, "logs"]), get(["jobs", id, "flow"]),
  ]);
  /** @type {{ steps: Step[] }} */
  const { steps } = job.stepCount > 0 ? await get(["jobs", id, "steps"]) : { steps: [] };
  const stage = stageOf(job.state)?.name ?? "";
  const queue = h("a", { href: address("queues", job.queue, { state: stage }) }, job.queue);
  return {
    title: `${job.name} ${id}`,
    content: [
      heading(job.name, {
        above: [h("a", { href: address("queues") }, "Queues"), " / ", queue],
        beside: stateBadge(job.state),
        actions: job.state !== "active" && deleteButton(job, why),
      }),
      whyPanel(why, stage),
      h("div", { class: "columns" },
        h("div", {},
          job.error && card("Latest error", block([job.error, ...(job.stacktrace ?? [])].join("\n"), "bad")),
          steps.length > 0 && card("Steps", stepTimeline(steps)),
          flow.jobs.length > 1 && card("Flow", tree(flow.jobs, id)),
          card("Data", jsonBlock(job.data)),
          job.result !== null && card("Result", jsonBlock(job.result)),
          card("Log", logs.length > 0 ? log(logs) : h("p", { class: "note" }, "Nothing has been logged."))),
        h("div", {}, card("Details", facts(job)), card("Attempts", attempts(job)))),
    ],
  };
}

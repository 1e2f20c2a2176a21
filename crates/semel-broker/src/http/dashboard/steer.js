// The buttons that change something. Whatever deletes, or touches many jobs, asks first.
// A button that the token may not use is `false`, which shows as nothing.

/** @import { Queue } from "./types.d.ts" */
import { may } from "./access.js";
import { explanation, parseJson, send } from "./api.js";
import { field, openDialog, toast } from "./dialog.js";
import { h } from "./dom.js";
import { counted, parseDuration } from "./format.js";
import { refresh } from "./live.js";
import { button } from "./parts.js";
import { address } from "./routes.js";

/** @typedef {() => Promise<string>} Change Makes a change, and says what it did. */

/** @param {Change} change */
export async function apply(change) {
  try {
    toast(await change(), "done");
  } finally {
    void refresh();
  }
}

/** @param {string} label @param {Change} change @param {string} [style] */
export const changeButton = (label, change, style) =>
  may("admin") && button(label, () => apply(change).catch((error) => toast(explanation(error), "failed")), style);

/** @param {string} label @param {string} question @param {string} consequence @param {Change} change @param {string} style */
export function askingButton(label, question, consequence, change, style = "danger") {
  const action = { label, style: style.includes("danger") ? "primary danger" : "primary", run: () => apply(change) };
  return may("admin") && button(label, () => openDialog(question, h("p", {}, consequence), action), style);
}

/** @param {Queue} queue @param {string} [style] */
export function pauseButton({ name, paused }, style) {
  const [label, verb, done] = paused ? ["Resume", "resume", "Resumed"] : ["Pause", "pause", "Paused"];
  const toggle = changeButton(label, () => send("POST", ["queues", name, verb]).then(() => `${done} ${name}`), style);
  // One element in both states, so that it keeps the focus.
  if (toggle) toggle.dataset["key"] = "pause";
  return toggle;
}

/** @param {string} id @param {string} [style] @param {string} label */
export const retryButton = (id, style, label = "Retry") =>
  changeButton(label, () => send("POST", ["jobs", id, "retry"]).then(() => "The job is ready to run again"), style);

/** @param {string} id @param {string} [style] */
export const promoteButton = (id, style) =>
  changeButton("Run now", () => send("POST", ["jobs", id, "promote"]).then(() => "The job is ready to run"), style);

/** @param {Queue} queue */
export function drainButton({ name }) {
  const drain = async () => `Deleted ${counted((await send("POST", ["queues", name, "drain"])).count, "job")}`;
  return askingButton("Drain", `Drain ${name}?`, "All its ready and delayed jobs are deleted for good.", drain);
}

/** @param {string} text */
function parseData(text) {
  try {
    return parseJson(text);
  } catch (cause) {
    throw new Error('The data is not JSON. Write it like {"to": "kim@example.com"}.', { cause });
  }
}

/** @param {Queue} queue */
export function pushButton({ name }) {
  return may("produce") && button("Add a job", () => {
    // Submitting again after a lost response adds no second job.
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    /** @param {(name: string) => string} typed */
    const run = (typed) => apply(async () => {
      const delay = typed("delay") ? parseDuration(typed("delay")) : undefined;
      const body = { name: typed("name") || undefined, data: parseData(typed("data")), delay };
      location.hash = address("jobs", (await send("POST", ["queues", name, "jobs"], { body, key })).id);
      return `Added a job to ${name}`;
    });
    openDialog(`Add a job to ${name}`, [
      field("Name", h("input", { name: "name", placeholder: "default" })),
      field("Data", h("textarea", { name: "data", rows: 6, required: true, spellcheck: "false" }, "{}"), "Any JSON."),
      field("Delay", h("input", { name: "delay", placeholder: "None" }), "Such as 30s or 2h."),
    ], { label: "Add", style: "primary", run });
  }, "primary");
}

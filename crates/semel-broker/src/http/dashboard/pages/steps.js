// A job's steps as a timeline, and the dialogs that settle one or send a signal.

/** @import { Step, StepAttempt } from "../types.d.ts" */
import { may } from "../access.js";
import { parseJson, send } from "../api.js";
import { field, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { duration, now } from "../format.js";
import { badge, button, excerpt, muted, time } from "../parts.js";
import { apply } from "../steer.js";

const SHOWN_CHARACTERS = 300;
const TONES = { running: "active", done: "completed", failed: "failed", "timed-out": "failed", waiting: "delayed", unknown: "blocked", abandoned: "" };

/** @param {Step} step @param {StepAttempt} attempt */
function label({ kind }, { state, settled }) {
  if (settled) return state === "done" ? "Settled as done" : "Settled as not done";
  if (state === "abandoned") return "Abandoned";
  if (kind === "signal") return "Received";
  if (kind === "sleep") return state === "done" ? "Slept" : "Sleeping";
  return { running: "Running", done: "Done", failed: "Failed", "timed-out": "Timed out", waiting: "Waiting", unknown: "Outcome unknown" }[state];
}

/** @param {Step} step @param {StepAttempt} attempt */
function entry(step, attempt) {
  const { state, startedAt, endedAt, attempts, error, settled } = attempt;
  const [isUndo, isSignal] = [attempt !== step, step.kind === "signal"];
  const name = (isUndo ? "Undo " : isSignal ? "Signal " : "") + step.name;
  const took = !isSignal && !settled && state !== "unknown" && state !== "abandoned" && duration((endedAt ?? now()) - startedAt);
  const notes = [took, attempts > 1 && `attempt ${attempts}`].filter(Boolean).join(", ");
  const result = !isUndo && step.result !== null && step.result !== "" && JSON.stringify(step.result).slice(0, SHOWN_CHARACTERS);
  const waits = state === "waiting" && [
    step.signal !== null && `For the signal ${step.signal}. `,
    step.until !== null && ["It ends ", time(step.until), "."],
  ];
  return h("li", { class: TONES[state], "data-key": `${isUndo} ${isSignal} ${step.name}` },
    h("div", {}, h("span", {}, h("strong", {}, name), badge(label(step, attempt), TONES[state]), muted(notes)), time(startedAt)),
    waits && h("p", {}, waits), error && h("p", {}, error), result && excerpt(result));
}

/** @param {Step[]} steps */
export function stepTimeline(steps) {
  /** @type {{ step: Step, attempt: StepAttempt }[]} */
  const undos = steps.flatMap((step) => (step.undo ? [{ step, attempt: step.undo }] : [])).reverse();
  const entries = [...steps.map((step) => ({ step, attempt: step })), ...undos];
  entries.sort((one, other) => one.attempt.startedAt - other.attempt.startedAt);
  return h("ol", { class: "timeline steps" }, entries.map(({ step, attempt }) => entry(step, attempt)));
}

/** @param {string} label @param {string} name @param {string} hint */
const jsonField = (label, name, hint) => field(label, h("textarea", { name, rows: 3, spellcheck: "false" }), hint);

/** @param {string} id @param {string} signal */
export function signalButton(id, signal) {
  /** @param {(name: string) => string} typed */
  const run = (typed) => apply(async () => {
    await send("POST", ["jobs", id, "signals", signal], { body: { data: parseJson(typed("data") || "null") } });
    return `Sent ${signal}`;
  });
  const open = () => openDialog(`Send ${signal}?`, jsonField("Data", "data", "Any JSON, or nothing."), { label: "Send", style: "primary", run });
  return may("produce") && button("Send the signal", open, "primary");
}

/** @param {{ id: string, step: string, undo: boolean, attempt?: number }} doubt @param {[string, string]} labels */
export function settleButtons({ id, step, undo, attempt }, [yes, no]) {
  const what = undo ? `the undo of ${step}` : step;
  /** @param {string} label @param {string} outcome @param {string} consequence */
  function choice(label, outcome, consequence) {
    /** @param {(name: string) => string} typed */
    const run = (typed) => apply(async () => {
      const result = typed("result") ? parseJson(typed("result")) : undefined;
      await send("POST", ["jobs", id, "steps", step, "settle"], { body: { outcome, result, undo, attempt } });
      return "The job goes on";
    });
    const result = () => outcome === "done" && !undo && jsonField("Result", "result", "What the step would have given, as JSON.");
    const title = `Settle ${what} as ${outcome.replace("-", " ")}?`;
    return may("admin") && button(label, () => openDialog(title, [h("p", {}, consequence), result()], { label: "Settle", style: "primary", run }));
  }
  return h("div", { class: "actions" },
    choice(yes, "done", "The job goes on, and this does not run again."),
    choice(no, "not-done", "It may then run again, so be sure that it has not happened and no longer can."));
}

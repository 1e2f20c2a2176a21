// The broker names what holds a job. This puts it into words, with the button that answers it.

/** @import { Content, Why } from "../types.d.ts" */
import { get, send } from "../api.js";
import { h } from "../dom.js";
import { counted, exactDuration, number, reasonLabel, stageOf } from "../format.js";
import { jobLink, queueLink, time } from "../parts.js";
import { askingButton, changeButton, promoteButton, retryButton } from "../steer.js";
import { settleButtons, signalButton } from "./steps.js";

/** @typedef {{ title: string, detail: Content, remedy?: Content }} Explanation */

/** @param {Why & { cause: "children" }} why @returns {Explanation} */
function explainChildren({ id, count, children }) {
  const [title, first] = [`Waiting for ${counted(count, "job")}`, children[0]];
  if (!first && count > 0) return { title, detail: "What it waits for is in a queue that this token cannot see." };
  if (!first) return { title, detail: "It goes on once it has a child, and that has completed." };
  // The broker lists first those that will never complete by themselves.
  const waits = ["It waits for ", jobLink(first.id), ", which "];
  if (first.state === "failed") {
    return { title, detail: [waits, "has failed."], remedy: retryButton(first.id, "primary", "Retry that job") };
  }
  if (first.state !== "removed") return { title, detail: [waits, `is ${stageOf(first.state)?.name}.`] };
  async function unblock() {
    await send("POST", ["jobs", id, "unblock"]);
    /** @type {Why} */
    const after = await get(["jobs", id, "why"]);
    if (after.cause === "children") return `The job still waits for ${counted(after.count, "job")}`;
    return after.cause === "failed" ? "The job has failed with one of its children" : "The job goes on";
  }
  const remaining = children.filter(({ state }) => state === "failed" || state === "active").length;
  const consequence = "Its children that have not started are deleted for good." +
    (remaining > 0 ? ` It stays blocked by ${counted(remaining, "job")} that ${remaining === 1 ? "has" : "have"} failed or started.` : "");
  return { title, detail: [waits, "was removed."], remedy: askingButton("Unblock", "Stop waiting for that job?", consequence, unblock) };
}

/** @param {Why} why @returns {Explanation} */
function explain(why) {
  const [queue, group] = [queueLink(why.queue), "groupId" in why ? why.groupId : undefined];
  /** @param {string} label @param {string} method @param {string} what @param {string} done @param {unknown} [body] */
  const steer = (label, method, what, done, body) =>
    changeButton(label, () => send(method, ["queues", why.queue, what], { query: { group }, body }).then(() => done), "primary");
  const holder = group === undefined ? ["The queue ", queue] : ["Its group ", h("strong", {}, group)];
  switch (why.cause) {
    case "delay": return {
      title: "Delayed",
      detail: ["It is due ", time(why.until), ".", why.reason && ` A worker handed it back: ${why.reason}`],
      remedy: promoteButton(why.id, "primary"),
    };
    case "backoff": return {
      title: "Backing off",
      detail: [`After ${counted(why.attempts, "failed attempt")}, it is tried again `, time(why.until), "."],
      remedy: promoteButton(why.id, "primary"),
    };
    case "sleep": return {
      title: "Sleeping",
      detail: ["It sleeps in the step ", h("strong", {}, why.step), ", and wakes ", time(why.until), "."],
      remedy: promoteButton(why.id, "primary"),
    };
    case "signal": return {
      title: "Waiting for a signal",
      detail: ["It waits for ", h("strong", {}, why.signal), why.until !== null && [", and stops waiting ", time(why.until)], "."],
      remedy: signalButton(why.id, why.signal),
    };
    case "unknown": return {
      title: "The outcome is unknown",
      detail: [
        why.undo ? "The undo of " : "The step ", h("strong", {}, why.step), " began ", time(why.since),
        why.error === null ? " and was interrupted." : " and ended in an error.",
        " Find out whether it happened. Its provider key is ", h("code", {}, why.key), ".",
      ],
      remedy: settleButtons(why, ["It happened", "It did not"]),
    };
    case "undo-failed": return {
      title: "An undo has failed",
      detail: ["The undo of ", h("strong", {}, why.step), " has had its last try", why.error ? `: ${why.error}` : "."],
      remedy: settleButtons({ ...why, undo: true }, ["Go on without it", "Try again"]),
    };
    case "children": return explainChildren(why);
    case "queue-paused": case "group-paused": return {
      title: "Paused",
      detail: [holder, " is paused."],
      remedy: steer(group === undefined ? "Resume the queue" : "Resume the group", "POST", "resume", "Resumed"),
    };
    case "queue-concurrency": case "group-concurrency": return {
      title: "At a concurrency limit",
      detail: [holder, ` may run ${number(why.limit)} at once, and is running ${number(why.active)}.`],
      remedy: steer(`Allow ${number(why.active + 1)}`, "PUT", "concurrency", "Raised the limit", { limit: why.active + 1 }),
    };
    case "queue-rate-limit": return {
      title: "At a rate limit",
      detail: [holder, ` has used up its ${number(why.max)}/${exactDuration(why.duration)}, and goes on `, time(why.until), "."],
      remedy: steer("Remove the limit", "DELETE", "rate-limit", "Removed the rate limit"),
    };
    case "group-rate-limit": return {
      title: "At a rate limit",
      detail: [holder, " goes on ", time(why.until), "."],
      remedy: steer("End the wait", "POST", "lift", "Ended the wait"),
    };
    case "no-worker": return {
      title: "No worker",
      detail: [
        `It is ready, with ${counted(why.ahead, "job")} ahead, but no worker serves `, queue, ". ",
        why.lastPullAt !== null && ["One last asked for a job ", time(why.lastPullAt), "."],
      ],
      remedy: h("code", {}, `semel work ${why.queue} -- COMMAND`),
    };
    case "jobs-ahead": return {
      title: "In line",
      detail: `It is ready, behind ${counted(why.ahead, "job")}.`,
      remedy: changeButton("Put it first", () => send("POST", ["jobs", why.id, "expedite"]).then(() => "The job is first"), "primary"),
    };
    case "next": return { title: "Next in line", detail: "It goes to the first worker that has room." };
    case "running": return { title: "Running", detail: ["It started ", time(why.since), why.owner && ` on ${why.owner}`, "."] };
    case "completed": return { title: "Completed", detail: ["It completed ", time(why.at), "."] };
    case "failed": return {
      title: `Failed: ${reasonLabel(why.unrecoverable ? "unrecoverable" : why.reason ?? "").toLowerCase()}`,
      detail: [
        "It became a dead letter ", time(why.at), why.retryAt !== null && [", and is retried by itself ", time(why.retryAt)], ".",
        why.unrecoverable && " It had attempts left, but its worker gave it up. Mend the cause before you retry it.",
      ],
      remedy: retryButton(why.id, "primary"),
    };
  }
}

/** @param {Why} why @param {string} tone */
export function whyPanel(why, tone) {
  const { title, detail, remedy } = explain(why);
  const undoing = why.undoing && h("p", {}, why.undoing.cancelled
    ? "It was cancelled, and goes once its steps are undone."
    : `It is a dead letter once its steps are undone${why.undoing.error ? `: ${why.undoing.error}` : "."}`);
  return h("section", { class: `why ${tone}`, "aria-label": "Why", "data-key": why.cause },
    h("div", {}, h("h2", {}, title), h("p", {}, detail), undoing), remedy);
}

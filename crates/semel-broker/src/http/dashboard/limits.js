// The dialog for a queue's limits. It saves both of them or neither.

/** @import { Queue } from "./types.d.ts" */
import { may } from "./access.js";
import { send } from "./api.js";
import { field, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { exactDuration, number, parseDuration } from "./format.js";
import { button } from "./parts.js";
import { apply } from "./steer.js";

const MOST_JOBS = 1_000_000_000;

/** @param {string} text @param {string} what */
function parseJobs(text, what) {
  if (/^0+$/.test(text)) throw new Error(`A ${what} of 0 would let no job run. Pause the queue instead.`);
  if (/^\d+$/.test(text) && Number(text) <= MOST_JOBS) return Number(text);
  throw new Error(`A ${what} is a whole number of jobs up to ${number(MOST_JOBS)}. Leave it empty for no limit.`);
}

/** @param {string} text */
function parseRate(text) {
  const [, jobs, count, unit] = /^(\d+) *\/ *(\d*) *([a-z]+)$/i.exec(text) ?? [];
  if (!jobs) throw new Error(`"${text}" is not a rate. Write it like 100/1m, for 100 jobs a minute.`);
  const rate = { max: parseJobs(jobs, "rate"), duration: parseDuration(`${count || 1}${unit}`) };
  if (rate.duration === 0) throw new Error("The time of a rate must be longer than 0, as in 100/1m.");
  return rate;
}

/** @param {Queue} queue */
export function limitsButton({ name, rateLimit, concurrencyLimit }) {
  const before = {
    concurrency: String(concurrencyLimit ?? ""),
    rate: rateLimit ? `${rateLimit.max}/${exactDuration(rateLimit.duration)}` : "",
  };
  /** @param {string} limit @param {unknown} body */
  const set = (limit, body) => send(body ? "PUT" : "DELETE", ["queues", name, limit], { body });
  /** @param {number | null} limit */
  const setConcurrency = (limit) => set("concurrency", limit === null ? undefined : { limit });
  /** @param {(name: string) => string} typed */
  const run = (typed) => apply(async () => {
    // A limit that is left alone is not sent, since a rate that is set again would lose its expiry.
    const [newConcurrency, newRate] = [typed("concurrency") !== before.concurrency, typed("rate") !== before.rate];
    const concurrency = newConcurrency && typed("concurrency") ? parseJobs(typed("concurrency"), "concurrency") : null;
    const rate = newRate && typed("rate") ? parseRate(typed("rate")) : undefined;
    if (newConcurrency) await setConcurrency(concurrency);
    try {
      if (newRate) await set("rate-limit", rate);
    } catch (refusal) {
      if (newConcurrency) {
        await setConcurrency(concurrencyLimit).catch(() => {
          throw new Error("The concurrency was saved, but the broker failed before the rate. Save again.");
        });
      }
      throw refusal;
    }
    return `Saved the limits of ${name}`;
  });
  const fields = () => [
    field("Concurrency", h("input", { name: "concurrency", inputmode: "numeric", value: before.concurrency, placeholder: "Unlimited" }),
      "How many jobs may run at once, across all workers."),
    field("Rate", h("input", { name: "rate", value: before.rate, placeholder: "Unlimited" }), "Jobs in a time, such as 100/1m."),
  ];
  return may("admin") && button("Limits", () => openDialog(`Limits of ${name}`, fields(), { label: "Save", style: "primary", run }));
}

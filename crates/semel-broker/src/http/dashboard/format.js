// Numbers, times and the protocol's names, in words.

/** @import { Queue, State } from "./types.d.ts" */

/** The states as `semel queue list` names them, each with the protocol's states that it covers. */
export const STAGES = /** @type {const} */ ([
  { name: "ready", label: "Ready", states: ["waiting", "prioritized", "paused"] },
  { name: "delayed", label: "Delayed", states: ["delayed"] },
  { name: "blocked", label: "Blocked", states: ["waiting-children"] },
  { name: "active", label: "Active", states: ["active"] },
  { name: "completed", label: "Completed", states: ["completed"] },
  { name: "failed", label: "Failed", states: ["failed"] },
]);

/** @typedef {(typeof STAGES)[number]} Stage */

/** @type {Record<string, string>} */
const REASONS = {
  explicit_fail: "Discarded",
  max_attempts_exceeded: "No retry left",
  unrecoverable: "No retry can help",
  timeout: "Timed out",
  stalled: "Stalled",
  ttl_expired: "Expired",
  worker_lost: "Worker lost",
};

/** @type {[string, number][]} */
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000], ["ms", 1]];

const YEAR_MS = 365 * 86_400_000;

const numbers = new Intl.NumberFormat("en");
const moments = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });
const clocks = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

let brokerAhead = 0;

/** Ages are then right even if this machine's clock is not. @param {number} time */
export function setBrokerTime(time) {
  brokerAhead = time - Date.now();
}

export const now = () => Date.now() + brokerAhead;

/** @param {State | "removed"} state */
export const stageOf = (state) => STAGES.find(({ states }) => states.some((covered) => covered === state));

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Queue} queue @param {Stage} stage */
export const countOf = (queue, stage) => sum(stage.states.map((state) => queue.counts[state]));

/** @param {string} reason */
export const reasonLabel = (reason) => REASONS[reason] ?? "Other";

/** @param {number} value */
export const number = (value) => numbers.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** In its two largest units. @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, ms)}ms`;
  const parts = UNITS.slice(0, -1).map(([unit, size], index) => ({
    unit,
    count: Math.floor((ms % (UNITS[index - 1]?.[1] ?? Infinity)) / size),
  }));
  const first = parts.findIndex(({ count }) => count > 0);
  return parts.slice(first, first + 2).flatMap(({ count, unit }) => (count > 0 ? [count + unit] : [])).join(" ");
}

/** In the one unit that loses nothing, as a user would type it. @param {number} ms */
export function exactDuration(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms % size === 0) ?? ["ms", 1];
  return ms / size + unit;
}

/** @param {string} text */
export function parseDuration(text) {
  const [, count, unit] = /^(\d+) *([a-z]+)$/.exec(text.trim().toLowerCase()) ?? [];
  const size = UNITS.find(([name]) => name === unit)?.[1];
  if (!size) throw new Error(`"${text}" is not a duration. Write it like 30s, 5m, 2h or 7d.`);
  if (Number(count) * size > YEAR_MS) throw new Error(`${text} is too long. The most is 365d.`);
  return Number(count) * size;
}

/** @param {number} time */
export function relative(time) {
  const ahead = time - now();
  if (Math.abs(ahead) < 1000) return "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** @param {number} time */
export const moment = (time) => moments.format(time);

/** @param {number} time */
export const clock = (time) => clocks.format(time);

// The engine's names and messages, for someone who has no terminal.

/** @import { Counts, DeliveryState } from "./shapes.d.ts" */
import { number } from "../format.js";

export const READING = "Reading options";

/** Each state's label and tone. @type {Record<DeliveryState, [label: string, tone: string]>} */
export const DELIVERIES = {
  unsent: ["Not sent", ""],
  sent: ["Sent", "completed"],
  ambiguous: ["In doubt", "delayed"],
  failed: ["Failed", "failed"],
  refused: ["Refused", "failed"],
  partial: ["Partly sent", "delayed"],
  skipped: ["Skipped", "delayed"],
  sending: ["Sending", "active"],
  unrecorded: ["No record", "blocked"],
};

/** What a flag would settle is settled on the page, or not from here. @type {[RegExp, string][]} */
const FLAGS = [
  [/pass --decimal-mark point or --decimal-mark comma|pass --date-order dmy, mdy or ymd/, `say which under “${READING}”`],
  [/name its encoding with --encoding \(.*?\)/, `choose its encoding under “${READING}”`],
  [/choose one with --sheet/, `name one under “${READING}”`],
  [/the order that --date-order gives/, "the order that was chosen"],
  [/--sheet is for workbooks, and the input is text; leave it out/, `this file has no sheets; clear the sheet under “${READING}”`],
  [/(,? or|; otherwise) pass --(ignore|keep) ("[^"]*"|'[^']*'|[^\s;]+)/g, ""],
];

/** @param {string} text */
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A message as a sentence. One that starts with a name keeps its spelling. @param {string} text */
export function plain(text) {
  const reworded = FLAGS.reduce((text, [flag, words]) => text.replace(flag, words), text);
  return (/^[a-z]+ /.test(reworded) ? capital(reworded) : reworded) + (/[.?!]$/.test(reworded) ? "" : ".");
}

/** @param {string} field */
export const fieldLabel = (field) => capital(field.replaceAll("_", " "));

/** Fields get their labels, and the names of files stay as they are. @param {string[]} names */
export const changeList = (names) => names.map((name) => (/^\w+$/.test(name) ? fieldLabel(name) : name)).join(", ");

/** What a reissue would change. @param {string} cause */
export function changes(cause) {
  const names = /^it would alter .*, which is issued\. Changed: (.*)\. Undo that/.exec(cause)?.[1];
  return names && !names.startsWith("unknown, ") ? changeList(names.split(", ")) : plain(cause);
}

/** Groups the digits of an exact amount, which never becomes a number. @param {string} text */
export const amount = (text) => text.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

const moments = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const days = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/** @param {string} time */
export const when = (time) => moments.format(Date.parse(time));

/** @param {string} date */
export const day = (date) => (Number.isNaN(Date.parse(date)) ? date : days.format(Date.parse(date)));

/** @param {number} count @param {string} one @param {string} many */
export const agree = (count, one, many) => (count === 1 ? one : many);

/** A run's counts, apart as a person thinks of them. @param {Counts | null | undefined} counts */
export function fates(counts) {
  const { rendered = 0, reissued = 0, reused = 0, rejected = 0, altered = 0 } = counts ?? {};
  return { fresh: rendered - reissued, reissued, reused, changed: altered, faulty: rejected - altered };
}

/** Those that are not zero. @param {[count: number | undefined, words: string][]} parts */
const listed = (parts) => parts.flatMap(([count, words]) => (count ? [`${number(count)} ${words}`] : [])).join(", ");

/** @param {Counts | null | undefined} counts */
export function issueResult(counts) {
  const { fresh, reissued, reused, changed, faulty } = fates(counts);
  return listed([[fresh, "issued"], [reissued, "reissued"], [reused, "issued before"], [changed, "changed and not reissued"], [faulty, "rejected"]]);
}

/** @param {Counts | null | undefined} counts */
export function sendResult(counts) {
  const { sent, sent_before: before, failed, refused, skipped, ambiguous } = counts ?? {};
  return listed([[sent, "sent"], [before, "sent before"], [failed, "still to send"], [refused, "refused"], [skipped, "skipped"], [ambiguous, "in doubt"]]);
}

// Whatever issues, sends or removes says how many, and asks first.
//
// A question holds the id of the check or plan that it shows. The server does what that id stands for, once, or refuses.

/** @import { Content } from "../types.d.ts" */
/** @import { Check, Delivery, Dossier, Plan, SetSummary, Upload } from "./shapes.d.ts" */
import { may } from "../access.js";
import { explanation, send } from "../api.js";
import { field, openDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { refresh } from "../live.js";
import { muted } from "../parts.js";
import { deliveryBadge, select, sums } from "./pieces.js";
import { DELIVERIES, READING, agree, fates, plain } from "./words.js";

const TEST_ADDRESS = "semel-test-address";

/** @typedef {(name: string) => string} Typed */

/** @param {string} title @param {Content} content @param {string} label @param {(typed: Typed) => Promise<unknown>} act */
function ask(title, content, label, act, style = "primary") {
  /** @param {Typed} typed */
  const run = (typed) => act(typed).catch((cause) => Promise.reject(new Error(plain(explanation(cause)), { cause }))).finally(refresh);
  openDialog(title, content, { label, style, run });
}

/** @param {string} set @param {string} route @param {unknown} [body] @param {string} [key] */
export const post = (set, route, body, key) => send("POST", ["sets", set, route], { body, key });

// `randomUUID` exists only on HTTPS and loopback.
const newKey = () => [...crypto.getRandomValues(new Uint32Array(4))].join("-");

/** @param {string} set @param {Upload} upload @param {Check} check */
export function askToIssue(set, upload, { id, report }) {
  const { fresh, reused, changed, faulty } = fates(report.counts);
  const documents = counted(fresh, "document");
  const left = [faulty > 0 && `${number(faulty)} rejected`, changed > 0 && `${number(changed)} changed`, reused > 0 && `${number(reused)} issued before`];
  ask(`Issue ${documents}?`, [
    h("p", {}, `${agree(fresh, "It is", "They are")} made from ${upload.name}, and can then be changed only by a reissue. Nothing is sent yet.`),
    left.some(Boolean) && h("p", { class: "muted" }, `Left out: ${left.filter(Boolean).join(", ")}.`),
    reused === 0 && report.input_totals && h("div", { class: "inset" }, sums(report.input_totals)),
    !!report.vanished && h("label", { class: "tick" }, h("input", { type: "checkbox", name: "append", checked: reused + changed === 0 }),
      `This file adds to earlier ones, so its report need not list the ${counted(report.vanished, "document")} that it lacks.`),
  ], `Issue ${documents}`, (typed) => post(set, "issue", { id, append: typed("append") !== "" }));
}

/** @param {string} set @param {Upload} upload @param {Check} check */
export function askToReissue(set, upload, { id, changed_listed: count }) {
  const documents = counted(count, "document");
  ask(`Reissue ${documents}?`, [
    h("p", {}, `${agree(count, "It", "Each")} is replaced by a new revision made from ${upload.name}. The earlier one stays in the archive, and the next send delivers the new one.`),
    h("p", { class: "muted" }, "An invoice that has already gone out usually needs a credit note instead."),
  ], `Reissue ${documents}`, () => post(set, "reissue", { id }), "primary danger");
}

/** @param {string} set @param {Upload} upload */
export const askToRemove = (set, { id, name }) =>
  ask("Remove 1 file?", h("p", {}, `The copy of ${name} that is kept here is deleted. Documents that were issued from it stay.`),
    "Remove the file", () => send("DELETE", ["sets", set, "upload"], { query: { upload: id } }), "primary danger");

/** @param {string} set @param {Upload} upload */
export function askHowToRead(set, { id, reading }) {
  /** @type {[string, string]} */
  const usual = ["", "As usual"];
  /** @param {Typed} typed */
  const chosen = (typed) => Object.fromEntries(Object.keys(reading).map((name) => [name, typed(name) || null]));
  ask(READING, [
    h("p", { class: "muted" }, "semel never guesses. Say here what this file means, where it could mean two things."),
    field("Numbers", select("decimal_mark", [usual, ["point", "1,234.50 (a point before the cents)"], ["comma", "1.234,50 (a comma before the cents)"]], reading.decimal_mark)),
    field("Dates", select("date_order", [usual, ["dmy", "31/12/2026 (day first)"], ["mdy", "12/31/2026 (month first)"], ["ymd", "26/12/31 (year first)"]], reading.date_order)),
    field("Encoding of a CSV file", select("encoding", [
      usual, ["utf-8", "UTF-8"], ["windows-1252", "Western European (Excel on Windows)"], ["windows-1250", "Central European"],
      ["windows-1251", "Cyrillic"], ["shift_jis", "Japanese"], ["gbk", "Simplified Chinese"],
    ], reading.encoding)),
    field("Sheet of a workbook", h("input", { name: "sheet", value: reading.sheet, autocomplete: "off" }), "Leave it empty unless several sheets could be meant."),
  ], "Check again", (typed) => post(set, "check", { upload: id, reading: chosen(typed) }));
}

/** @param {Plan} plan */
function leftOut({ counts, problems, doubts }) {
  const { failed = 0, refused = 0, skipped = 0, ambiguous = 0 } = counts;
  const count = failed + refused + skipped + ambiguous;
  return [
    count > 0 && h("p", {}, `${counted(count, "document")} will not be sent:`),
    problems.length > 0 && h("ul", { class: "inset left-out", tabindex: 0 },
      problems.map(({ key, outcome, cause }) => h("li", {}, h("strong", {}, key), " ", deliveryBadge(outcome), " ", muted(plain(cause)))),
      count > problems.length && h("li", { class: "muted" }, `and ${number(count - problems.length)} more`)),
    doubts.map((doubt) => h("p", { class: "warn" }, plain(doubt))),
  ];
}

/** @param {string} set @param {number} changed How many issued documents the upload would alter. */
export async function askToSend(set, changed) {
  /** @type {Plan} */
  const plan = await post(set, "plan");
  const { sent: due = 0, sent_before: before = 0 } = plan.counts;
  const earlier = before > 0 && ` ${counted(before, "document")} went out before, and ${agree(before, "is", "are")} not sent again.`;
  if (due === 0) return openDialog("Nothing to send", [h("p", {}, "No document is due.", earlier), leftOut(plan)]);
  const documents = counted(due, "document");
  return ask(`Send ${documents}?`, [
    h("p", {}, `${agree(due, "It goes to its recipient", "Each goes to its recipient")} once, and cannot be called back.`, earlier),
    changed > 0 && h("p", { class: "warn" }, `The checked file would change ${counted(changed, "issued document")}. Reissue first, unless the earlier version is the right one.`),
    plan.message && h("pre", { class: "inset message", tabindex: 0, role: "group", "aria-label": "The first message" }, plan.message.trim()),
    leftOut(plan),
  ], `Send ${documents}`, () => post(set, "send", { id: plan.id }));
}

/** @param {string} set */
export function askToTest(set) {
  const key = newKey();
  const address = h("input", { name: "to", type: "email", required: true, autocomplete: "email", value: localStorage.getItem(TEST_ADDRESS) });
  ask("Send a test", [
    h("p", {}, "Up to 3 real messages go to this address and to nobody else. They do not count as sent."),
    field("Your address", address),
  ], "Send the test", async (typed) => {
    /** @type {Plan} */
    const { counts: { sent = 0 }, problems, stopped } = await post(set, "test", { to: typed("to") }, key);
    if (sent === 0) throw new Error(stopped ?? problems[0]?.cause ?? "There is no document to send.");
    localStorage.setItem(TEST_ADDRESS, typed("to"));
    toast(`Sent ${counted(sent, "test message")} to ${typed("to")}`, "done");
  });
}

/** @param {SetSummary} set @param {Dossier} dossier @param {boolean} isFirst */
export function askToSendOne({ name, channels }, { key, revisions, deliveries }, isFirst) {
  const [once, last] = [newKey(), deliveries.findLast(({ history }) => history.at(-1)?.to)?.history.at(-1)?.to];
  ask(`Send ${isFirst ? "" : "another copy of "}1 document?`, [
    h("p", {}, `${key}${revisions.length > 1 ? `, revision ${revisions.at(-1)?.revision},` : ""} goes to the recipient in its record, and cannot be called back.`),
    last && h("p", { class: "muted" }, `The last attempt was for ${last.join(", ")}.`),
    channels.length > 1 && field("By", select("channel", channels.map(({ name }) => [name, name]))),
    may("admin") && channels.some(({ mail }) => mail) &&
      field("Another address", h("input", { name: "to", type: "email", autocomplete: "off" }), "Leave it empty for the address in the record."),
  ], "Send 1 document", async (typed) => {
    const revision = revisions.at(-1)?.revision;
    // What the page shows as unsent may have gone out since, and then stays at one copy.
    const again = !isFirst || !!typed("to") || deliveries.some((it) => it.revision === revision && it.state === "refused");
    const body = { channel: typed("channel") || channels[0]?.name, to: typed("to") || undefined, revision, again };
    /** @type {{ outcome: Delivery["state"], repeat: boolean, to: string[], cause: string | null }} */
    const { outcome, repeat, to, cause } = await send("POST", ["documents", name, "-", "send"], { query: { key }, body, key: once });
    if (outcome === "failed") throw new Error(`It was not sent: ${cause}`);
    if (outcome === "sent") toast(`${repeat ? "Already sent" : "Sent"} ${key}${to.length > 0 ? ` to ${to.join(", ")}` : ""}`, "done");
    else toast(`${DELIVERIES[outcome][0]}: ${cause}`, "failed");
  });
}

/** @param {string} set @param {string} key @param {Delivery} delivery @param {boolean} wasSent */
export function askToSettle(set, key, { operation, attempts }, wasSent) {
  const as = wasSent ? "sent" : "not sent";
  ask(`Mark 1 delivery as ${as}?`, [
    h("p", {}, wasSent ? `${key} is then never sent again, unless someone asks for another copy.`
      : `${key} can then be sent again. If it did arrive, its recipient gets it twice.`),
    field("How do you know?", h("input", { name: "note", maxlength: 500, autocomplete: "off" }), "This is kept with the delivery."),
  ], `Mark as ${as}`, async (typed) => {
    await post(set, "settle", { key, operation, attempts, was_sent: wasSent, note: typed("note") });
    toast(`Marked ${key} as ${as}`, "done");
  });
}

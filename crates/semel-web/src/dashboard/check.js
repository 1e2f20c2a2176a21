// What was found in an upload: its counts, rejects and changes, its totals, its first rows and its samples.

/** @import { Content, Route } from "../types.d.ts" */
/** @import { Column } from "../parts.js" */
/** @import { Check, Reject, Rejects, Upload } from "./shapes.d.ts" */
import { may } from "../access.js";
import { Refusal, get } from "../api.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { button, card, choice, muted, table } from "../parts.js";
import { pages } from "./picture.js";
import { changed, csvButton, documentLink, grid, listPager, remarksCard, startOf, tiles, totalsCard } from "./pieces.js";
import { askToReissue } from "./questions.js";
import { changes, fates, fieldLabel, plain } from "./words.js";

const ROWS = 5;

/** @type {Column<Reject>} */
const LINE = { label: "Line", cell: ({ line }) => line !== null && h("span", { class: "line" }, String(line)) };

/** @type {Column<Reject>[]} */
export const REJECT_COLUMNS = [
  LINE,
  { label: "Document", cell: ({ key }) => key && h("strong", {}, key) },
  { label: "What is wrong", cell: ({ cause, code }) => h("span", { title: code }, plain(cause)) },
];

/** @param {Column<Reject>[]} columns @param {Reject[]} rejects */
export const rejectTable = (columns, rejects) => h("div", { class: "causes" }, table(columns, rejects, ({ line, key }) => `${line} ${key}`));

/** @param {number} listed @param {number} count @param {Content} advice */
export const partOf = (listed, count, advice) =>
  listed < count && h("p", { class: "note ruled" }, `${number(listed)} of the ${number(count)} are listed. `, advice);

/** @param {string} set @param {Route} route @param {Check} check @param {string} kind @returns {Promise<Rejects>} */
async function read(set, route, { id }, kind) {
  try {
    return await get(["sets", set, "checks", id, "rejects"], { kind, offset: startOf(route, kind), limit: ROWS });
  } catch (error) {
    // Another check has begun since the state was read, and the next read shows it.
    if (error instanceof Refusal && error.status === 409) return { total: 0, rejects: [] };
    throw error;
  }
}

/** @param {string} set @param {Route} route @param {Check} check */
function samplesCard(set, route, { id, samples }) {
  const sample = Math.min(startOf(route, "sample"), samples.length - 1);
  const key = samples[sample];
  const choices = samples.map((label, index) => ({ label, href: changed(route, { sample: index }), current: index === sample }));
  return key !== undefined && card("Sample",
    pages(`${id} ${sample}`, key, ["sets", set, "checks", id, "picture"], { sample }), choice("Samples", choices, "segments"));
}

/** @param {Check} check */
function rowsCard({ first_rows: first, report }) {
  return first && card("What was read",
    grid("The first rows", ["Line", ...first.columns.map(fieldLabel)], first.rows.map(([line, cells]) => [String(line), ...cells])),
    muted(`The first ${first.rows.length} of ${counted(report.input?.rows ?? 0, "row")}`));
}

/** @param {string} set @param {Route} route @param {Upload} upload @param {Check} check @param {boolean} isIdle */
export async function findings(set, route, upload, check, isIdle) {
  const count = fates(check.report.counts);
  const none = { total: 0, rejects: [] };
  const [faulty, altered] = await Promise.all([
    count.faulty > 0 ? read(set, route, check, "faulty") : none,
    count.changed > 0 ? read(set, route, check, "changed") : none,
  ]);
  const path = ["sets", set, "checks", check.id, "rejects"];
  /** @type {Column<Reject>[]} */
  const changeColumns = [
    LINE, { label: "Document", cell: ({ key }) => documentLink(set, key) }, { label: "What differs", cell: ({ cause }) => changes(cause) },
  ];
  const reissue = may("admin")
    ? isIdle && button(`Reissue ${counted(check.changed_listed, "document")}`, () => askToReissue(set, upload, check), "small danger")
    : muted("Only an administrator can reissue.");
  const side = [totalsCard(count.faulty + count.changed > 0 ? "Totals of the sound ones" : "Totals", check.report.input_totals), samplesCard(set, route, check)];
  return h("div", { class: side.some(Boolean) ? "columns thirds" : "page" },
    h("div", { class: "page" },
      tiles([["New", count.fresh, "ready"], ["Issued before", count.reused], ["Changed", count.changed, "delayed"], ["Rejected", count.faulty, "failed"]]),
      altered.total > 0 && card("Changed since they were issued", [
        rejectTable(changeColumns, altered.rejects),
        partOf(altered.total, count.changed, "The rest are offered once these are reissued."),
        listPager(route, "changed", ROWS, altered.rejects.length, altered.total),
      ], reissue),
      faulty.total > 0 && card("Rejected", [
        rejectTable(REJECT_COLUMNS, faulty.rejects),
        partOf(faulty.total, count.faulty, "The rest show once these are corrected."),
        listPager(route, "faulty", ROWS, faulty.rejects.length, faulty.total),
      ], [muted("Correct these lines, and drop the file again."), csvButton(path, { kind: "faulty" }, "rejects.csv")]),
      remarksCard(check.report, check.warnings),
      rowsCard(check)),
    side.some(Boolean) && h("div", {}, side));
}

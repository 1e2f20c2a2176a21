// From a spreadsheet to sent documents, in three steps. All that it shows is on the server.

/** @import { Content, Route } from "../types.d.ts" */
/** @import { DeliveryState, SetState, Upload } from "./shapes.d.ts" */
import { may } from "../access.js";
import { explanation, get, send } from "../api.js";
import { toast } from "../dialog.js";
import { h, svg } from "../dom.js";
import { counted, number } from "../format.js";
import { isLive, refresh } from "../live.js";
import { button, muted } from "../parts.js";
import { findings } from "./check.js";
import { banner, link, tryButton } from "./pieces.js";
import { askHowToRead, askToIssue, askToRemove, askToSend, askToTest, post } from "./questions.js";
import { outcomeBanner, progress } from "./status.js";
import { DELIVERIES, READING, agree, fates, plain, when } from "./words.js";

const UPLOAD_MIB = 50;
const BUSY_MS = 400;
/** @type {DeliveryState[]} */
const NEEDS_A_PERSON = ["ambiguous", "refused", "partial", "skipped", "failed", "unrecorded"];

/** The name of the file that is on its way. */
let uploading = "";
let timer = 0;
/** Takes a file for the set that is shown. @type {(file: File) => unknown} */
let take = () => {};

const picker = h("input", { type: "file", accept: ".csv,.tsv,.txt,.xlsx,.xlsm,.xls,.ods,.json,.jsonl" });
picker.addEventListener("change", () => {
  const [file] = picker.files ?? [];
  if (file) take(file);
  picker.value = "";
});

// The whole window takes a file, since a browser would open one that is dropped beside the target.
for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  addEventListener(type, (event) => {
    if (!document.querySelector(".steps") || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    const [file, another] = type === "drop" ? event.dataTransfer.files : [];
    if (another) toast("Drop one file at a time.", "failed");
    else if (file && !document.querySelector("dialog[open]")) take(file);
  });
}

/** @param {string} set @param {Upload | null} there @param {File} file */
async function upload(set, there, file) {
  if (uploading) return;
  uploading = file.name;
  void refresh();
  try {
    if (file.size > UPLOAD_MIB << 20) throw new Error(`${file.name} is larger than ${UPLOAD_MIB} MB. Split it, or save it as a workbook.`);
    const bytes = await file.arrayBuffer().catch(() => Promise.reject(new Error(`${file.name} cannot be read. Is it a folder?`)));
    await send("PUT", ["sets", set, "upload"], { query: { name: file.name, replaces: there?.id }, body: new Blob([bytes]) });
    // Another file's lists start at their first page.
    if (location.hash.startsWith(`${link([set])}?`)) history.replaceState(null, "", link([set]));
  } catch (error) {
    toast(plain(explanation(error)), "failed");
  }
  uploading = "";
  await refresh();
}

/** @param {number} place @param {string} title @param {"waiting" | "next" | "done"} stage @param {Content} content @param {Content} [actions] */
const step = (place, title, stage, content, actions) =>
  h("li", { class: `card step ${stage}`, "data-key": title, "aria-label": title, "aria-current": stage === "next" && "step" },
    h("h2", {}, h("span", { class: "place", "aria-hidden": "true" }, stage === "done" ? "✓" : String(place)), title),
    h("div", {}, content),
    h("div", { class: "actions" }, actions));

/** @param {Content} headline @param {Content} [detail] */
const says = (headline, detail) => [h("p", { class: "headline" }, headline), detail && h("p", { class: "muted" }, detail)];

/** @param {string} set @param {SetState} state */
function checkStep(set, { upload, check, task, takes_uploads: takesUploads }) {
  const title = "Check the spreadsheet";
  if (!takesUploads) return step(1, title, "waiting", says("Not from here", "This set is not made from a spreadsheet."));
  if (uploading) return step(1, title, "next", [says(uploading), h("div", { class: "working" }, h("p", {}, "Uploading…"), h("progress", { "aria-label": "Uploading" }))]);
  if (!upload) return step(1, title, "next", says("No file yet", "A check issues nothing and sends nothing."));
  const isFree = may("produce") && (!task || task.kind === "check");
  const isChosen = Object.values(upload.reading).some(Boolean);
  const detail = [check && `${counted(check.report.input?.rows ?? 0, "row")}`, when(upload.at), isChosen && "own reading options"];
  return step(1, title, check || (task && task.kind !== "check") ? "done" : "next",
    task?.kind === "check" ? [says(upload.name), progress(set, task)] : says(upload.name, detail.filter(Boolean).join(" · ")),
    isFree && [
      button("Another file", () => picker.click()),
      button(READING, () => askHowToRead(set, upload), "quiet"),
      button("Remove", () => askToRemove(set, upload), "quiet"),
    ]);
}

/** @param {string} set @param {SetState} state */
function issueStep(set, { upload, check, task }) {
  const title = "Issue";
  if (task?.kind === "issue" || task?.kind === "reissue") return step(2, title, "next", progress(set, task));
  if (!upload || !check || uploading) return step(2, title, "waiting", says("Waiting for the check", "You see what would be issued before it is."));
  if (check.report.ending === "gave_up") return step(2, title, "waiting", says("Nothing to issue", "Nearly every record is rejected, so the check stopped early."));
  const { fresh, reused, changed, faulty } = fates(check.report.counts);
  const open = [faulty > 0 && `${number(faulty)} rejected`, changed > 0 && `${number(changed)} changed`].filter(Boolean).join(" and ");
  if (fresh === 0) {
    const headline = reused === 0 ? "Nothing to issue" : open ? `${number(reused)} issued` : `All ${number(reused)} issued`;
    return step(2, title, reused > 0 && !open ? "done" : "waiting",
      says(headline, open ? `${open} ${agree(faulty + changed, "needs", "need")} attention below.` : reused > 0 ? "This file has nothing new." : "The file has no records."));
  }
  return step(2, title, "next", says(`${number(fresh)} ready to issue`, open ? `${open} can follow later.` : "Nothing is rejected."),
    may("produce") && !task && button(`Issue ${counted(fresh, "document")}`, () => askToIssue(set, upload, check), "primary"));
}

/** @param {string} set @param {SetState} state */
function sendStep(set, { sends, mails, deliveries, task, check }) {
  const title = "Send";
  if (task?.kind === "send") return step(3, title, "next", progress(set, task));
  if (!sends) return step(3, title, "waiting", says("Not from here", "No way to send is set up for these documents."));
  const { unsent = 0, failed = 0, sent = 0, sending = 0, skipped = 0 } = deliveries ?? {};
  const [due, isEmpty] = [unsent + failed, deliveries !== null && Object.keys(deliveries).length === 0];
  if (isEmpty) return step(3, title, "waiting", says("Nothing to send yet", "Each document goes out once, after it is issued."));
  const troubles = NEEDS_A_PERSON.flatMap((delivery) => {
    const count = deliveries?.[delivery];
    return count ? [h("a", { href: link([set, "find"], { delivery }) }, `${number(count)} ${DELIVERIES[delivery][0].toLowerCase()}`)] : [];
  });
  const detail = [sending > 0 && `${number(sending)} on the way`, ...troubles].filter(Boolean);
  const isDone = deliveries !== null && due === 0 && detail.length === 0;
  const headline = !deliveries ? "Not counted yet" : isDone ? `All ${number(sent)} sent` : due > 0 ? `${number(due)} to send` : "Nothing to send";
  const { fresh, changed } = fates(check?.report.counts);
  const isNext = due > 0 && fresh === 0 && !task;
  return step(3, title, isDone ? "done" : isNext ? "next" : "waiting",
    says(headline, isDone ? "None is ever sent twice by accident." : deliveries && [sent > 0 ? `${number(sent)} sent` : "None has been sent yet", detail.map((part) => [" · ", part])]),
    may("produce") && !task && [
      (!deliveries || due + skipped > 0) && tryButton(due > 0 ? `Send ${counted(due, "document")}` : "Send", () => askToSend(set, changed), isNext ? "primary" : ""),
      mails && may("admin") && button("Send a test", () => askToTest(set)),
    ]);
}

const dropZone = () =>
  h("section", { class: "drop", "data-key": "drop" },
    svg("svg", { viewBox: "0 0 48 48", "aria-hidden": "true" },
      svg("path", { d: "M28 5H13a4 4 0 0 0-4 4v30a4 4 0 0 0 4 4h22a4 4 0 0 0 4-4V16zM28 5v11h11M24 35V23m-5 5 5-5 5 5" })),
    h("h2", {}, "Drop a spreadsheet here"),
    muted(`Excel, OpenDocument or CSV, of up to ${UPLOAD_MIB} MB`),
    button("Choose a file", () => picker.click(), "primary"));

/** @param {string} set @param {Route} route */
export async function monthEnd(set, route) {
  /** @type {SetState} */
  const state = await get(["sets", set]);
  const { upload: there, check, refusal, task } = state;
  const mayUpload = may("produce") && state.takes_uploads;
  take = (file) => (mayUpload ? upload(set, there, file) : toast("You cannot upload a file to this set.", "failed"));
  clearTimeout(timer);
  if (task && isLive() && !document.hidden) timer = setTimeout(refresh, BUSY_MS);
  return [
    h("ol", { class: "steps" }, checkStep(set, state), issueStep(set, state), sendStep(set, state)),
    outcomeBanner(set, state),
    h("div", { role: "alert", class: "announced", "data-key": "refusal" },
      refusal && banner("failed", there ? `${there.name} was not checked` : "The file was not kept", plain(refusal),
        there && mayUpload && tryButton("Check again", () => post(set, "check", { upload: there.id, reading: there.reading }).then(refresh)))),
    there && check ? await findings(set, route, there, check, !task) : (!there || !!refusal) && mayUpload && dropZone(),
  ];
}

// The task in hand, or how the last one ended.

/** @import { Outcome, SetState, Task } from "./shapes.d.ts" */
import { may } from "../access.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { refresh } from "../live.js";
import { muted } from "../parts.js";
import { banner, link, tryButton } from "./pieces.js";
import { post } from "./questions.js";
import { fates, issueResult, plain, sendResult, when } from "./words.js";

const DOING = { check: "Checking", issue: "Issuing", reissue: "Reissuing", send: "Sending" };

/** @param {string} set @param {Task} task */
export function progress(set, { id, kind, done = 0, of, is_stopping: isStopping }) {
  const label = isStopping ? "Stopping" : DOING[kind];
  return h("div", { class: "working" },
    h("p", {}, `${label}… `, done > 0 && muted(of ? `${number(done)} of ${number(of)}` : number(done))),
    may("produce") && !isStopping && tryButton("Stop", () => post(set, "stop", { id }).then(refresh), "small"),
    h("progress", { "aria-label": label, max: of ?? 1, value: of ? done : null }));
}

/** @param {Outcome} outcome @returns {[tone: string, title: string, text: string]} */
function describe({ task: { kind }, ending, counts, cause }) {
  const [doing, isSend] = [DOING[kind], kind === "send"];
  const result = (isSend ? sendResult : issueResult)(counts);
  const goOn = isSend ? "Nothing goes out twice. To go on with the rest, press Send." : `What is issued stays issued. To go on with the rest, press ${kind === "issue" ? "Issue" : "Reissue"}.`;
  switch (ending) {
    case "stale": return ["delayed", "Nothing was issued", "The template, the settings or the issued documents had changed since the check. Look at the new check, and confirm again."];
    case "cut": return ["delayed", `${doing} was cut short by a restart`, goOn];
    case "stopped": return ["delayed", `${doing} was stopped`, `${result && `${result}. `}${goOn}`];
    case "failed": return ["failed", `${doing} did not finish`, `${plain(cause ?? "")} ${result && `${result}. `}Nothing is lost or doubled, so you can try again.`];
    default: {
      const { fresh, reissued, faulty } = fates(counts);
      const { sent = 0, failed = 0, refused = 0, skipped = 0, ambiguous = 0 } = counts ?? {};
      const [verb, count] = isSend ? ["Sent", sent] : kind === "issue" ? ["Issued", fresh] : ["Reissued", reissued];
      const rest = (isSend ? sendResult : issueResult)({ ...counts, sent: 0, rendered: 0, reissued: 0 });
      const tone = faulty + failed + refused + skipped + ambiguous > 0 ? "delayed" : "completed";
      return [tone, `${verb} ${counted(count, "document")}`, rest && `${rest}.`];
    }
  }
}

/** Screen readers hear it when it comes. @param {string} set @param {SetState} state */
export function outcomeBanner(set, { outcome }) {
  const report = outcome?.run && h("a", { class: "button", href: link([set, "runs", String(outcome.run)]) }, "See the report");
  const [tone, title, text] = outcome ? describe(outcome) : ["", "", ""];
  return h("div", { role: "status", class: "announced", "data-key": "outcome" },
    outcome && banner(tone, title, [text, " ", muted(when(outcome.at))], report || null));
}

// The section's addresses: #/documents/SET, and under it find, document/KEY, runs and runs/NUMBER.

/** @import { Content, Page, View } from "../types.d.ts" */
/** @import { SetSummary } from "./shapes.d.ts" */
import { Refusal, get } from "../api.js";
import { h } from "../dom.js";
import { choice, empty, heading } from "../parts.js";
import { documentPage } from "./document.js";
import { find } from "./find.js";
import { monthEnd } from "./month-end.js";
import { link } from "./pieces.js";
import { runPage, runs } from "./runs.js";

const TITLE = "Documents";
const VIEWS = [{ view: "", label: "Issue and send", show: monthEnd }, { view: "find", label: "Find", show: find }, { view: "runs", label: "Earlier runs", show: runs }];

/** @param {SetSummary[]} sets @returns {View} */
const setsView = (sets) => ({
  title: TITLE,
  content: [
    heading(TITLE),
    sets.length === 0 && h("div", { class: "card" }, empty("No documents", "Your token is for none of this server’s sets.")),
    h("ul", { class: "sets" }, sets.map(({ name }) => h("li", { class: "card", "data-key": name },
      h("h2", {}, h("a", { href: link([name]) }, name)),
      h("p", {}, VIEWS.map(({ view, label }) => h("a", { href: link(view ? [name, view] : [name]) }, label)))))),
  ],
});

/** @type {Page} */
export async function page(route) {
  /** @type {{ sets: SetSummary[] }} */
  const { sets } = await get(["documents"]);
  const [asked, view = "", ...rest] = route.subject.split("/");
  const set = asked || (sets.length === 1 ? sets[0]?.name : undefined);
  if (set === undefined) return setsView(sets);
  const [summary, chosen, subject] = [sets.find(({ name }) => name === set), VIEWS.find((known) => known.view === view), rest.join("/")];
  if (!summary) throw new Refusal(404, `There is no set of documents called ${set}.`);

  const here = { ...route, subject: route.subject || set };
  /** @type {Content} */
  const top = sets.length > 1 && h("a", { href: link([]) }, TITLE);
  const above = [top && [top, " / "], h("a", { href: link([set]) }, set)];
  if (view === "document" && subject) return documentPage(summary, subject, here, above);
  if (view === "runs" && subject) return runPage(set, subject, here, above);
  if (!chosen) throw new Refusal(404, "The dashboard has no such page.");
  const views = VIEWS.map(({ view, label }) => ({ label, href: link(view ? [set, view] : [set]), current: view === chosen.view }));
  return {
    title: `${set}: ${chosen.label}`,
    subject: here.subject,
    content: [heading(set, { above: top, actions: choice("Views", views, "segments") }), await chosen.show(set, here)],
  };
}

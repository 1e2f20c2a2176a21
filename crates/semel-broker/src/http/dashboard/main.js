// The frame around every page, and which page an address shows.

/** @import { Content, Page, Queue, Route, View } from "./types.d.ts" */
import { hasQueues, learnAccess, mountedPage, mountedSections, tokenName } from "./access.js";
import { Refusal, explanation, get, hasToken, setToken } from "./api.js";
import { ignoreSecondClicks } from "./clicks.js";
import { h, part, patch, svg } from "./dom.js";
import { number, setBrokerTime, sum } from "./format.js";
import { listenToKeys, showShortcuts } from "./keys.js";
import { isLive, keepFresh, refresh, toggleLive } from "./live.js";
import { deadLettersPage } from "./pages/dead.js";
import { jobPage } from "./pages/job.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInView } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";
import { badge, button, empty, heading, offsetOf } from "./parts.js";
import { watchBroker } from "./pulse.js";
import { address, currentRoute } from "./routes.js";
import { applyTheme, toggleTheme } from "./theme.js";

const SECTIONS = { queues: "Queues", "dead-letters": "Dead letters", schedules: "Schedules", workers: "Workers" };

/** @returns {[id: string, label: string][]} */
const sections = () => [
  ...(hasQueues() ? Object.entries(SECTIONS) : []),
  ...mountedSections().map(({ id, label }) => /** @type {[string, string]} */ ([id, label])),
];

/** What is wrong with the broker, and with the latest read of the page. */
let [brokerTrouble, readTrouble] = ["", ""];
/** @type {() => Content} */
let frame = () => null;

function showFrame() {
  const trouble = brokerTrouble || readTrouble;
  patch(part("top"), frame());
  patch(part("alert"), trouble && h("p", {}, `${trouble} What you see may be out of date.`));
}

function liveButton() {
  const [label, tone] = brokerTrouble || readTrouble ? ["Not live", "failed"] : isLive() ? ["Live", "completed"] : ["Frozen", ""];
  return h("button", { class: `button quiet dotted ${tone}`, "data-key": "live", title: "Stop or start live updates", onclick: toggleLive }, label);
}

/** @type {Page} */
function page(route, queues) {
  if (!hasQueues()) return mountedPage(route, queues);
  switch (route.section) {
    case "queues": return (route.subject ? queuePage : queuesPage)(route, queues);
    case "jobs": return jobPage(route, queues);
    case "dead-letters": return deadLettersPage(route, queues);
    case "schedules": return schedulesPage(route, queues);
    case "workers": return workersPage(route, queues);
    default: return mountedPage(route, queues);
  }
}

/** @param {Event} event */
function findJob(event) {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const id = String(new FormData(form).get("job")).trim();
  if (id) location.hash = address("jobs", id);
  form.reset();
}

function signOutButton() {
  const signOut = button("Sign out", () => (setToken(null), refresh()), "quiet");
  if (tokenName()) signOut.title = `Signed in as ${tokenName()}`;
  return signOut;
}

/** @param {Route} route @param {Queue[]} queues @param {boolean} signedIn */
function topBar(route, queues, signedIn) {
  const dead = sum(queues.map((queue) => queue.counts.failed));
  const current = route.section === "jobs" ? "queues" : route.section;
  const halfMoon = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6, fill: "none" }), svg("path", { d: "M8 2a6 6 0 0 1 0 12z" }));
  return [
    h("a", { class: "brand", href: address("queues") }, h("img", { src: "assets/icon.svg", alt: "" }), "semel"),
    signedIn && h("nav", { class: "tabs", "aria-label": "Sections" }, sections().map(([section, label]) =>
      h("a", { href: address(section), "aria-current": section === current && "page" },
        label, section === "dead-letters" && dead > 0 && [" ", badge(number(dead), "failed")]))),
    h("div", { class: "actions" },
      signedIn && [
        hasQueues() && h("form", { role: "search", onsubmit: findJob },
          h("input", { name: "job", placeholder: "Find a job by id", "aria-label": "Find a job by id", autocomplete: "off" }),
          h("kbd", { "aria-hidden": "true" }, "/")),
        liveButton(),
      ],
      h("button", { class: "button quiet icon", "data-key": "theme", "aria-label": "Light or dark", title: "Light or dark", onclick: toggleTheme }, halfMoon),
      h("button", { class: "button quiet icon", "data-key": "keys", "aria-label": "Keyboard shortcuts", title: "Keyboard shortcuts", onclick: showShortcuts }, "?"),
      signedIn && hasToken() && signOutButton()),
  ];
}

/** @param {string} title @param {unknown} error @returns {View} */
const errorView = (title, error) => ({
  title,
  content: [heading(title), h("div", { class: "card" },
    empty(explanation(error), h("a", { href: address("queues") }, "Back to the queues")))],
});

let [shownPage, shownOffset] = ["", 0];

/** @param {string} key Names the page. Another one starts afresh, with the focus at its top. @param {View} view */
function show(key, { title, content }) {
  const [main, isFirst, isAnother] = [part("page"), shownPage === "", key !== shownPage];
  shownPage = key;
  document.title = `${title} · semel`;
  patch(main, h("div", { class: "page", "data-key": key }, content));
  if (!isAnother) return;
  scrollTo(0, 0);
  /** @type {HTMLElement | null} */
  const wantsFocus = main.querySelector("[autofocus]");
  if (wantsFocus || !isFirst) (wantsFocus ?? main).focus({ preventScroll: true });
}

function showTopOfList() {
  const list = (document.querySelector(".pager") ?? document.querySelector("table"))?.closest(".card");
  if (list && list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

async function load() {
  await learnAccess();
  const [ids, asked] = [sections().map(([id]) => id), currentRoute().section];
  if (!hasQueues() && ids[0] && !ids.includes(asked)) history.replaceState(null, "", address(ids[0]));
  const route = currentRoute();
  /** @type {Promise<Queue[]>} */
  const overview = get(["queues"]).then(({ timestamp, queues }) => (setBrokerTime(timestamp), queues));
  const [outcome, queues] = await Promise.all([
    page(route, overview).then((view) => ({ view, error: null }), (/** @type {unknown} */ error) => ({ view: null, error })),
    overview.catch(() => []),
  ]);
  const key = address(route.section, outcome.view?.subject ?? route.subject);
  const status = outcome.error instanceof Refusal ? outcome.error.status : 0;
  return () => {
    readTrouble = "";
    if (outcome.view) show(key, outcome.view);
    else if (status === 401) show("sign-in", signInView());
    else if (status >= 400 && status < 500) show(key, errorView(status === 404 ? "Not found" : "Refused", outcome.error));
    else if (key !== shownPage) show(`${key} unavailable`, errorView("Unavailable", outcome.error));
    else readTrouble = explanation(outcome.error);
    frame = () => topBar(route, queues, status !== 401);
    showFrame();
    if (offsetOf(route) !== shownOffset) showTopOfList();
    shownOffset = offsetOf(route);
  };
}

applyTheme();
listenToKeys();
ignoreSecondClicks();
void watchBroker((trouble) => {
  brokerTrouble = trouble;
  showFrame();
  if (!trouble && isLive()) void refresh();
});
part("skip").addEventListener("click", () => part("page").focus());
await keepFresh(load);

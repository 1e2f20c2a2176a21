// The throughput chart.

/** @import { Route, Throughput } from "./types.d.ts" */
import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { clock, number, sum } from "./format.js";
import { card, choice } from "./parts.js";
import { varied } from "./routes.js";

const HOUR = { label: "1h", minutes: 60, step: 1 };
const RANGES = [HOUR, { label: "6h", minutes: 360, step: 5 }, { label: "24h", minutes: 1440, step: 15 }];
const TIME_LABELS = 6;
const MINUTE_MS = 60_000;

/** The least round number at or above `value` whose half is whole. @param {number} value */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((round) => round * magnitude >= value) ?? 10) * magnitude;
}

/** @param {Throughput} throughput @param {number} step */
const barsOf = ({ start, completed, failed }, step) =>
  Array.from({ length: completed.length / step }, (_, index) => ({
    label: clock(start + index * step * MINUTE_MS).slice(0, "00:00".length),
    completed: sum(completed.slice(index * step, (index + 1) * step)),
    failed: sum(failed.slice(index * step, (index + 1) * step)),
  }));

/** @param {ReturnType<typeof barsOf>} bars @param {string} description */
function plot(bars, description) {
  const top = ceiling(Math.max(...bars.map((bar) => bar.completed + bar.failed)));
  // A single failure among thousands must still be seen.
  const heightOf = (/** @type {number} */ jobs) => jobs && Math.max(1.2, (100 * jobs) / top);
  const columns = bars.map(({ label, completed, failed }, index) => {
    const [x, width, low, high] = [index + 0.14, 0.72, heightOf(failed), heightOf(completed)];
    return svg("g", {},
      svg("title", {}, `${label}: ${number(completed)} completed, ${number(failed)} failed`),
      svg("rect", { class: "slot", x: index, width: 1, y: 0, height: 100 }),
      svg("rect", { class: "done", x, width, y: 100 - low - high, height: high }),
      svg("rect", { class: "lost", x, width, y: 100 - low, height: low }));
  });
  const rules = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: bars.length, y1: y, y2: y }));
  const frame = { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": description };
  const times = bars.filter((_, index) => index % (bars.length / TIME_LABELS) === 0);
  return h("div", { class: "chart" },
    h("div", { class: "scale", "aria-hidden": "true" }, [top, top / 2, 0].map((jobs) => h("span", {}, number(jobs)))),
    svg("svg", frame, rules, columns),
    h("div", { class: "times", "aria-hidden": "true" }, times.map(({ label }) => h("span", {}, label))));
}

/** @param {Route} route @param {string} [queue] */
export async function throughputCard(route, queue) {
  const range = RANGES.find(({ label }) => label === route.query.get("range")) ?? HOUR;
  /** @type {Throughput} */
  const throughput = await get(["throughput"], { queue, minutes: range.minutes });
  const [completed, failed] = [`${number(sum(throughput.completed))} completed`, `${number(sum(throughput.failed))} failed`];
  const ranges = RANGES.map(({ label }) => ({ label, href: varied(route, { range: label }), current: label === range.label }));
  return card("Throughput", plot(barsOf(throughput, range.step), `${completed} and ${failed} in ${range.label}`), [
    h("p", { class: "legend" },
      h("span", {}, range.step === 1 ? "Jobs a minute" : `Jobs in ${range.step} minutes`),
      h("span", { class: "dotted ready" }, completed),
      h("span", { class: "dotted failed" }, failed)),
    choice("Time range", ranges, "segments"),
  ]);
}

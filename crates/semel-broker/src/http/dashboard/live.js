// When to read again. Only the latest read is shown, and a slow one is repeated less often.

const INTERVAL_MS = 2000;
/** A page keeps the broker busy for at most one part of the time in so many. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 30_000;
const AIMING_MS = 3000;

/** @type {() => Promise<() => void>} */
let load;
let [latest, timer, live, movedAt] = [0, 0, true, -Infinity];

export const isLive = () => live;

export function toggleLive() {
  live = !live;
  return refresh();
}

/** Rows stay where they are while the pointer closes in on a button of theirs. */
function refreshUnlessAiming() {
  if (performance.now() - movedAt > AIMING_MS || !document.querySelector("td.actions:hover")) return refresh();
  timer = setTimeout(refreshUnlessAiming, INTERVAL_MS);
  return undefined;
}

export async function refresh() {
  clearTimeout(timer);
  const [turn, started] = [++latest, performance.now()];
  const show = await load();
  if (turn !== latest) return;
  show();
  const rest = Math.min(LONGEST_REST_MS, Math.max(INTERVAL_MS, REST_FACTOR * (performance.now() - started)));
  if (live && !document.hidden) timer = setTimeout(refreshUnlessAiming, rest);
}

/** @param {typeof load} loader Reads what the address asks for, and returns what shows it. It never fails. */
export function keepFresh(loader) {
  load = loader;
  addEventListener("hashchange", refresh);
  addEventListener("pointermove", () => (movedAt = performance.now()));
  document.addEventListener("visibilitychange", () => live && !document.hidden && refresh());
  return refresh();
}

// What the token may do, and the sections that the program has mounted. The broker decides; this spares a refusal.

/** @import { Caller, Page, Role } from "./types.d.ts" */
import { Refusal, get } from "./api.js";
import { h } from "./dom.js";

/** @type {Caller | null} */
let caller = null;

/** Asks who the token is. Until the broker answers again, what it last said stands. */
export async function learnAccess() {
  try {
    caller = await get(["me"]);
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) caller = null;
  }
}

/** @param {Role} role */
export const may = (role) => caller?.roles.some((held) => held === "admin" || held === role || role === "read") ?? false;

/** The token's name, if it has one. */
export const tokenName = () => (caller && !caller.name.startsWith("(") ? caller.name : "");

export const hasQueues = () => caller === null || caller.queues.length > 0;

export const mountedSections = () => caller?.sections ?? [];

/** @type {Map<string, Promise<unknown>>} */
const styles = new Map();

/** Waits until a style sheet applies, so that its page is never seen without it. @param {string} name */
function linkStyle(name) {
  const loaded = styles.get(name) ?? new Promise((settle) => {
    document.head.append(h("link", { rel: "stylesheet", href: `assets/${name}`, onload: settle, onerror: settle }));
  });
  styles.set(name, loaded);
  return loaded;
}

/** @type {Page} */
export async function mountedPage(route, queues) {
  const section = mountedSections().find(({ id }) => id === route.section);
  if (!section) {
    // If nobody is signed in, or the broker is away, this fails and says so.
    await queues;
    if (!hasQueues()) throw new Refusal(403, "This token has no queues, and this broker serves no documents.");
    throw new Refusal(404, "The dashboard has no such page.");
  }
  const [module] = await Promise.all([import(`./${section.module}`), ...section.styles.map(linkStyle)]);
  return module.page(route, queues);
}

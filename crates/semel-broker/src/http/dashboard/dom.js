// Building and updating elements. A string only ever becomes a text node or an attribute's value.

/** @import { Content } from "./types.d.ts" */
/** @typedef {(event: Event) => unknown} Handler */
/** @typedef {Record<string, string | number | boolean | null | undefined | Handler>} Attributes */

/** @type {WeakMap<EventTarget, Record<string, Handler>>} */
const handlers = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  if (event.currentTarget) handlers.get(event.currentTarget)?.[event.type]?.(event);
}

/** @param {Element} element @param {Record<string, Handler>} byEvent */
function listen(element, byEvent) {
  handlers.set(element, byEvent);
  for (const type of Object.keys(byEvent)) element.addEventListener(type, dispatch);
}

/** @param {Content} content @returns {Node[]} */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (!content) return [];
  return [typeof content === "string" ? document.createTextNode(content) : content];
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Content} content */
function fill(element, attributes, content) {
  /** @type {Record<string, Handler>} */
  const byEvent = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") byEvent[name.slice("on".length)] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0) element.setAttribute(name, String(value));
  }
  listen(element, byEvent);
  element.append(...nodes(content));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {...Content} content
 */
export const h = (tag, attributes = {}, ...content) => fill(document.createElement(tag), attributes, content);

/** @param {string} tag @param {Attributes} attributes @param {...Content} content */
export const svg = (tag, attributes, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** @param {string} id One that index.html has. */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : null}`;

/**
 * Makes `parent` hold `content`, keeping the nodes that are there, and with them focus, selection and typed text.
 *
 * An element is reused only for one with the same `data-key`, so a focused button never comes to mean another job.
 * @param {Element} parent @param {Content} content
 */
export function patch(parent, content) {
  const old = [...parent.childNodes];
  const pairs = nodes(content).map((fresh) => {
    const wanted = identity(fresh);
    const index = old.findIndex((node) => identity(node) === wanted);
    return { fresh, kept: index < 0 ? undefined : old.splice(index, 1)[0] };
  });
  // First, so that the nodes that stay need not be moved, which would take their focus.
  for (const node of old) node.remove();
  pairs.forEach(({ fresh, kept }, index) => {
    if (kept) update(kept, fresh);
    const [node, there] = [kept ?? fresh, parent.childNodes[index] ?? null];
    if (node !== there) parent.insertBefore(node, there);
  });
}

/** @param {Node} node @param {Node} fresh */
function update(node, fresh) {
  if (!(node instanceof Element && fresh instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  listen(node, handlers.get(fresh) ?? {});
  patch(node, [...fresh.childNodes]);
}

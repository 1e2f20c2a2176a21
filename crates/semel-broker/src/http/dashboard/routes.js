// The dashboard's addresses. They are all in the fragment, so it works under any path of a proxy.

/** @import { Parameters, Route } from "./types.d.ts" */

/** @param {Parameters} parameters */
export function queryString(parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value) query.set(name, String(value));
  return query.size > 0 ? `?${query}` : "";
}

/** @param {string} section @param {string} subject @param {Parameters} parameters */
export const address = (section, subject = "", parameters = {}) =>
  `#/${section}${subject && `/${encodeURIComponent(subject)}`}${queryString(parameters)}`;

/** The same page with some parameters changed. @param {Route} route @param {Parameters} changes */
export const varied = ({ section, subject, query }, changes) =>
  address(section, subject, { ...Object.fromEntries(query), ...changes });

/** Whether the user is still there, now that its reads have been answered. @param {Route} route */
export const isCurrent = (route) => varied(route, {}) === varied(currentRoute(), {});

/** @returns {Route} */
export function currentRoute() {
  const [, section, subject = "", query] = /^#?\/?([^/?]*)\/?([^?]*)(.*)$/.exec(location.hash) ?? [];
  const route = { section: section || "queues", subject, query: new URLSearchParams(query) };
  try {
    return { ...route, subject: decodeURIComponent(subject) };
  } catch {
    return route;
  }
}

// Requests to the broker.

/** @import { Parameters } from "./types.d.ts" */
import { queryString } from "./routes.js";

// Session storage belongs to one origin, port included, and to one tab. A cookie would be sent for other sites too.
const TOKEN = "semel-token";
const READ_TIME_MS = 20_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} error */
export const explanation = (error) => (error instanceof Error ? error.message : String(error));

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export const setToken = (token) => (token === null ? sessionStorage.removeItem(TOKEN) : sessionStorage.setItem(TOKEN, token));

/** Keeps the digits of an integer that a number cannot hold, where the browser can. @param {string} text */
export function parseJson(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (source: string) => unknown }} */ (JSON);
  /** @param {string} _key @param {unknown} value @param {{ source: string }} [context] */
  const exact = (_key, value, context) =>
    rawJSON && context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context.source) : value;
  return /\d{16}/.test(text) ? JSON.parse(text, exact) : JSON.parse(text);
}

/** @param {string} url @param {RequestInit} options */
async function exchange(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Refusal(0, "The broker does not answer.");
  });
  if (response.ok && new Headers(options.headers).has("accept")) return response.blob();
  const text = await response.text();
  const body = response.headers.get("content-type")?.endsWith("json") ? parseJson(text) : null;
  if (!response.ok) throw new Refusal(response.status, body?.detail ?? `The broker answered ${response.status}.`);
  return body;
}

/**
 * @param {string} method
 * @param {string[]} path
 * @param {{ query?: Parameters, body?: unknown, key?: string, accept?: string }} options A body is JSON unless it is a `Blob`.
 */
export async function send(method, path, { query = {}, body, key, accept } = {}) {
  // A browser would resolve these, and so ask for something else.
  if (path.some((segment) => segment === "." || segment === "..")) {
    throw new Refusal(400, "A name that is only dots cannot be part of a web address. Use the semel program for it.");
  }
  const [headers, token] = [new Headers(), sessionStorage.getItem(TOKEN)];
  // A header's value is bytes, and the broker reads them as UTF-8.
  if (token) headers.set("authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);
  if (body !== undefined) headers.set("content-type", body instanceof Blob ? "application/octet-stream" : "application/json");
  if (accept) headers.set("accept", accept);
  if (key) headers.set("idempotency-key", key);
  const url = `api/v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
  const signal = method === "GET" && !accept ? AbortSignal.timeout(READ_TIME_MS) : null;
  return exchange(url, { method, headers, body: body instanceof Blob ? body : JSON.stringify(body), signal });
}

/** @param {string[]} path @param {Parameters} query */
export const get = (path, query = {}) => send("GET", path, { query });

/** @param {string[]} path @param {Parameters} query @param {string} accept A media type. @returns {Promise<Blob>} */
export const getFile = (path, query, accept) => send("GET", path, { query, accept });

/** What keeps the broker from being ready, if anything does. @param {number} patience */
export const trouble = (patience) =>
  exchange("readyz", { signal: AbortSignal.timeout(patience) }).then(() => "", explanation);

/** Asking the server. The token is kept for this tab, and taken out of the address bar. */

const address = new URL(location.href);
const given = address.searchParams.get("token");
if (given !== null) {
  sessionStorage.setItem("token", given);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** @typedef {Record<string, string>} Query */

/** So long may a change take before the page says that it is not confirmed. */
const CHANGE_PATIENCE_MS = 4000;
/** A `Date` counts whole seconds, so a smaller difference says nothing about the clocks. */
const SKEW_MIN_MS = 2000;
/** A browser makes six connections to a host. A decision must not wait behind slow readings. */
const LOG_READINGS_MAX = 4;

let skewMs = 0;

/**
 * By the server's clock, which the log goes by. It is known only after the first answer.
 * @param {number} browserMs
 */
export function serverTime(browserMs) {
  return browserMs + skewMs;
}

export function now() {
  return serverTime(Date.now());
}

/** The server answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text.charAt(0).toUpperCase() + text.slice(1).trimEnd());
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export function isRefusal(error, status) {
  return error instanceof Refusal && error.status === status;
}

/**
 * A sentence, with its full stop.
 * @param {unknown} error
 */
export function describe(error) {
  const text = error instanceof Refusal ? error.message : "The server does not answer";
  return text.replace(/\.?$/, ".");
}

/**
 * @param {Response} response
 * @param {number} askedMs
 */
function setClock(response, askedMs) {
  const skew = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
  const wasPrompt = Date.now() - askedMs < SKEW_MIN_MS / 2;
  if (wasPrompt && Math.abs(skew - skewMs) > SKEW_MIN_MS) skewMs = skew;
}

/**
 * An altered record may hold an object with its own `toString`, which could not be made into text.
 * @param {string} name
 * @param {unknown} value
 */
function withoutBuiltIns(name, value) {
  return name in Object.prototype ? undefined : value;
}

/**
 * @param {string} target
 * @param {{method?: string, body?: string, signal?: AbortSignal}} content
 * @returns {Promise<any>}
 */
async function send(target, content) {
  const token = sessionStorage.getItem("token") ?? "";
  if (!/^[!-~]+$/.test(token)) throw new Refusal(401, token && "that is not a token");
  const askedMs = Date.now();
  const response = await fetch(`v1/${target}`, {
    ...content,
    headers: {
      Authorization: `Bearer ${token}`,
      ...(content.body ? { "Content-Type": "application/json" } : {}),
    },
    // The cache would make a request wait for an earlier one that has stalled.
    cache: "no-store",
    // Under the page's own policy a POST would have the origin "null".
    referrerPolicy: "same-origin",
  });
  setClock(response, askedMs);
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response.status === 204 ? null : JSON.parse(await response.text(), withoutBuiltIns);
}

/** @type {Set<Promise<unknown>>} */
const logReadings = new Set();

/**
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} [signal]
 */
export async function ask(path, query, signal) {
  const pairs = Object.entries(query).map(
    ([name, value]) => `${name}=${encodeURIComponent(value)}`,
  );
  const readsLog = path.startsWith("log");
  while (readsLog && logReadings.size >= LOG_READINGS_MAX) await Promise.race(logReadings);
  const answer = send(`${path}?${pairs.join("&")}`, { signal });
  if (readsLog) {
    /** @type {Promise<unknown>} */
    const reading = answer.catch(() => null).then(() => logReadings.delete(reading));
    logReadings.add(reading);
  }
  return answer;
}

/**
 * The first page of a list.
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<any[]>}
 */
export async function askList(path, query, signal) {
  return (await ask(path, query, signal)).items;
}

/** @param {number} ms */
export function timeout(ms) {
  const attempt = new AbortController();
  setTimeout(() => attempt.abort(), ms);
  return attempt.signal;
}

/**
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export function change(method, path, body) {
  return send(path, { method, body: JSON.stringify(body), signal: timeout(CHANGE_PATIENCE_MS) });
}

/**
 * Why the server takes no requests, or "" if it does.
 * @param {AbortSignal} signal
 */
export async function askHealth(signal) {
  const response = await fetch("healthz", { signal, cache: "no-store" });
  const text = await response.text();
  if (response.ok) return "";
  const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
  if (response.status !== 503 || !isOurs) throw new Error("Something else answered");
  return text.trim();
}

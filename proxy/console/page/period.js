/** The records that the view selects, and the stretch of time that they are from. */

import { now, Refusal } from "./api.js";
import { findId, idTime, stamp } from "./format.js";
import { FILTERS, view } from "./view.js";

/** @typedef {{startMs: number, endMs: number, stepMs: number}} Period */

export const USUAL_SINCE = "1h";

/** @type {Record<string, number>} */
const UNIT_MS = { s: 1e3, m: 6e4, h: 36e5, d: 864e5 };
const STEPS = "1s 2s 5s 10s 30s 1m 2m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d".split(" ");
const BARS_MAX = 75;
/** The API takes no longer duration. */
const STEP_MAX_MS = 36500 * UNIT_MS.d;
/** The clock may step back so far without the log's taking note. */
const RUN_MARGIN_MS = 2000;

/** @type {Map<string, number>} */
const runEnds = new Map();

/**
 * @param {string} run
 * @param {number} ms
 */
export function noteRunEnd(run, ms) {
  runEnds.set(run, ms);
}

/** @param {string} text */
function durationMs(text) {
  if (!/^(\d+[smhd])+$/.test(text)) return NaN;
  const parts = [...text.matchAll(/(\d+)(.)/g)];
  return parts.reduce((ms, [, number, unit]) => ms + Number(number) * UNIT_MS[unit], 0);
}

/**
 * As `coatcheck log` reads it: a time with no zone is in UTC, whatever the browser's.
 * @param {string} name
 * @param {string} text
 */
function momentMs(name, text) {
  const [, day, clock = "00:00", zone = "Z"] =
    text.match(/^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[+-][\d:]+)?)?$/) ?? [];
  const ms = day ? Date.parse(`${day}T${clock}${zone}`) : now() - durationMs(text);
  if (Number.isNaN(ms)) {
    throw new Refusal(400, `${name} takes a duration (15m, 12h, 30d) or a time (2026-01-31 09:30)`);
  }
  return Math.max(ms, 0);
}

/** Unless another is chosen, a run's period is the run's own. */
function bounds() {
  const { since, until, run } = view();
  const id = findId(run ?? "");
  if (!id) return { since: since ?? USUAL_SINCE, until };
  const endMs = runEnds.get(id);
  return {
    since: since ?? stamp(Math.max(idTime(id) - RUN_MARGIN_MS, 0)),
    until: until ?? (since || !endMs ? undefined : stamp(endMs + RUN_MARGIN_MS)),
  };
}

/**
 * A duration goes to the server as it is, so the counts are those of `log stats --since`.
 * @param {string[]} names of the filters to apply
 * @returns {import("./api.js").Query}
 */
export function selection(names = FILTERS) {
  /** @type {import("./view.js").View} */
  const all = { ...view(), ...bounds() };
  const given = [...names, "run", "since", "until"].filter((name) => all[name]);
  return Object.fromEntries(given.map((name) => [name, all[name] ?? ""]));
}

/** @returns {Period} */
export function period() {
  const { since, until } = bounds();
  const startMs = momentMs("since", since);
  const endMs = Math.max(until ? momentMs("until", until) : now(), startMs + 1);
  const stepMs = Math.min(roundStep((endMs - startMs) / BARS_MAX), STEP_MAX_MS);
  return { startMs, endMs, stepMs };
}

/**
 * The shortest round length of time that is no less.
 * @param {number} leastMs
 */
export function roundStep(leastMs) {
  const daysMs = Math.ceil(leastMs / UNIT_MS.d) * UNIT_MS.d;
  return STEPS.map(durationMs).find((ms) => ms >= leastMs) ?? daysMs;
}

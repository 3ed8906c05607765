/** Reads the filters, and keeps each part of the page up to date. */

import { askList, describe, Refusal } from "./api.js";
import { refreshApprovals } from "./approvals.js";
import { checkChain } from "./chain.js";
import { activeRow, element, fillTable, find, secretTags } from "./dom.js";
import { count } from "./format.js";
import { RECORDS_SHOWN, showRecords } from "./records.js";
import { showTraffic, STEPS } from "./traffic.js";

/** @typedef {{agent: string, secret: string, host: string, requests: number}} Use */

/** A part that is slow to read waits so many times as long before it is read again. */
const REST_FACTOR = 4;

const form = find("filters", HTMLFormElement);
/** @type {Map<Function, string>} */
const problems = new Map();
let filters = readForm();

function readForm() {
  const pairs = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return /** @type {import("./api.js").Query} */ (
    Object.fromEntries(pairs.filter(([, value]) => value))
  );
}

/** The period ends with the step that holds its last moment. */
function selection() {
  const { period, until, ...others } = filters;
  const stepMs = (Number(period) * 60000) / STEPS;
  const lastMs = until ? new Date(until).getTime() - 1 : Date.now();
  const startMs = (Math.floor(lastMs / stepMs) + 1 - STEPS) * stepMs;
  const stamp = (/** @type {number} */ ms) => new Date(ms).toISOString().replace(".000", "");
  const query = {
    ...others,
    since: stamp(startMs),
    ...(until ? { until: stamp(lastMs + 1) } : {}),
  };
  return { query, startMs, stepMs };
}

/** @param {Use} use */
function usageRow({ agent, secret, host, requests }) {
  const narrow = () => {
    for (const [name, value] of Object.entries({ agent, secret, host })) form[name].value = value;
    applyFilters();
  };
  return activeRow(
    narrow,
    element("td", "", agent),
    element("td", "", ...secretTags([secret])),
    element("td", "wide mono", host),
    element("td", "number", count(requests)),
  );
}

async function refreshRecords() {
  const most = String(RECORDS_SHOWN);
  showRecords(await askList("log", { ...selection().query, last: most, limit: most }));
}

async function refreshSums() {
  const { query, ...period } = selection();
  const step = `${period.stepMs / 1000}s`;
  showTraffic(await askList("log/traffic", { ...query, step }), period);
  fillTable(
    find("usage", HTMLTableSectionElement),
    await askList("log/usage", query),
    usageRow,
    "No secret was used",
  );
}

/**
 * @param {Function} part
 * @param {unknown} error null for a success
 */
function report(part, error) {
  const isLocked = error instanceof Refusal && error.status === 401;
  const isLive = !error || (error instanceof Refusal && !isLocked);
  const connection = find("connection", HTMLElement);
  connection.textContent = isLive ? "Live" : isLocked ? "Locked" : "Offline";
  connection.className = `state ${isLive ? "good" : "bad"}`;
  find("locked", HTMLElement).hidden = !isLocked;
  find("main", HTMLElement).hidden = find("chain", HTMLElement).hidden = isLocked;

  problems.set(part, error ? describe(error) : "");
  const line = find("problem", HTMLElement);
  line.textContent = [...problems.values()].find(Boolean) ?? "";
  line.hidden = !line.textContent;
}

/**
 * Runs `part` again and again, never twice at once. The result cuts its rest short.
 * @param {() => Promise<void>} part
 * @param {number} restMs
 */
function repeat(part, restMs) {
  let wake = () => {};
  (async () => {
    for (;;) {
      const woken = new Promise((resolve) => (wake = () => resolve(null)));
      const began = performance.now();
      // A hidden tab only keeps count of approvals, for its title.
      if (!document.hidden || part === refreshApprovals) {
        report(
          part,
          await part().then(
            () => null,
            (error) => error,
          ),
        );
      }
      const delay = Math.max(restMs, REST_FACTOR * (performance.now() - began));
      await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, delay))]);
    }
  })();
  return () => wake();
}

const wakers = [
  repeat(refreshApprovals, 1000),
  repeat(refreshRecords, 1000),
  repeat(refreshSums, 3000),
];

function wakeAll() {
  wakers.forEach((wake) => wake());
}

function applyFilters() {
  filters = readForm();
  wakeAll();
}

form.addEventListener("change", applyFilters);
form.addEventListener("reset", () => setTimeout(applyFilters));
document.addEventListener("visibilitychange", wakeAll);
window.addEventListener("resize", wakeAll);

const drawer = find("drawer", HTMLDialogElement);
find("drawer-close", HTMLElement).addEventListener("click", () => drawer.close());
drawer.addEventListener("click", (event) => event.target === drawer && drawer.close());

checkChain();

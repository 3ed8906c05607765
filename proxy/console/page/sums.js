/** The totals and charts of the view, and who used which secret where. */

import { ask, askList } from "./api.js";
import { Chart } from "./chart.js";
import { element, fill, find, secretTags, setText } from "./dom.js";
import { bracketed } from "./entry.js";
import { bytes, count, moment, zoned } from "./format.js";
import { period, selection } from "./period.js";
import { Poller } from "./poll.js";
import { isPeriodKnown } from "./subject.js";
import { hasSubject, link, narrowed } from "./view.js";

/**
 * @typedef {Record<string, number>} Sum
 * @typedef {{agent: string, secret: string, host: string, requests: number}} Use
 * @typedef {[label: string, key: string, color: string]} Figure one with a color is drawn too
 */

/** @type {Figure[]} */
const TRAFFIC = [
  ["Requests", "requests", ""],
  ["Allowed", "allowed", "teal"],
  ["Incomplete", "incomplete", "gray"],
  ["Failed", "failed", "amber"],
  ["Refused", "refused", "red"],
  ["Sent", "bytes_up", ""],
  ["Received", "bytes_down", ""],
];

/** @type {Figure[]} Cache reads are not drawn, since they would dwarf what a budget counts. */
const TOKENS = [
  ["Input", "input_tokens", "teal"],
  ["Cache write", "cache_write_tokens", "amber"],
  ["Output", "output_tokens", "blue"],
  ["Estimated", "estimated_tokens", "gray"],
  ["Cache read", "cache_read_tokens", ""],
];

const RARE = ["incomplete", "estimated_tokens"];

const charts = {
  traffic: new Chart(find("traffic-chart", HTMLElement)),
  tokens: new Chart(find("tokens-chart", HTMLElement)),
};

/**
 * @param {keyof charts} name
 * @param {Figure[]} figures
 * @param {Sum[]} sums
 * @param {import("./period.js").Period} shown
 */
function showFigures(name, figures, sums, shown) {
  /** @type {[string, HTMLElement][]} */
  const totals = [];
  for (const [label, key, color] of figures) {
    const total = sums.reduce((so, sum) => so + sum[key], 0);
    const text = key.startsWith("bytes") ? bytes(total) : count(total);
    if (total || !RARE.includes(key)) {
      totals.push([key, element("div", "", element("dt", color, label), element("dd", "", text))]);
    }
  }
  fill(find(`${name}-totals`, HTMLElement), totals);
  const drawn = figures.filter(([, , color]) => color);
  const bars = sums.map((sum) => ({
    startMs: sum.start_ms,
    parts: drawn.map(([label, key, color]) => ({
      name: label.toLowerCase(),
      color,
      amount: sum[key],
    })),
  }));
  charts[name].show(bars, shown);
}

/** @param {Use} use */
function usageRow({ agent, secret, host, requests }) {
  return element(
    "tr",
    "row",
    element("td", "", agent),
    element("td", "", ...secretTags([secret])),
    element("td", "wide mono", link(narrowed({ agent, secret, host: bracketed(host) }), host)),
    element("td", "number", count(requests)),
  );
}

/** @param {{items: Use[], next: string | null}} page */
function showUsage({ items, next }) {
  fill(
    find("usage", HTMLElement),
    items.map((use) => [`${use.agent} ${use.secret} ${use.host}`, usageRow(use)]),
  );
  const note = next ? `the busiest ${items.length}` : items.length ? "" : "no secret was used";
  setText(find("usage-note", HTMLElement), note);
}

/** @param {AbortSignal} signal */
async function readSums(signal) {
  const query = selection();
  const shown = period();
  const [sums, usage] = await Promise.all([
    askList("log/traffic", { ...query, step: `${shown.stepMs / 1000}s` }, signal),
    !hasSubject() && ask("log/usage", query, signal),
  ]);
  if (usage) showUsage(usage);
  else showFigures("tokens", TOKENS, sums, shown);
  showFigures("traffic", TRAFFIC, sums, shown);
  setText(
    find("traffic-note", HTMLElement),
    `${moment(shown.startMs)} to ${zoned(shown.endMs)} · drag to choose a range`,
  );
}

export const sumsPoller = new Poller({
  subject: () => isPeriodKnown() && [selection(), hasSubject()],
  read: readSums,
  restMs: 3000,
});

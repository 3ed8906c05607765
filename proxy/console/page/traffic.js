/** The totals and the chart: a stacked bar for each step of the period. */

import { element, find } from "./dom.js";
import { bytes, count, moment } from "./format.js";

/**
 * @typedef {{requests: number, refused: number, failed: number, bytes_up: number, bytes_down: number}} Counts
 * @typedef {Counts & {start_ms: number}} Sum
 * @typedef {{startMs: number, stepMs: number}} Period
 * @typedef {{left: number, bottom: number, barWidth: number, perRequest: number}} Scale
 */

export const STEPS = 60;
const LABEL_EVERY = 15;
const MARGIN = { left: 40, top: 10, bottom: 20 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/**
 * The least round, even number that is no less.
 * @param {number} number
 */
function ceiling(number) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(number, 1)));
  return [2, 4, 6, 8, 10].map((factor) => factor * unit).find((round) => round >= number) ?? number;
}

/**
 * @param {Sum} sum
 * @param {number} step
 * @param {Scale} scale
 */
function bar({ requests, refused, failed, start_ms }, step, scale) {
  const title = `${moment(start_ms)}: ${count(requests)} requests, ${count(refused)} refused, ${count(failed)} failed`;
  const group = shape("g", {}, shape("title", {}, title));
  const x = scale.left + step * scale.barWidth;
  let y = scale.bottom;
  for (const [series, amount] of Object.entries({
    passed: requests - refused - failed,
    failed,
    refused,
  })) {
    if (!amount) continue;
    const height = Math.max(amount * scale.perRequest, 2);
    y -= height;
    group.append(
      shape("rect", {
        class: `series-${series}`,
        x,
        y,
        width: scale.barWidth * 0.72,
        height,
        rx: 1,
      }),
    );
  }
  return group;
}

/**
 * @param {Sum[]} sums
 * @param {Period} period
 */
function drawChart(sums, { startMs, stepMs }) {
  const frame = find("chart", HTMLElement);
  const top = ceiling(Math.max(0, ...sums.map((sum) => sum.requests)));
  const bottom = frame.clientHeight - MARGIN.bottom;
  const { left } = MARGIN;
  const scale = {
    left,
    bottom,
    barWidth: (frame.clientWidth - left) / STEPS,
    perRequest: (bottom - MARGIN.top) / top,
  };
  const chart = shape("svg", {});
  for (const level of [0, top / 2, top]) {
    const y = Math.round(bottom - level * scale.perRequest) + 0.5;
    const label = level.toLocaleString([], { notation: "compact" });
    chart.append(shape("line", { x1: left, x2: "100%", y1: y, y2: y }));
    chart.append(shape("text", { x: left - 8, y: y + 4, "text-anchor": "end" }, label));
  }
  for (let step = 0; step < STEPS; step += LABEL_EVERY) {
    const label = moment(startMs + step * stepMs, stepMs < 60000 ? "medium" : "short");
    chart.append(shape("text", { x: left + step * scale.barWidth, y: bottom + 16 }, label));
  }
  chart.append(...sums.map((sum) => bar(sum, (sum.start_ms - startMs) / stepMs, scale)));
  frame.replaceChildren(chart);
}

/**
 * @param {Sum[]} sums
 * @param {Period} period
 */
export function showTraffic(sums, period) {
  const total = (/** @type {keyof Counts} */ key) => sums.reduce((sum, each) => sum + each[key], 0);
  const figures = [
    ["Requests", "series-passed", count(total("requests"))],
    ["Refused", "series-refused", count(total("refused"))],
    ["Failed", "series-failed", count(total("failed"))],
    ["Sent", "", bytes(total("bytes_up"))],
    ["Received", "", bytes(total("bytes_down"))],
  ];
  find("totals", HTMLElement).replaceChildren(
    ...figures.map(([name, series, value]) =>
      element("div", "", element("dt", series, name), element("dd", "", value)),
    ),
  );
  drawChart(sums, period);
}

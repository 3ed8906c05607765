/** Stacked bars over time. A drag across them, or a tap on one, chooses that range. */

import { element } from "./dom.js";
import { count, moment, stamp } from "./format.js";
import { roundStep } from "./period.js";
import { go, narrowed } from "./view.js";

/**
 * @typedef {import("./period.js").Period} Period
 * @typedef {{name: string, color: string, amount: number}} Part
 * @typedef {{startMs: number, parts: Part[]}} Bar
 */

const MARGIN = { left: 44, top: 10, bottom: 20 };
const LABEL_WIDTH = 105;
const DIGIT_WIDTH = 7;
const DAY_MS = 864e5;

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

export class Chart {
  #frame;
  #band = element("div", "band");
  /** @type {{bars: Bar[], period: Period} | undefined} */
  #latest;
  /** Of what is drawn. The first and last slots may be cut short by the period. */
  #scale = { firstMs: 0, startMs: 0, endMs: 0, stepMs: 1, slots: 1, slotWidth: 1 };
  /** @type {number | undefined} the slot where a drag began */
  #anchor;

  /** @param {HTMLElement} frame */
  constructor(frame) {
    this.#frame = frame;
    new ResizeObserver(() => this.#draw()).observe(frame);
    frame.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || !this.#latest) return;
      frame.setPointerCapture(event.pointerId);
      this.#anchor = this.#slotAt(event);
      this.#drag(event);
    });
    frame.addEventListener("pointermove", (event) => this.#drag(event));
    frame.addEventListener("pointerup", (event) => this.#choose(event));
    frame.addEventListener("lostpointercapture", () => {
      this.#anchor = undefined;
      this.#draw();
    });
  }

  /**
   * @param {Bar[]} bars
   * @param {Period} period
   */
  show(bars, period) {
    this.#latest = { bars, period };
    this.#draw();
  }

  /** @param {PointerEvent} event */
  #slotAt({ clientX }) {
    const x = clientX - this.#frame.getBoundingClientRect().left - MARGIN.left;
    return Math.min(Math.max(Math.floor(x / this.#scale.slotWidth), 0), this.#scale.slots - 1);
  }

  /**
   * Gives the first slot that is chosen, and the one after the last.
   * @param {PointerEvent} event
   */
  #drag(event) {
    if (this.#anchor === undefined) return undefined;
    const slot = this.#slotAt(event);
    const [from, to] = [Math.min(this.#anchor, slot), Math.max(this.#anchor, slot) + 1];
    this.#band.style.left = `${MARGIN.left + from * this.#scale.slotWidth}px`;
    this.#band.style.width = `${(to - from) * this.#scale.slotWidth}px`;
    this.#frame.append(this.#band);
    return [from, to];
  }

  /** @param {PointerEvent} event */
  #choose(event) {
    const { firstMs, startMs, stepMs } = this.#scale;
    const [fromMs, toMs] = this.#drag(event)?.map((slot) => firstMs + slot * stepMs) ?? [];
    if (!toMs) return;
    const sinceMs = Math.max(fromMs, startMs - (startMs % 1000));
    go(narrowed({ since: stamp(sinceMs), until: stamp(toMs) }));
  }

  /** What is being dragged over stays where it is. */
  #draw() {
    const { clientWidth, clientHeight } = this.#frame;
    if (!this.#latest || this.#anchor !== undefined || !clientWidth) return;
    const { bars, period } = this.#latest;
    const firstMs = period.startMs - (period.startMs % period.stepMs);
    const slots = Math.ceil((period.endMs - firstMs) / period.stepMs);
    this.#scale = { ...period, firstMs, slots, slotWidth: (clientWidth - MARGIN.left) / slots };

    const totals = bars.map(({ parts }) => parts.reduce((sum, part) => sum + part.amount, 0));
    const top = ceiling(Math.max(0, ...totals));
    const bottom = clientHeight - MARGIN.bottom;
    const perUnit = (bottom - MARGIN.top) / top;
    const levels = [0, top / 2, top].flatMap((level) => {
      const y = Math.round(bottom - level * perUnit) + 0.5;
      const label = level.toLocaleString([], { notation: "compact" });
      return [
        shape("line", { x1: MARGIN.left, x2: "100%", y1: y, y2: y }),
        shape("text", { x: MARGIN.left - 8, y: y + 4, "text-anchor": "end" }, label),
      ];
    });
    const drawn = bars.map((bar) => this.#bar(bar, bottom, perUnit));
    this.#frame.replaceChildren(shape("svg", {}, ...levels, ...this.#times(bottom), ...drawn));
  }

  /** @param {number} bottom */
  #times(bottom) {
    const { firstMs, stepMs, slots, slotWidth } = this.#scale;
    const perMs = slotWidth / stepMs;
    const everyMs = roundStep(LABEL_WIDTH / perMs);
    const unwanted = everyMs >= DAY_MS ? / ?00:00:00$/ : everyMs >= 60000 ? /:00$/ : /$/;
    const lastMs = firstMs + slots * stepMs;
    const labels = [];
    for (let ms = Math.ceil(firstMs / everyMs) * everyMs; ms < lastMs; ms += everyMs) {
      const label = moment(ms).replace(unwanted, "") || "Today";
      const x = MARGIN.left + (ms - firstMs) * perMs;
      const isNearEnd = (lastMs - ms) * perMs < (label.length * DIGIT_WIDTH) / 2;
      labels.push(shape("line", { x1: x, x2: x, y1: bottom, y2: bottom + 4 }));
      if (!isNearEnd)
        labels.push(shape("text", { x, y: bottom + 16, "text-anchor": "middle" }, label));
    }
    return labels;
  }

  /**
   * @param {Bar} bar
   * @param {number} bottom
   * @param {number} perUnit
   */
  #bar({ startMs, parts }, bottom, perUnit) {
    const { firstMs, stepMs, slots, slotWidth } = this.#scale;
    // The server's "now" may lie just over the edge of a step from the page's.
    const slot = Math.min(Math.max((startMs - firstMs) / stepMs, 0), slots - 1);
    const present = parts.filter(({ amount }) => amount);
    const amounts = present.map(({ name, amount }) => `${count(amount)} ${name}`);
    const group = shape(
      "g",
      {},
      shape("title", {}, `${moment(startMs)} UTC: ${amounts.join(", ")}`),
    );
    let y = bottom;
    for (const { color, amount } of present) {
      const height = Math.max(amount * perUnit, 2);
      y -= height;
      const x = MARGIN.left + slot * slotWidth;
      group.append(shape("rect", { class: color, x, y, width: slotWidth * 0.72, height, rx: 1 }));
    }
    return group;
  }
}

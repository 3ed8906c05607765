/** Keeps one part of the page up to date, and knows when it is not. */

import { Refusal } from "./api.js";

/** A part that is slow to read rests so many times as long before it is read again. */
const REST_FACTOR = 4;
const LATE_MS = 2500;
const PATIENCE_MS = 4000;
/** Nothing tells how long the first reading of a slow part should take. */
const FIRST_PATIENCE_MS = 20000;

/**
 * @typedef {object} Part
 * @property {() => unknown} subject what it shows, as JSON; nothing is read while that is falsy
 * @property {(signal: AbortSignal) => Promise<boolean | void>} read true if it can change no more
 * @property {number} restMs
 * @property {boolean} [isQuick] the server answers at once, however long the log is
 * @property {boolean} [runsHidden] it is read in a hidden tab too
 */

export class Poller {
  /** @type {unknown} of the last reading */
  error = null;
  /** When what is shown was asked for, or 0 while there is nothing for this subject. */
  freshMs = 0;

  #part;
  #subject = "";
  #dueMs = Infinity;
  #tookMs = 0;
  #reading = new AbortController();

  /** @param {Part} part */
  constructor(part) {
    this.#part = part;
  }

  /** Whether the server has said that the view itself is wrong, which no retry will mend. */
  get isRejected() {
    return this.error instanceof Refusal && [400, 403, 404].includes(this.error.status);
  }

  get isStale() {
    return !this.isRejected && (Boolean(this.error) || Date.now() > this.#dueMs);
  }

  /** Starts anew if the subject has changed. */
  follow() {
    const subject = this.#part.subject();
    const text = subject ? JSON.stringify(subject) : "";
    if (text === this.#subject) return;
    this.#subject = text;
    this.error = null;
    this.freshMs = this.#tookMs = 0;
    this.#dueMs = this.#part.isQuick && text ? Date.now() + LATE_MS : Infinity;
    this.restart();
  }

  restart() {
    this.#reading.abort();
    this.#reading = new AbortController();
    if (this.#subject) this.#repeat(this.#reading.signal);
  }

  /** @param {AbortSignal} ended */
  async #repeat(ended) {
    while (!ended.aborted && (!document.hidden || this.#part.runsHidden || !this.freshMs)) {
      const restMs = await this.#readOnce(ended);
      if (restMs === Infinity) return;
      await new Promise((resolve) => setTimeout(resolve, restMs));
    }
  }

  /**
   * A reading that stalls is given up, so that the next takes another connection. That one gets
   * longer, in case the part is only slow.
   * @param {AbortSignal} ended
   */
  async #readOnce(ended) {
    const { read, restMs, isQuick } = this.#part;
    const askedMs = Date.now();
    const attempt = new AbortController();
    const giveUp = () => attempt.abort();
    const leastMs = isQuick || this.freshMs ? PATIENCE_MS : FIRST_PATIENCE_MS;
    const deadline = setTimeout(giveUp, leastMs + (isQuick ? 0 : 2 * this.#tookMs));
    ended.addEventListener("abort", giveUp);
    const outcome = await read(attempt.signal).then(
      (isFinal) => ({ isFinal, error: null }),
      (error) => ({ isFinal: false, error }),
    );
    ended.removeEventListener("abort", giveUp);
    clearTimeout(deadline);
    if (ended.aborted) return Infinity;

    this.error = outcome.error;
    this.#tookMs = Date.now() - askedMs;
    const isTimed = !isQuick && !outcome.error;
    const rest = outcome.isFinal
      ? Infinity
      : Math.max(restMs, isTimed ? REST_FACTOR * this.#tookMs : 0);
    if (!outcome.error) {
      this.freshMs = askedMs;
      this.#dueMs = Date.now() + rest + LATE_MS + (isTimed ? 2 * this.#tookMs : 0);
    }
    window.dispatchEvent(new Event("polled"));
    return rest;
  }
}

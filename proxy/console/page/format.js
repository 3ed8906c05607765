/** Numbers, times and ids, as people read them. Every time is in UTC, as in `coatcheck log`. */

import { now } from "./api.js";

const ID_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz";
const ID_TIME_LENGTH = 10;

/** @param {number} number */
export function count(number) {
  return number.toLocaleString();
}

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), units.length - 1);
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60000) return `${(ms / 1000).toFixed(1)} s`;
  return `${Math.floor(ms / 60000)} min ${Math.floor((ms % 60000) / 1000)} s`;
}

/**
 * As the API takes it.
 * @param {number} ms
 */
export function stamp(ms) {
  return new Date(ms).toISOString().replace(".000", "");
}

export function today() {
  return stamp(now()).split("T")[0];
}

/**
 * With the day, unless that is today. What is no time, as in an altered record, stays as it is.
 * @param {string | number} time
 */
export function moment(time) {
  const text = new Date(time).toJSON();
  if (!text) return String(time);
  const [day, clock] = text.slice(0, -".000Z".length).split("T");
  return day === today() ? clock : `${day} ${clock}`;
}

/**
 * The same where no heading names the zone.
 * @param {string | number} time
 */
export function zoned(time) {
  return `${moment(time)} UTC`;
}

/**
 * The first record's id in a text, such as a refusal that was pasted whole.
 * @param {string} text
 */
export function findId(text) {
  return text.toLowerCase().match(new RegExp(`(?<![a-z0-9])[${ID_DIGITS}]{26}(?![a-z0-9])`))?.[0];
}

/** @param {string} id */
export function idTime(id) {
  return [...id.slice(0, ID_TIME_LENGTH)].reduce((ms, c) => ms * 32 + ID_DIGITS.indexOf(c), 0);
}

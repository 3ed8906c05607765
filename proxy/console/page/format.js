/** Numbers and times, as people read them. */

const DAY_MS = 24 * 60 * 60 * 1000;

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
 * In local time, with the day if it is long ago.
 * @param {string | number} time
 * @param {"short" | "medium"} timeStyle
 */
export function moment(time, timeStyle = "medium") {
  const date = new Date(time);
  const clock = date.toLocaleTimeString([], { timeStyle, hourCycle: "h23" });
  if (Date.now() - date.getTime() < DAY_MS) return clock;
  return `${date.toLocaleDateString([], { month: "short", day: "numeric" })} ${clock}`;
}

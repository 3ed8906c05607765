/**
 * What the page shows. All of it is in the address, and nowhere else, so that a reload, Back and a
 * link to a colleague all give the same view.
 */

import { element, find } from "./dom.js";

/** These have the names and meanings that the API gives them. */
export const FILTERS = [
  "verdict",
  "agent",
  "host",
  "secret",
  "action",
  "reason",
  "method",
  "status",
];
const NAMES = ["page", "run", ...FILTERS, "since", "until", "through", "record"];

/** @typedef {Record<string, string | undefined>} View */

/** @returns {View} */
export function view() {
  const given = new URLSearchParams(location.search);
  // A run has one agent, and its page no field that would show another.
  if (given.get("run")) given.delete("agent");
  return Object.fromEntries(NAMES.map((name) => [name, given.get(name)?.trim() || undefined]));
}

/** Of the one agent or run whose page this is, or "". */
export function subjectTitle() {
  const { page, agent, run } = view();
  if (run) return `Run ${run}`;
  return page === "agent" && agent ? `Agent ${agent}` : "";
}

export function hasSubject() {
  return Boolean(subjectTitle());
}

/** @param {View} wanted */
function addressOf(wanted) {
  const pairs = NAMES.filter((name) => wanted[name]).map(
    (name) => `${name}=${encodeURIComponent(wanted[name] ?? "").replaceAll("%3A", ":")}`,
  );
  return location.pathname + (pairs.length ? `?${pairs.join("&")}` : "");
}

/**
 * This view with some changes.
 * @param {View} changes
 */
export function changed(changes) {
  return { ...view(), ...changes };
}

/**
 * The same for changes that select other records, whose list then begins at the newest.
 * @param {View} changes
 */
export function narrowed(changes) {
  return changed({ ...changes, through: undefined, record: undefined });
}

/**
 * @param {string} agent
 * @returns {View}
 */
export function agentPage(agent) {
  const { since, until } = view();
  return { page: "agent", agent, since, until };
}

/**
 * @param {View} wanted
 * @param {"pushState" | "replaceState"} how
 */
export function go(wanted, how = "pushState") {
  if (addressOf(wanted) !== addressOf(view())) history[how](null, "", addressOf(wanted));
  window.dispatchEvent(new PopStateEvent("popstate"));
}

/** @param {() => void} act now, and after each change */
export function onView(act) {
  window.addEventListener("popstate", act);
  act();
}

/**
 * @param {View} wanted
 * @param {import("./dom.js").Child[]} children
 */
export function link(wanted, ...children) {
  const made = element("a", "", ...children);
  made.href = addressOf(wanted);
  return made;
}

/** A link leads on without loading the page again. A click on a row counts as one on its first. */
document.addEventListener("click", (event) => {
  const { target } = event;
  if (!(target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const isSelecting = getSelection()?.type === "Range";
  const chosen =
    target.closest("a") ?? (!isSelecting && target.closest(".row")?.querySelector("a"));
  if (!chosen) return;
  event.preventDefault();
  const earlier = subjectTitle();
  go(Object.fromEntries(new URL(chosen.href).searchParams));
  if (subjectTitle() === earlier) return;
  window.scrollTo(0, 0);
  // Waiting requests may fill the screen above it.
  find("subject-title", HTMLElement).focus();
});

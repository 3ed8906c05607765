/** Keeps each part on the subject of the view, and says how far the page can be believed. */

import { describe, serverTime } from "./api.js";
import { approvalsPoller, waitingCount } from "./approvals.js";
import { checkChainDaily } from "./chain.js";
import { find, printable, setText } from "./dom.js";
import { showFilterProblem } from "./filters.js";
import { today, zoned } from "./format.js";
import { grantsPoller } from "./grants.js";
import { listPoller } from "./list.js";
import { recordPoller } from "./record.js";
import { session, sessionPoller } from "./session.js";
import { subjectPoller } from "./subject.js";
import { sumsPoller } from "./sums.js";
import { hasSubject, onView, subjectTitle } from "./view.js";

const TICK_MS = 250;

/** Each part that shows the view, by the element that holds it. */
const PANELS = { subject: subjectPoller, sums: sumsPoller, list: listPoller };
const POLLERS = [
  sessionPoller,
  approvalsPoller,
  grantsPoller,
  recordPoller,
  ...Object.values(PANELS),
];

const openedMs = Date.now();
let wasCutOff = false;
let shownDay = today();

/** @returns {[label: string, explanation: string] | []} */
function staleness() {
  const stale = POLLERS.filter((poller) => poller.isStale);
  if (!stale.length) return [];
  const known = stale.map((poller) => poller.freshMs).filter(Boolean);
  const sinceMs = known.length ? Math.min(...known) : openedMs;
  // A reading that is only late, as in a tab that was hidden, has no cause to name.
  const error = stale.find((poller) => poller.error)?.error;
  const warning = "What you see may be out of date, and requests may be waiting.";
  return [
    `Stale since ${zoned(serverTime(sinceMs))}`,
    error ? `${describe(error)} ${warning}` : warning,
  ];
}

/** @returns {[label: string, explanation: string] | []} */
function trouble() {
  if (!session.trouble || sessionPoller.isStale) return [];
  const since = `since ${zoned(serverTime(session.troubleSinceMs))}`;
  if (session.trouble !== "stopping") {
    return [`Refusing ${since}`, `Requests fail: ${session.trouble}.`];
  }
  const warning = "The server takes no new requests, and this page will be stale when it exits.";
  return [`Stopping ${since}`, warning];
}

/** @returns {[mood: string, label: string, warning: string]} */
function judge() {
  if (session.isLocked) return ["bad", "Signed out", ""];
  // What stops requests often stops readings too, and neither may hide the other.
  const faults = [trouble(), staleness()].filter((fault) => fault.length);
  const warning = faults.map((fault) => fault.join(". ")).join(" ");
  if (warning) return ["bad", faults.flat()[0], warning];
  return approvalsPoller.freshMs ? ["good", "Live", ""] : ["", "Connecting", ""];
}

/** It is all that a hidden tab shows, so no count in it must mean that nothing waits. */
function title() {
  if (session.isLocked) return "(signed out) coatcheck";
  const isStale = approvalsPoller.isStale || sessionPoller.isStale;
  const mark = isStale ? "stale" : waitingCount();
  return `${mark ? `(${mark}) ` : ""}${hasSubject() ? `${subjectTitle()} · ` : ""}coatcheck`;
}

function showState() {
  const [mood, label, warning] = judge();
  const connection = find("connection", HTMLElement);
  connection.className = `state ${mood}`;
  setText(connection, label);
  setText(find("warning", HTMLElement), warning);

  // Figures for an earlier view must not pass for those of this one.
  for (const [id, { freshMs, error, isRejected }] of Object.entries(PANELS)) {
    const panel = find(id, HTMLElement);
    panel.setAttribute("aria-busy", String(!freshMs && !error));
    panel.classList.toggle("blank", isRejected || (!freshMs && Boolean(error)));
  }
  showFilterProblem(Object.values(PANELS).find((poller) => poller.isRejected)?.error);
  document.title = printable(title());
}

function update() {
  document.body.classList.toggle("has-subject", hasSubject());
  POLLERS.forEach((poller) => poller.follow());
  // A slow reading may be stuck on a connection that the outage killed.
  if (wasCutOff && !sessionPoller.isStale) restartAll();
  wasCutOff = sessionPoller.isStale;
  // Times that are shown without their day now need it, also in what is not read again.
  if (shownDay !== today()) restartAll();
  shownDay = today();
  showState();
  // The check reads all of the log, so the first view goes ahead of it.
  const isLoaded = [sumsPoller, listPoller].every(({ freshMs, error }) => freshMs || error);
  if (session.isSignedIn && isLoaded && !document.hidden) checkChainDaily();
}

function restartAll() {
  POLLERS.forEach((poller) => poller.restart());
}

window.addEventListener("polled", update);
document.addEventListener("visibilitychange", () => document.hidden || restartAll());
setInterval(update, TICK_MS);
onView(update);

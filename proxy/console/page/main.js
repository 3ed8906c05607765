/** Keeps each part on the subject of the view, and says how far the page can be believed. */

import { describe, now } from "./api.js";
import { approvalsPoller, waitingCount } from "./approvals.js";
import { checkChainOnce } from "./chain.js";
import { find, setText } from "./dom.js";
import { showFilterProblem } from "./filters.js";
import { zoned } from "./format.js";
import { grantsPoller } from "./grants.js";
import { listPoller } from "./list.js";
import { recordPoller } from "./record.js";
import { session, sessionPoller } from "./session.js";
import { subjectPoller, subjectTitle } from "./subject.js";
import { sumsPoller } from "./sums.js";
import { hasSubject, onView } from "./view.js";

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

/** @returns {[mood: string, label: string, explanation: string]} */
function judge() {
  if (session.isLocked) return ["bad", "Signed out", ""];
  const stale = POLLERS.filter((poller) => poller.isStale);
  if (stale.length) {
    const known = stale.map((poller) => poller.freshMs).filter(Boolean);
    const sinceMs = known.length ? Math.min(...known) : now() - (Date.now() - openedMs);
    const cause = describe(stale.find((poller) => poller.error)?.error);
    const warning = "What you see may be out of date, and requests may be waiting.";
    return ["bad", `Stale since ${zoned(sinceMs)}`, `${cause} ${warning}`];
  }
  const since = `since ${zoned(session.troubleSinceMs)}`;
  if (session.trouble === "stopping") {
    const warning = "The server takes no new requests, and this page will be stale when it exits.";
    return ["bad", `Stopping ${since}`, warning];
  }
  if (session.trouble) return ["bad", `Refusing ${since}`, `Requests fail: ${session.trouble}.`];
  return approvalsPoller.freshMs ? ["good", "Live", ""] : ["", "Connecting", ""];
}

function showState() {
  const [mood, label, explanation] = judge();
  const connection = find("connection", HTMLElement);
  connection.className = `state ${mood}`;
  setText(connection, label);
  setText(find("warning", HTMLElement), explanation && `${label}. ${explanation}`);

  // Figures for an earlier view must not pass for those of this one.
  for (const [id, poller] of Object.entries(PANELS)) {
    const panel = find(id, HTMLElement);
    panel.setAttribute("aria-busy", String(poller.isLoading));
    panel.classList.toggle("blank", !poller.freshMs && Boolean(poller.error));
  }
  showFilterProblem(Object.values(PANELS).find((poller) => poller.isRejected)?.error);
  const waiting = waitingCount() ? `(${waitingCount()}) ` : "";
  document.title = `${waiting}${hasSubject() ? `${subjectTitle()} · ` : ""}coatcheck`;
}

function update() {
  document.body.classList.toggle("has-subject", hasSubject());
  POLLERS.forEach((poller) => poller.follow());
  // A first reading has no deadline, so it may be stuck on a connection that the outage killed.
  if (wasCutOff && !sessionPoller.isStale) restartAll();
  wasCutOff = sessionPoller.isStale;
  showState();
  // The check reads all of the log, so the first view goes ahead of it.
  const isLoading = Object.values(PANELS).some((poller) => poller.isLoading);
  if (session.isSignedIn && !isLoading && !document.hidden) checkChainOnce();
}

function restartAll() {
  POLLERS.forEach((poller) => poller.restart());
}

window.addEventListener("polled", update);
document.addEventListener("visibilitychange", () => document.hidden || restartAll());
setInterval(update, TICK_MS);
onView(update);

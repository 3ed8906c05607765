/** A page of records: a table of all, newest first, or the steps of one agent or run, in order. */

import { askList, describe, timeout } from "./api.js";
import { element, fill, find, onPress, secretTags, setActive, setText } from "./dom.js";
import * as words from "./entry.js";
import { showNearMatches } from "./filters.js";
import { count, moment, zoned } from "./format.js";
import { selection } from "./period.js";
import { Poller } from "./poll.js";
import { isPeriodKnown } from "./subject.js";
import { agentPage, changed, go, hasSubject, link, onView, view } from "./view.js";

/** @typedef {import("./entry.js").Entry} Entry */

const PAGE_SIZE = 200;
const API_PAGE_MAX = 1000;
const NEWER_PATIENCE_MS = 60000;

const table = find("records", HTMLElement);
const steps = find("steps", HTMLElement);
const note = find("list-note", HTMLElement);
const pause = find("pause", HTMLElement);
const newer = find("newer", HTMLElement);
const older = find("older", HTMLElement);

/** @type {Entry[]} oldest first */
let shown = [];
/** @type {Entry | undefined} the newest of the page before */
let before;

/** @param {Entry} entry */
function timeLink({ id, time }) {
  return link(changed({ record: id }), moment(time));
}

/** @param {Entry} entry */
function outcome(entry) {
  const found = words.listOf(entry.findings).length > 0 && entry.verdict !== "refused";
  return [words.badge(entry), found && element("span", "badge failed", "finding")];
}

/** @param {Entry} entry */
function target(entry) {
  if (entry.kind !== "request") return [words.changeText(entry)];
  const folded = entry.count ?? 1;
  return [
    // The others may have had any host and reason.
    folded > 1 && element("b", "", `First of ${count(folded)} requests: `),
    entry.method && `${entry.method} `,
    words.authority(entry),
    element("span", "dim", entry.path),
  ];
}

/** @param {Entry} entry */
function tableRow(entry) {
  const { agent, actor } = entry;
  return element(
    "tr",
    "row",
    element("td", "time", timeLink(entry)),
    element("td", "", agent ? link(agentPage(agent), agent) : element("span", "dim", actor)),
    element("td", "", ...outcome(entry)),
    element("td", "wide mono", ...target(entry)),
    element("td", "", ...secretTags(words.listOf(entry.secrets))),
    element("td", "number", entry.status?.toString()),
    element("td", "number dim", words.took(entry)),
  );
}

/** @param {Entry} entry */
function stepRow(entry) {
  const { kind, run, status, reason, detail } = entry;
  const line = (/** @type {string} */ classes, /** @type {import("./dom.js").Child} */ content) =>
    content && element("p", classes, content);
  const wasTurnedDown = !reason && (status ?? 0) >= 300;
  return element(
    "li",
    "row",
    element("span", "time", timeLink(entry)),
    element("span", "", ...outcome(entry)),
    element(
      "div",
      "",
      line("mono strong", words.actionsText(entry)),
      element("p", "mono", ...target(entry), wasTurnedDown && ` (answered ${status})`),
      line("dim", words.tokensText(entry)),
      line("mono call", words.stepsText(entry)),
      line("", reason && detail),
      line("", kind === "run" && !view().run && run && link({ run }, "Show this run")),
    ),
  );
}

function showControls() {
  const { through } = view();
  setText(pause, through ? "Resume list" : "Pause list");
  setActive(pause, Boolean(through) || shown.length > 0);
  setActive(newer, Boolean(through) && shown.length > 0);
  setActive(older, Boolean(before));
}

function showPage() {
  const ordered = hasSubject() ? shown : [...shown].reverse();
  const makeRow = hasSubject() ? stepRow : tableRow;
  fill(hasSubject() ? table : steps, []);
  fill(
    hasSubject() ? steps : table,
    ordered.map((entry) => [entry.id, makeRow(entry)]),
  );
  find("list-empty", HTMLElement).hidden = shown.length > 0;
  const extent = shown.length === 1 ? "1 record" : `${shown.length} records`;
  const last = shown.at(-1);
  setText(
    note,
    view().through && last
      ? `Paused: ${extent} up to ${zoned(last.time)}`
      : `${before ? "The newest " : ""}${extent}`,
  );
  showControls();
}

/** @returns {import("./api.js").Query} */
function query() {
  return { ...selection(), ...(hasSubject() ? { steps: "true" } : {}) };
}

/**
 * The row that has the keyboard's focus, or is open, is not dropped to make room for newer ones.
 * @param {Entry[]} entries
 */
function wouldLosePlace(entries) {
  const row = document.querySelector("#list .row:has(:focus-visible)");
  const id = row instanceof HTMLElement ? row.dataset.key : view().record;
  const has = (/** @type {Entry[]} */ list) => list.some((entry) => entry.id === id);
  return listPoller.freshMs > 0 && has(shown) && !has(entries);
}

/** @param {AbortSignal} signal */
async function readPage(signal) {
  const { through } = view();
  const wanted = { ...query(), last: String(PAGE_SIZE + 1), ...(through ? { through } : {}) };
  /** @type {Entry[]} */
  const entries = await askList("log", wanted, signal);
  const extra = entries.length > PAGE_SIZE ? entries.shift() : undefined;
  if (extra && !through && wouldLosePlace(entries)) {
    return go(changed({ through: shown.at(-1)?.id }), "replaceState");
  }
  [shown, before] = [entries, extra];
  showPage();
  if (shown.length || !listPoller.freshMs) showNearMatches(!shown.length);
  return Boolean(through);
}

export const listPoller = new Poller({
  subject: () => isPeriodKnown() && [query(), view().through],
  read: readPage,
  restMs: 1000,
});

/** Several records can have one time, so the next page is counted from this one's last id. */
async function goNewer() {
  const { id, time } = shown[shown.length - 1];
  const asked = location.href;
  const wanted = { ...query(), since: time, first: String(API_PAGE_MAX) };
  /** @type {Entry[]} */
  const later = await askList("log", wanted, timeout(NEWER_PATIENCE_MS));
  const end = later.findIndex((entry) => entry.id === id) + PAGE_SIZE;
  const through = later[end] ?? (later.length === API_PAGE_MAX ? later.at(-1) : undefined);
  if (location.href === asked) go(changed({ through: through?.id }));
}

onPress(pause, () => go(changed({ through: view().through ? undefined : shown.at(-1)?.id })));
onPress(older, () => listPoller.freshMs && go(changed({ through: before?.id })));
onPress(
  newer,
  () => listPoller.freshMs && goNewer().catch((error) => setText(note, describe(error))),
);
onView(showControls);

/** The one record that is open, and finding it by its id. */

import { ask, describe, isRefusal, Refusal } from "./api.js";
import { noteDamage } from "./chain.js";
import { drawer, element, facts, fillParts, find, secretTags } from "./dom.js";
import * as words from "./entry.js";
import { bytes, count, findId, idTime, stamp } from "./format.js";
import { Poller } from "./poll.js";
import { session } from "./session.js";
import { agentPage, changed, go, link, onView, view } from "./view.js";

/** @typedef {import("./entry.js").Entry} Entry */

const CONTEXT_MS = 30 * 60 * 1000;

/** @type {Record<string, [mood: string, text: string]>} */
const INTEGRITY = {
  signed: ["good", "Signed: this record is as it was written."],
  unsigned: [
    "note",
    "Not signed: no signature covers all of this record yet, so a change might not show.",
  ],
  unconfirmed: [
    "problem",
    "May be altered: the log is damaged near this record, so no signature vouches for it.",
  ],
  altered: [
    "problem",
    "Altered: this record does not match its hash. Do not rely on what it says.",
  ],
};

const dialog = drawer("record");
const body = find("record-body", HTMLElement);

/** @param {Entry} entry */
function headline(entry) {
  const { kind, method, scheme, path, path_truncated } = entry;
  if (kind !== "request") return words.changeText(entry) || kind;
  const url = `${scheme ? `${scheme}://` : ""}${words.authority(entry)}${path ?? ""}`;
  return `${method ?? ""} ${url}${path_truncated ? "[...]" : ""}`;
}

/** @param {Entry} entry */
function details(entry) {
  const { agent, run, turn_of, bytes_up, bytes_down } = entry;
  const secrets = secretTags(words.listOf(entry.secrets));
  const reasons = Object.entries(entry.reasons ?? {}).map(([name, times]) => `${times} ${name}`);
  const isCounted = typeof bytes_up === "number" && typeof bytes_down === "number";
  return facts([
    ["Verdict", entry.verdict && words.badge({ ...entry, reason: undefined })],
    ["Reason", entry.reason],
    ["Detail", entry.detail],
    ["Actions", words.actionsText(entry)],
    ["Tokens", words.tokensText(entry)],
    ["Steps", words.stepsText(entry)],
    ["Status", entry.status?.toString()],
    ["Rule", entry.rule],
    ["Actor", entry.actor],
    ["Decided by", entry.decided_by],
    ["Agent", agent && link(agentPage(agent), agent)],
    ["Subject", entry.subject],
    ["From", entry.client],
    ["Run", run && link({ run }, run)],
    ["Turn of", turn_of && link(changed({ record: turn_of }), turn_of)],
    ["Folder", entry.folder],
    ["Preset", entry.preset],
    ["Secrets", secrets.length > 0 && element("span", "", ...secrets)],
    ["Asked to send", words.listOf(entry.held_secrets).join(", ")],
    ["Findings", words.findingsText(entry)],
    ["Also counted as", words.listOf(entry.other_methods).join(", ")],
    ["Protocol", entry.inspected === false ? "A tunnel, not inspected" : entry.protocol],
    ["Bodies", isCounted && `${bytes(bytes_up)} sent, ${bytes(bytes_down)} received`],
    ["Took", words.took(entry)],
    ["Stands for", entry.count ? [`${count(entry.count)} records`, ...reasons].join("\n") : null],
    ["Time (UTC)", entry.time],
    ["Id", element("span", "mono", entry.id)],
  ]);
}

/** @param {string} id */
function contextLink(id) {
  const ms = idTime(id) - (idTime(id) % 60000);
  const [since, until] = [stamp(Math.max(ms - CONTEXT_MS, 0)), stamp(ms + CONTEXT_MS)];
  return element("p", "", link({ since, until, through: id }, "Show what came before it"));
}

/** @param {AbortSignal} signal */
async function readRecord(signal) {
  try {
    const id = findId(view().record ?? "");
    if (!id) throw new Refusal(404, "that is not a record's id, which has 26 letters and digits");
    /** @type {Entry} */
    const entry = await ask(`log/${id}`, {}, signal);
    const [mood, text] = INTEGRITY[entry.integrity ?? "altered"];
    if (mood === "problem") noteDamage();
    const mark = element("p", `integrity ${mood}`, text);
    fillParts(body, mark, element("pre", "", headline(entry)), details(entry), contextLink(id));
    return entry.integrity !== "unsigned" && entry.verdict !== "incomplete";
  } catch (error) {
    if (!signal.aborted) fillParts(body, element("p", "problem", describe(error)));
    if (!isRefusal(error, 404)) throw error;
    return true;
  }
}

export const recordPoller = new Poller({
  subject: () => session.isSignedIn && view().record,
  read: readRecord,
  restMs: 1000,
});

/** @type {string | undefined} */
let shown;

function follow() {
  const wanted = session.isSignedIn ? view().record : undefined;
  if (wanted === shown) return;
  shown = wanted;
  fillParts(body, element("p", "dim", "Looking it up…"));
  if (!wanted) dialog.close();
  else if (!dialog.open) dialog.showModal();
}

onView(follow);
window.addEventListener("polled", follow);
dialog.addEventListener("close", () => {
  if (!shown || dialog.open) return;
  // The browser gives the focus back only if the row has not been made anew meanwhile.
  const row = document.querySelector(`#list [data-key="${CSS.escape(shown)}"] a`);
  if (row instanceof HTMLElement && !document.querySelector("main :focus, header :focus")) {
    row.focus({ preventScroll: true });
  }
  go(changed({ record: undefined }));
});

find("look-up", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const input = find("look-up-id", HTMLInputElement);
  const text = input.value.trim();
  input.value = "";
  // Whatever else was pasted stays out of the address.
  if (text) go(changed({ record: findId(text) ?? "?" }));
});

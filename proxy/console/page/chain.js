/** The state of the log's chains. A check reads all of the log, so it is repeated only daily. */

import { ask, describe, now } from "./api.js";
import { drawer, element, facts, fillParts, find, onPress, setText } from "./dom.js";
import { count, today, zoned } from "./format.js";
import { link } from "./view.js";

/**
 * @typedef {{file: string, line: number, text: string, id?: string}} Problem
 * @typedef {{
 *   problems: number, chains: number, files: number, lines: number, unsigned_lines: number,
 *   first_problems: Problem[],
 * }} Chain
 */

const state = find("chain", HTMLElement);
const dialog = drawer("check");

let mood = "";
let checkedDay = "";
let checking = new AbortController();

/**
 * @param {string} text
 * @param {"" | "good" | "bad"} newMood
 * @param {HTMLElement[]} detail
 */
function show(text, newMood, ...detail) {
  mood = newMood;
  setText(state, text);
  state.className = `state for-readers ${mood}`;
  fillParts(find("check-body", HTMLElement), ...detail);
}

/** @param {Problem} problem */
function problemLine({ file, line, text, id }) {
  const place = `${file}${line ? `:${line}` : ""}: ${text}. `;
  return element("p", "problem", place, id && link({ record: id }, "Open the record"));
}

/**
 * @param {Chain} chain
 * @param {string} when the check began
 */
function showOutcome(chain, when) {
  show(
    chain.problems ? `Log damaged: ${count(chain.problems)} found` : `Log intact at ${when}`,
    chain.problems ? "bad" : "good",
    ...chain.first_problems.map(problemLine),
    facts([
      ["Problems", count(chain.problems)],
      ["Chains", count(chain.chains)],
      ["Files", count(chain.files)],
      ["Lines", count(chain.lines)],
      ["Not signed yet", count(chain.unsigned_lines)],
      ["Checked at", when],
    ]),
  );
}

/** Nothing tells how long a check should take, so one that stalls is ended only by the next. */
function checkChain() {
  checking.abort();
  const { signal } = (checking = new AbortController());
  checkedDay = today();
  const when = zoned(now());
  show("Checking the log", "", element("p", "dim", "This reads all of the log."));
  ask("log/verify", {}, signal).then(
    (chain) => showOutcome(chain, when),
    (error) =>
      signal.aborted || show("Log not checked", "bad", element("p", "problem", describe(error))),
  );
}

export function checkChainDaily() {
  if (checkedDay !== today()) checkChain();
}

/** A record has shown that "intact" no longer holds. */
export function noteDamage() {
  if (mood === "good") checkChain();
}

onPress(state, () => dialog.showModal());
onPress(find("check-again", HTMLElement), checkChain);
window.addEventListener("popstate", () => dialog.close());

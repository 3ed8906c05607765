/** The state of the log's chains. A check reads all of the log, so it is repeated only on request. */

import { ask, describe, now } from "./api.js";
import { drawer, element, facts, fillParts, find, onPress, setActive, setText } from "./dom.js";
import { count, zoned } from "./format.js";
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
const again = find("check-again", HTMLElement);

/** @type {"" | "good" | "bad" | undefined} */
let mood;

/**
 * @param {string} text
 * @param {"" | "good" | "bad"} newMood
 * @param {HTMLElement[]} detail
 */
function show(text, newMood, ...detail) {
  mood = newMood;
  setText(state, text);
  state.className = `state for-readers ${mood}`;
  setActive(again, Boolean(mood));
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

function checkChain() {
  const when = zoned(now());
  show("Checking the log", "", element("p", "dim", "This reads all of the log."));
  ask("log/verify", {}).then(
    (chain) => showOutcome(chain, when),
    (error) => show("Log not checked", "bad", element("p", "problem", describe(error))),
  );
}

export function checkChainOnce() {
  if (mood === undefined) checkChain();
}

/** A record has shown that "intact" no longer holds. */
export function noteDamage() {
  if (mood === "good") checkChain();
}

onPress(state, () => dialog.showModal());
onPress(again, checkChain);
window.addEventListener("popstate", () => dialog.close());

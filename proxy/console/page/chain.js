/** The state of the log's chains. A check reads all of the log, so it is repeated only on request. */

import { ask, describe } from "./api.js";
import { button, element, facts, find, openDrawer } from "./dom.js";
import { count, moment } from "./format.js";

/**
 * @typedef {{
 *   problems: number, chains: number, files: number, lines: number, unsigned_lines: number,
 *   first_problems: {file: string, line: number, text: string}[],
 * }} Chain
 */

const state = find("chain", HTMLButtonElement);

/**
 * @param {string} text
 * @param {"" | "good" | "bad"} mood
 * @param {HTMLElement[]} detail
 */
function show(text, mood, ...detail) {
  state.textContent = text;
  state.className = `state ${mood}`;
  state.disabled = !mood;
  const again = button("Check again", "", () => {
    find("drawer", HTMLDialogElement).close();
    checkChain();
  });
  state.onclick = () => openDrawer("The audit log", ...detail, again);
}

/** @param {Chain} chain */
function showOutcome(chain) {
  const when = moment(Date.now(), "short");
  show(
    chain.problems ? `Log damaged: ${count(chain.problems)} found` : `Log intact at ${when}`,
    chain.problems ? "bad" : "good",
    ...chain.first_problems.map(({ file, line, text }) =>
      element("p", "problem", `${file}${line ? `:${line}` : ""}: ${text}`),
    ),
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

export function checkChain() {
  show("Checking the log", "");
  ask("log/verify").then(showOutcome, (error) =>
    show("Log not checked", "bad", element("p", "problem", describe(error))),
  );
}

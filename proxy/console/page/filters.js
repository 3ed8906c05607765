/** The form of filters: it mirrors the view, and suggests values that the log holds. */

import { askList, describe, Refusal } from "./api.js";
import { element, fillParts, find, onPress, setText } from "./dom.js";
import { bracketed } from "./entry.js";
import { selection, USUAL_SINCE } from "./period.js";
import { FILTERS, go, link, narrowed, onView, view } from "./view.js";

/** Those that the API can group by. */
const SUGGESTED = ["agent", "host", "secret", "action", "reason", "method"];
const SUGGESTIONS_MAX = 20;
const NEAR_MATCHES_MAX = 5;
const TYPING_MS = 120;
const RANGE = "range";

const form = find("filters", HTMLFormElement);
const periods = find("period", HTMLSelectElement);
const hint = find("hint", HTMLElement);

/** @param {string} name */
function field(name) {
  return /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
}

function mirrorView() {
  const now = view();
  for (const name of [...FILTERS, "since", "until"]) field(name).value = now[name] ?? "";
  field("since").value ||= now.run ? "" : USUAL_SINCE;
  const whole = find("whole-run", HTMLOptionElement);
  whole.hidden = whole.disabled = !now.run;
  periods.value = now.until ? RANGE : field("since").value;
  if (periods.selectedIndex < 0) periods.value = RANGE;
  find("range", HTMLElement).hidden = periods.value !== RANGE;
}

/** @param {EventTarget | null} edited */
function apply(edited) {
  if (edited !== periods && edited instanceof HTMLElement) {
    const name = edited.getAttribute("name") ?? "";
    go(narrowed({ [name]: field(name).value.trim() }));
  } else if (periods.value === RANGE) {
    find("range", HTMLElement).hidden = false;
  } else {
    go(narrowed({ since: periods.value, until: undefined }));
  }
}

/**
 * The values of a field that contain `part`, among the requests of the period, the busiest first.
 * @param {string} name
 * @param {string} part
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>}
 */
async function valuesLike(name, part, signal) {
  const containing = part.replace(/^[a-z]+:\/\/|[*[\]]/g, "");
  const wanted = { ...selection([]), by: name, containing, limit: String(SUGGESTIONS_MAX) };
  const groups = await askList("log/usage", wanted, signal);
  return groups.map((group) => (name === "host" ? bracketed(group.host) : group[name]));
}

let suggesting = new AbortController();

/** @param {EventTarget | null} input */
async function suggest(input) {
  if (!(input instanceof HTMLInputElement) || !SUGGESTED.includes(input.name)) return;
  suggesting.abort();
  const { signal } = (suggesting = new AbortController());
  await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
  // If the server cannot be asked, the page already says so.
  const values = await valuesLike(input.name, input.value.trim(), signal).catch(() => []);
  if (!signal.aborted) input.list?.replaceChildren(...values.map((value) => new Option("", value)));
}

let hinting = new AbortController();

/**
 * A filter must match whole, so a part of a name finds nothing. This offers the whole names.
 * @param {boolean} isWanted
 */
export async function showNearMatches(isWanted) {
  hinting.abort();
  const { signal } = (hinting = new AbortController());
  const now = view();
  const lines = [];
  for (const name of isWanted ? SUGGESTED : []) {
    const typed = now[name];
    const values = typed ? await valuesLike(name, typed, signal).catch(() => null) : null;
    if (!typed || !values || values.includes(typed)) continue;
    const offers = values
      .slice(0, NEAR_MATCHES_MAX)
      .map((value) => link(narrowed({ [name]: value }), value));
    const text = offers.length
      ? `For the ${name} "${typed}", did you mean `
      : `No ${name} in this period's requests contains "${typed}".`;
    const listed = offers.flatMap((offer, at) => [offer, at + 1 < offers.length ? ", " : "?"]);
    lines.push(element("p", "note", text, ...listed));
  }
  if (!signal.aborted) fillParts(hint, ...lines);
}

/** @type {unknown} */
let problem;

/**
 * The API's message begins with the name of the filter that it refuses.
 * @param {unknown} error
 */
export function showFilterProblem(error) {
  setText(find("problem", HTMLElement), error ? describe(error) : "");
  const name = error instanceof Refusal ? error.message.split(" ")[0].toLowerCase() : "";
  for (const input of form.querySelectorAll("input")) {
    input.setAttribute("aria-invalid", String(input.name === name));
  }
  const text = error && describe(error) + location.search;
  if (text && text !== problem) showNearMatches(true);
  problem = text;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", (event) => apply(event.target));
form.addEventListener("input", (event) => suggest(event.target));
form.addEventListener("focusin", (event) => suggest(event.target));
onPress(find("clear", HTMLElement), () => {
  const { page, agent, run } = view();
  go({ page, agent: page && agent, run });
});
onView(mirrorView);

/** The requests that wait for a person. */

import { ask, askList, describe, post, Refusal } from "./api.js";
import { button, element, find, secretTags } from "./dom.js";
import { bytes, moment } from "./format.js";

/**
 * @typedef {object} WaitingRequest
 * @property {string} id
 * @property {string} expires
 * @property {string} agent
 * @property {string} [subject]
 * @property {string} rule
 * @property {string} pattern
 * @property {string} host
 * @property {string[]} [actions]
 * @property {string[]} [fetch_urls]
 * @property {string} method
 * @property {string} url
 * @property {string[]} secrets
 * @property {string[]} headers
 * @property {string[]} trailers
 * @property {string} body
 * @property {number} body_bytes
 * @property {string | null} note
 */

const PASS = "15m";
const UNLISTED = "ask-unlisted";
const SETTLE_MS = 700;
const WAITING_MAX = "128";

const list = find("approvals", HTMLElement);
/** @type {Map<string, HTMLElement>} */
const cards = new Map();
let settling = 0;

/** When cards have moved, a click that was meant for one must not land on another. */
function holdButtons() {
  const disable = (/** @type {boolean} */ disabled) =>
    list.querySelectorAll("button").forEach((each) => (each.disabled = disabled));
  disable(true);
  clearTimeout(settling);
  settling = setTimeout(() => disable(false), SETTLE_MS);
}

/**
 * @param {WaitingRequest} request
 * @param {HTMLElement} problem
 */
function actions({ id, rule, host }, problem) {
  const answer = (/** @type {string} */ verb, /** @type {object=} */ body) => () => {
    holdButtons();
    post(`approvals/${id}/${verb}`, body).then(
      () => remove(id),
      (error) => {
        problem.textContent = describe(error);
        problem.hidden = false;
      },
    );
  };
  const pass = button(`Allow for ${PASS}`, "pass", answer("allow", { for: PASS }));
  const reach = rule === UNLISTED ? `go to ${host}` : `past this rule to ${host}`;
  pass.title = `Also lets this agent's other requests ${reach}`;
  return element(
    "div",
    "actions",
    button("Deny", "deny", answer("deny")),
    pass,
    button("Allow once", "allow", answer("allow")),
  );
}

/** @param {WaitingRequest} request */
function card(request) {
  const { agent, secrets, body, note } = request;
  const why = request.rule === UNLISTED ? "no rule covers it" : `held by ask ${request.pattern}`;
  const problem = element("p", "problem");
  problem.hidden = true;
  const does = [...(request.actions ?? []), ...(request.fetch_urls ?? [])].join(", ");
  const summary = element(
    "div",
    "",
    does && element("p", "line mono", element("b", "", does)),
    element("p", "line mono", element("b", "", request.method), ` ${request.url}`),
    element(
      "p",
      "",
      element("b", "", agent),
      request.subject && ` (${request.subject})`,
      secrets.length > 0 && " would send ",
      ...secretTags(secrets),
      element("span", "dim", ` · ${why} · times out at ${moment(request.expires)}`),
    ),
  );
  const fields = [...request.headers, ...request.trailers];
  const size = body ? ` · body of ${bytes(request.body_bytes)}` : "";
  return element(
    "article",
    "panel approval",
    element("header", "", summary, actions(request, problem)),
    problem,
    note && element("p", "note", note),
    body && element("pre", "body", body),
    element(
      "details",
      "",
      element("summary", "", `Headers (${fields.length})${size}`),
      element("pre", "", fields.join("\n")),
    ),
  );
}

/**
 * Blank lines could push what matters out of sight, and some systems draw no scroll bar.
 * @param {HTMLElement} made
 */
function warnOfHiddenText(made) {
  const body = made.querySelector(".body");
  if (body && body.scrollHeight > body.clientHeight) {
    body.after(element("p", "note", "The body goes on: scroll it to see all that you approve."));
  }
}

function showCount() {
  find("waiting", HTMLElement).hidden = !cards.size;
  find("waiting-count", HTMLElement).textContent = String(cards.size);
  document.title = cards.size ? `(${cards.size}) coatcheck` : "coatcheck";
}

/** @param {string} id */
function remove(id) {
  cards.get(id)?.remove();
  cards.delete(id);
  holdButtons();
  showCount();
}

/** @param {string} id */
async function add(id) {
  try {
    const made = card(await ask(`approvals/${id}`));
    cards.set(id, made);
    list.append(made);
    showCount();
    warnOfHiddenText(made);
    if (cards.size === 1) holdButtons();
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404)) throw error; // It no longer waits.
  }
}

export async function refreshApprovals() {
  /** @type {{id: string}[]} */
  const waiting = await askList("approvals", { limit: WAITING_MAX });
  const ids = new Set(waiting.map(({ id }) => id));
  for (const id of cards.keys()) if (!ids.has(id)) remove(id);
  for (const id of ids) if (!cards.has(id)) await add(id);
}

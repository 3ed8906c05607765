/** The requests that wait for a person. */

import { ask, askList, change, describe, isRefusal } from "./api.js";
import { button, element, fillParts, find, secretTags, setActive, setText } from "./dom.js";
import { bytes, count, zoned } from "./format.js";
import { grantsPoller } from "./grants.js";
import { Poller } from "./poll.js";
import { session } from "./session.js";
import { link } from "./view.js";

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

/**
 * @typedef {object} Card
 * @property {WaitingRequest} request
 * @property {HTMLElement} frame
 * @property {HTMLElement} actions
 * @property {HTMLElement} outcome
 * @property {"open" | "answering" | "failed" | "gone"} state
 * @property {number} [settling] the timer that will let its buttons work
 */

const GRANT = "15m";
const UNLISTED = "ask-unlisted";
const SETTLE_MS = 700;
const WAITING_MAX = "128";
const SHORT_BODY = { characters: 4000, lines: 40 };

const list = find("approvals", HTMLElement);
const receipt = find("receipt", HTMLElement);
/** @type {Map<string, Card>} */
const cards = new Map();
/** @type {Set<string>} A listing that was already on its way may still have these. */
const answered = new Set();

export function waitingCount() {
  return [...cards.values()].filter(({ state }) => state !== "gone").length;
}

/**
 * When a card has come or moved, a click that was meant for something else must not land on it.
 * @param {Card} card
 */
function hold(card) {
  const show = (/** @type {boolean} */ isActive) => {
    for (const each of card.actions.children) setActive(each, isActive);
  };
  show(false);
  clearTimeout(card.settling);
  card.settling = setTimeout(() => show(card.state !== "answering"), SETTLE_MS);
}

function holdButtons() {
  cards.forEach(hold);
}

function showCount() {
  find("waiting", HTMLElement).hidden = !cards.size;
  setText(find("waiting-count", HTMLElement), String(waitingCount()));
}

/**
 * @param {Card} card
 * @param {string} what became of it, if that is worth saying
 */
function remove({ request, frame }, what) {
  const hadFocus = frame.contains(document.activeElement);
  if (what || hadFocus) {
    const record = link({ record: request.id }, `${request.method} ${request.url}`);
    fillParts(receipt, element("p", "", `${what || "No longer waiting"}: `, record));
  }
  // The focus does not go to the next card, where a second Enter would decide on it.
  if (hadFocus) receipt.focus({ preventScroll: true });
  frame.remove();
  cards.delete(request.id);
  holdButtons();
  showCount();
}

/**
 * A card whose answer failed stays until it is dismissed, or its going would look like success.
 * @param {Card} card
 */
function retire(card) {
  if (card.state === "open") remove(card, "");
  if (card.state !== "failed") return;
  card.state = "gone";
  const record = link({ record: card.request.id }, "Its record");
  card.outcome.append(
    element("p", "note", "It no longer waits. ", record, " says what became of it."),
  );
  fillParts(
    card.actions,
    button("Dismiss", "", () => remove(card, "")),
  );
  holdButtons();
  showCount();
}

/**
 * @param {Card} card
 * @param {string} label of the button
 * @param {"allow" | "deny"} verb
 * @param {object} [body]
 */
async function answer(card, label, verb, body) {
  card.state = "answering";
  fillParts(card.outcome, element("p", "dim", "Sending your answer…"));
  holdButtons();
  try {
    await change("POST", `approvals/${card.request.id}/${verb}`, body);
    answered.add(card.request.id);
    remove(card, verb === "deny" ? "Denied" : "Allowed");
    if (body) grantsPoller.restart();
  } catch (error) {
    card.state = "failed";
    fillParts(
      card.outcome,
      element("p", "problem", `"${label}" was not confirmed. ${describe(error)}`),
    );
    holdButtons();
  }
}

/**
 * Nothing is in a box that scrolls, where blank lines could push what matters out of sight.
 * @param {string} body
 */
function bodyParts(body) {
  const start = body.slice(0, SHORT_BODY.characters).split("\n", SHORT_BODY.lines).join("\n");
  const text = element("pre", "body", start);
  if (start === body) return [text];
  const all = `Show the other ${count(body.length - start.length)} characters`;
  const more = button(all, "more", () => {
    const isWhole = more.getAttribute("aria-expanded") !== "true";
    more.setAttribute("aria-expanded", String(isWhole));
    setText(more, isWhole ? "Show only the start" : all);
    setText(text, isWhole ? body : start);
    holdButtons();
  });
  more.setAttribute("aria-expanded", "false");
  return [text, element("p", "note", "The body is long. Read all that you approve. ", more)];
}

/** @param {WaitingRequest} request */
function summary(request) {
  const { agent, secrets } = request;
  const why = request.rule === UNLISTED ? "no rule covers it" : `held by ask ${request.pattern}`;
  const does = [...(request.actions ?? []), ...(request.fetch_urls ?? [])].join(", ");
  return element(
    "div",
    "",
    does && element("p", "line mono", element("b", "", does)),
    element("p", "line mono", element("b", "", request.method), ` ${request.url}`),
    element(
      "p",
      "",
      link({ page: "agent", agent }, agent),
      request.subject && ` (${request.subject})`,
      secrets.length > 0 && " would send ",
      ...secretTags(secrets),
      element("span", "dim", ` · ${why} · times out at ${zoned(request.expires)}`),
    ),
  );
}

/** @param {WaitingRequest} request */
function add(request) {
  const { agent, body, note, host } = request;
  const fields = [...request.headers, ...request.trailers];
  const size = body ? ` · body of ${bytes(request.body_bytes)}` : "";
  const reach = request.rule === UNLISTED ? `go to ${host}` : `past this rule to ${host}`;
  const actions = element("div", "actions");
  const outcome = element("div", "outcome");
  outcome.setAttribute("role", "alert");
  const frame = element(
    "article",
    "panel approval",
    summary(request),
    note && element("p", "note", note),
    ...(body ? bodyParts(body) : []),
    element(
      "details",
      "",
      element("summary", "", `Headers (${fields.length})${size}`),
      element("pre", "", fields.join("\n")),
    ),
    element(
      "div",
      "decide for-approvers",
      element("p", "dim", `Allowing for ${GRANT} also lets other requests of ${agent} ${reach}.`),
      actions,
    ),
    outcome,
  );
  /** @type {Card} */
  const card = { request, frame, actions, outcome, state: "open" };
  /** @type {[string, string, "allow" | "deny", object?][]} */
  const choices = [
    ["Deny", "deny", "deny"],
    [`Allow for ${GRANT}`, "grant", "allow", { for: GRANT }],
    ["Allow once", "allow", "allow"],
  ];
  for (const [label, classes, verb, terms] of choices) {
    actions.append(button(label, classes, () => answer(card, label, verb, terms)));
  }
  cards.set(request.id, card);
  list.append(frame);
  showCount();
  hold(card); // Those above it have not moved.
}

/** @param {AbortSignal} signal */
async function readApprovals(signal) {
  /** @type {{id: string}[]} */
  const waiting = await askList("approvals", { limit: WAITING_MAX }, signal);
  const ids = new Set(waiting.map(({ id }) => id));
  for (const [id, card] of cards) if (!ids.has(id)) retire(card);
  for (const id of ids) {
    if (cards.has(id) || answered.has(id)) continue;
    await ask(`approvals/${id}`, {}, signal).then(add, (error) => {
      if (!isRefusal(error, 404)) throw error; // It no longer waits.
    });
  }
}

// On a phone the bar above grows when it has more to say.
new ResizeObserver(holdButtons).observe(find("bar", HTMLElement));

export const approvalsPoller = new Poller({
  subject: () => session.isSignedIn,
  read: readApprovals,
  restMs: 1000,
  isQuick: true,
  runsHidden: true,
});

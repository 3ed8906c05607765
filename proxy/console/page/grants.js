/** The timed approvals that are in force. */

import { ask, change, describe } from "./api.js";
import { button, element, fill, fillParts, find, setText } from "./dom.js";
import { zoned } from "./format.js";
import { Poller } from "./poll.js";
import { session } from "./session.js";
import { link } from "./view.js";

/**
 * @typedef {{
 *   id: string, agent: string, rule: string, pattern: string, host: string, decided_by: string,
 *   expires: string,
 * }} Grant
 */

const receipt = find("receipt", HTMLElement);

/** @param {Grant} grant */
async function revoke({ id, agent, host }) {
  const what = `The approval of ${agent} for ${host}`;
  fillParts(receipt, element("p", "dim", `${what} is being revoked…`));
  // The list may go, and with it the button.
  receipt.focus({ preventScroll: true });
  try {
    await change("DELETE", `approvals/grants/${id}`);
    fillParts(receipt, element("p", "", `${what} is revoked.`));
  } catch (error) {
    fillParts(
      receipt,
      element("p", "problem", `${what} may not have been revoked. ${describe(error)}`),
    );
  }
  grantsPoller.restart();
}

/** @param {Grant} grant */
function row(grant) {
  const { agent, rule, pattern, host, decided_by, expires } = grant;
  const past = rule === "ask-unlisted" ? "" : ` past ask ${pattern}`;
  return element(
    "li",
    "",
    element(
      "p",
      "",
      link({ page: "agent", agent }, agent),
      " may go to ",
      element("span", "mono", host),
      past,
      element("span", "dim", ` · given by ${decided_by} · until ${zoned(expires)}`),
    ),
    button("Revoke", "deny for-approvers", () => revoke(grant)),
  );
}

/** @param {AbortSignal} signal */
async function readGrants(signal) {
  /** @type {{items: Grant[], next: string | null}} */
  const { items, next } = await ask("approvals/grants", { limit: "1000" }, signal);
  fill(
    find("grant-list", HTMLElement),
    items.map((grant) => [grant.id, row(grant)]),
  );
  setText(find("grants-note", HTMLElement), next ? `the first ${items.length}` : "");
  find("grants", HTMLElement).hidden = !items.length;
}

export const grantsPoller = new Poller({
  subject: () => session.isSignedIn,
  read: readGrants,
  restMs: 2000,
  isQuick: true,
});

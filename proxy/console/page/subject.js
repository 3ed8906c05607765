/** The head of the page of one agent or run, and the button that pauses the agent. */

import { ask, askList, change, describe, isRefusal, now, Refusal } from "./api.js";
import { element, facts, fillParts, find, onPress, secretTags, setActive, setText } from "./dom.js";
import { count, findId, zoned } from "./format.js";
import { noteRunEnd } from "./period.js";
import { Poller } from "./poll.js";
import { session } from "./session.js";
import { agentPage, link, onView, subjectTitle, view } from "./view.js";

/**
 * @typedef {import("./entry.js").Entry} Entry
 * @typedef {[string, import("./dom.js").Child][]} Facts
 * @typedef {{
 *   name: string, status: string, paused: boolean, secrets: string[], rate: string | null,
 *   tokens: string | null, tokens_spent: number | null, expires: string | null,
 *   issued_by: string | null, subject: string | null,
 * }} Agent
 */

const toggle = find("pause-agent", HTMLElement);
const outcome = find("pause-outcome", HTMLElement);

/** @type {Agent | undefined} */
let agent;

/** The other parts wait to learn where a run ends, or they would read all of the log since. */
export function isPeriodKnown() {
  return (
    session.isSignedIn && (!view().run || subjectPoller.freshMs > 0 || subjectPoller.isRejected)
  );
}

/**
 * @param {string | undefined} name
 * @param {AbortSignal} signal
 * @returns {Promise<Agent | undefined>}
 */
async function findAgent(name, signal) {
  if (!name || !/^\w[\w.-]*$/.test(name)) return undefined;
  return ask(`agents/${name}`, {}, signal).catch((error) => {
    if (!isRefusal(error, 404)) throw error;
  });
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<[start: Entry, end?: Entry]>}
 */
async function findRun(signal) {
  const run = findId(view().run ?? "");
  /** @type {Entry | undefined} */
  const start = run && (await ask(`log/${run}`, {}, signal));
  if (!run || start?.kind !== "run") throw new Refusal(404, "there is no run with this id");
  // Of a run's records, only its start and its end have an actor.
  const wanted = { run, since: start.time, actor: start.actor ?? "", first: "2" };
  /** @type {Entry[]} */
  const own = await askList("log", wanted, signal);
  const end = own.find(({ action }) => action === "end");
  if (end) noteRunEnd(run, Date.parse(end.time));
  return [start, end];
}

/**
 * @param {Entry} start
 * @param {Entry} [end]
 * @returns {Facts}
 */
function runFacts({ command, folder, actor, time, agent: name }, end) {
  const ending = end && `${zoned(end.time)}, with status ${end.exit_status ?? "unknown"}`;
  return [
    ["Command", element("span", "mono", command)],
    ["Folder", folder],
    ["Started", `${zoned(time)} by ${actor}`],
    ["Ended", ending ?? "No end is recorded"],
    ["Agent", name && link(agentPage(name), name)],
  ];
}

/** @returns {Facts} */
function agentFacts() {
  if (!agent) return [["Status", "No agent has this name now"]];
  const { status, secrets, tokens, tokens_spent, expires } = agent;
  return [
    ["Status", element("span", `badge ${status === "active" ? "allowed" : "failed"}`, status)],
    ["Secrets", secrets.length > 0 && element("span", "", ...secretTags(secrets))],
    ["Rate", agent.rate],
    ["Token budget", tokens && `${count(tokens_spent ?? 0)} spent of ${tokens}`],
    ["Expires", expires && zoned(expires)],
    ["Issued by", agent.issued_by],
    ["Subject", agent.subject],
  ];
}

/** @param {AbortSignal} signal */
async function readSubject(signal) {
  const [start, end] = view().run ? await findRun(signal) : [];
  agent = end ? undefined : await findAgent(start?.agent ?? view().agent, signal);
  const shown = [...(start ? runFacts(start, end) : []), ...(end ? [] : agentFacts())];
  fillParts(find("subject-facts", HTMLElement), facts(shown));
  toggle.hidden = !agent;
  setText(toggle, `${agent?.paused ? "Resume" : "Pause"} ${agent?.name}`);
  return Boolean(end);
}

export const subjectPoller = new Poller({
  subject: () => session.isSignedIn && subjectTitle(),
  read: readSubject,
  restMs: 2000,
});

/** @param {Agent} shown */
async function togglePause({ name, paused }) {
  const verb = paused ? "resumed" : "paused";
  setActive(toggle, false);
  try {
    await change("PATCH", `agents/${name}`, { paused: !paused });
    fillParts(outcome, element("p", "good", `You ${verb} ${name} at ${zoned(now())}.`));
  } catch (error) {
    fillParts(
      outcome,
      element("p", "problem", `${name} may not have been ${verb}. ${describe(error)}`),
    );
  }
  setActive(toggle, true);
  subjectPoller.restart();
}

onPress(toggle, () => agent && subjectPoller.freshMs && togglePause(agent));

const title = find("subject-title", HTMLElement);
onView(() => {
  if (title.textContent !== subjectTitle()) fillParts(outcome);
  setText(title, subjectTitle());
});

/** A record of the log, put into words. */

import { element } from "./dom.js";
import { count, duration } from "./format.js";

/**
 * A line of `coatcheck log --json`.
 * @typedef {{
 *   kind: string, id: string, time: string, detail?: string, count?: number,
 *   action?: string, object?: string, name?: string, actor?: string,
 *   run?: string, command?: string, folder?: string, preset?: string, exit_status?: number | null,
 *   agent?: string, subject?: string, client?: string, method?: string, other_methods?: string[],
 *   scheme?: string, host?: string, port?: number, path?: string, path_truncated?: boolean,
 *   protocol?: string, verdict?: string, reason?: string, reasons?: Record<string, number>,
 *   rule?: string, decided_by?: string, status?: number, secrets?: string[], inspected?: boolean,
 *   held?: boolean, held_secrets?: string[],
 *   findings?: {kind: string, secret: string | null, where: string, encoding: string}[],
 *   bytes_up?: number | null, bytes_down?: number | null, duration_ms?: number | null,
 *   actions?: string[], actions_omitted?: number, turn_of?: string,
 *   usage?: Record<string, number> | null, estimated_tokens?: number, steps_omitted?: number,
 *   steps?: {name: string | null, arguments?: string, arguments_truncated?: boolean}[],
 *   integrity?: "signed" | "unsigned" | "unconfirmed" | "altered",
 * }} Entry
 */

const VERDICTS = ["allowed", "refused", "failed"];

/**
 * An altered record may have anything where a list belongs, and must still be shown.
 * @template Item
 * @param {Item[] | undefined} items
 */
export function listOf(items) {
  return Array.isArray(items) ? items.filter(Boolean) : [];
}

/** @param {string} host */
export function bracketed(host) {
  return String(host).includes(":") ? `[${host}]` : host;
}

/** @param {Entry} entry */
export function authority({ scheme, host, port }) {
  const isUsual = !port || port === (scheme === "http" ? 80 : 443);
  return `${bracketed(host ?? "")}${isUsual ? "" : `:${port}`}`;
}

/** @param {Entry} entry */
export function badge({ kind, verdict, reason, held, decided_by }) {
  if (verdict === "incomplete" && held && !decided_by) return element("span", "badge", "held");
  const mood = VERDICTS.find((known) => known === verdict) ?? "";
  return element("span", `badge ${mood}`, reason ?? verdict ?? kind);
}

/** @param {Entry} entry what is no request */
export function changeText({ kind, action, object, name, command, exit_status, count: lost }) {
  if (kind === "gap") return `${lost ? count(lost) : "Some"} records were lost`;
  if (kind === "run" && action === "end") return `end with status ${exit_status ?? "unknown"}`;
  return [action, object, name, command].filter(Boolean).join(" ");
}

/** @param {Entry} entry */
export function took({ duration_ms }) {
  return typeof duration_ms === "number" ? duration(duration_ms) : null;
}

/** @param {Entry} entry */
export function actionsText({ actions, actions_omitted }) {
  const more = actions_omitted ? [`and ${count(actions_omitted)} more`] : [];
  return [...listOf(actions), ...more].map((action) => oneLine(action)).join("\n");
}

/** @param {Entry} entry */
export function tokensText({ usage, estimated_tokens }) {
  const parts = Object.entries(usage ?? {})
    .filter(([, tokens]) => tokens)
    .map(([name, tokens]) => `${count(tokens)} ${name.replace("_tokens", "").replace("_", " ")}`);
  if (estimated_tokens) parts.push(`estimated at ${count(estimated_tokens)}`);
  return parts.join(", ");
}

/** @param {Entry} entry */
export function stepsText({ steps, steps_omitted }) {
  const lines = listOf(steps).map(
    (step) =>
      `> ${step.name ?? "?"} ${step.arguments ?? ""}${step.arguments_truncated ? "[...]" : ""}`,
  );
  if (steps_omitted) lines.push(`and ${count(steps_omitted)} more`);
  return lines.map(oneLine).join("\n");
}

/** @param {Entry} entry */
export function findingsText({ findings }) {
  return listOf(findings)
    .map(
      ({ kind, secret, where, encoding }) =>
        `${kind} ${secret ?? ""} in the ${where} (${encoding})`,
    )
    .join("\n");
}

/**
 * So that an agent's text cannot pass for a further line of ours.
 * @param {string} text
 */
function oneLine(text) {
  return String(text).replace(/\s+/g, " ");
}

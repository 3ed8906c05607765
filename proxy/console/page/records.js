/** The table of the newest records, and the detail of one. */

import { activeRow, element, facts, fillTable, find, openDrawer, secretTags } from "./dom.js";
import { bytes, count, duration, moment } from "./format.js";

/**
 * A line of `coatcheck log --json`.
 * @typedef {{
 *   kind: string, id: string, time: string, detail?: string, count?: number,
 *   action?: string, object?: string, name?: string, actor?: string,
 *   run?: string, command?: string, folder?: string, preset?: string, exit_status?: number | null,
 *   agent?: string, client?: string, method?: string, scheme?: string, host?: string, port?: number,
 *   path?: string, protocol?: string, verdict?: string, reason?: string, rule?: string,
 *   decided_by?: string, status?: number, secrets?: string[], inspected?: boolean,
 *   findings?: {kind: string, secret: string | null, where: string, encoding: string}[],
 *   bytes_up?: number, bytes_down?: number, duration_ms?: number | null,
 *   actions?: string[], turn_of?: string, usage?: Record<string, number> | null,
 *   estimated_tokens?: number, steps_omitted?: number,
 *   steps?: {name: string | null, arguments?: string, arguments_truncated?: boolean}[],
 * }} Entry
 */

export const RECORDS_SHOWN = 200;

/** @param {Entry} entry */
function authority({ scheme, host, port }) {
  const isUsual = !port || port === (scheme === "http" ? 80 : 443);
  return `${host?.includes(":") ? `[${host}]` : (host ?? "")}${isUsual ? "" : `:${port}`}`;
}

/** @param {Entry} entry */
function badge({ kind, verdict, reason }) {
  return element("span", `badge ${verdict ?? ""}`, reason ?? verdict ?? kind);
}

/** @param {Entry} entry */
function changeText({ action, object, name, command }) {
  return [action, object, name, command].filter(Boolean).join(" ");
}

/** @param {Entry} entry */
function took({ duration_ms }) {
  return typeof duration_ms === "number" ? duration(duration_ms) : null;
}

/** @param {Entry} entry */
function tokensText({ usage, estimated_tokens }) {
  const parts = Object.entries(usage ?? {}).map(
    ([name, tokens]) => `${count(tokens)} ${name.replace("_tokens", "").replace("_", " ")}`,
  );
  if (estimated_tokens) parts.push(`estimated at ${count(estimated_tokens)}`);
  return parts.join(", ");
}

/** @param {Entry} entry */
function stepsText({ steps, steps_omitted }) {
  const lines = (steps ?? []).map(
    (step) =>
      `> ${step.name ?? "?"} ${step.arguments ?? ""}${step.arguments_truncated ? "[...]" : ""}`,
  );
  if (steps_omitted) lines.push(`and ${count(steps_omitted)} more`);
  return lines.map((line) => line.replace(/\s+/g, " ")).join("\n");
}

/** @param {Entry} entry */
function showDetail(entry) {
  const isRequest = entry.kind === "request";
  const url = `${entry.scheme ? `${entry.scheme}://` : ""}${authority(entry)}${entry.path ?? ""}`;
  const findings = (entry.findings ?? []).map(
    ({ kind, secret, where, encoding }) => `${kind} ${secret ?? ""} in the ${where} (${encoding})`,
  );
  openDrawer(
    isRequest ? "Request" : "Record",
    element(
      "pre",
      "",
      isRequest ? `${entry.method ?? ""} ${url}` : changeText(entry) || entry.kind,
    ),
    facts([
      ["Actions", entry.actions?.join("\n")],
      ["Tokens", tokensText(entry)],
      ["Steps", stepsText(entry)],
      ["Verdict", entry.verdict && badge({ ...entry, reason: undefined })],
      ["Reason", entry.reason],
      ["Detail", entry.detail],
      ["Status", entry.status?.toString()],
      ["Rule", entry.rule],
      ["Actor", entry.actor],
      ["Decided by", entry.decided_by],
      ["Agent", entry.agent],
      ["From", entry.client],
      ["Run", entry.run && element("span", "mono", entry.run)],
      ["Turn of", entry.turn_of && element("span", "mono", entry.turn_of)],
      ["Folder", entry.folder],
      ["Preset", entry.preset],
      ["Exit status", entry.exit_status?.toString()],
      [
        "Secrets",
        Boolean(entry.secrets?.length) && element("span", "", ...secretTags(entry.secrets ?? [])),
      ],
      ["Findings", findings.join("\n")],
      ["Protocol", entry.inspected === false ? "A tunnel, not inspected" : entry.protocol],
      [
        "Bodies",
        isRequest && `${bytes(entry.bytes_up ?? 0)} up, ${bytes(entry.bytes_down ?? 0)} down`,
      ],
      ["Took", took(entry)],
      ["Stands for", entry.count ? `${count(entry.count)} records` : null],
      ["Time", entry.time],
      ["Id", element("span", "mono", entry.id)],
    ]),
  );
}

/** @param {Entry} entry */
function row(entry) {
  const subject =
    entry.kind === "request"
      ? [authority(entry), element("span", "dim", entry.path)]
      : [element("span", "dim", changeText(entry))];
  return activeRow(
    () => showDetail(entry),
    element("td", "dim", moment(entry.time)),
    element("td", "", entry.agent),
    element("td", "", badge(entry), entry.count ? ` × ${count(entry.count)}` : null),
    element("td", "mono", entry.method),
    element("td", "wide mono", ...subject),
    element("td", "", ...secretTags(entry.secrets ?? [])),
    element("td", "number", entry.status?.toString()),
    element("td", "number dim", took(entry)),
  );
}

/** @param {Entry[]} entries oldest first */
export function showRecords(entries) {
  const note = entries.length < RECORDS_SHOWN ? "newest first" : `the newest ${RECORDS_SHOWN}`;
  find("records-note", HTMLElement).textContent = note;
  fillTable(
    find("records", HTMLTableSectionElement),
    [...entries].reverse(),
    row,
    "Nothing matches in this period",
  );
}

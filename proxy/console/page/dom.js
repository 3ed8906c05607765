/** Building the page. A string only ever becomes a text node, whoever wrote it. */

/** @typedef {Node | string | null | undefined | false} Child */

const FOCUSABLE = "a, button, summary";

const INVISIBLE = /(?!\n)[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const RTL = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;
const RTL_PHRASE = new RegExp(`${RTL.source}(?: ?${RTL.source})*`, "gu");

/**
 * Spells out what is invisible, or would reorder the text around it. A left-to-right mark ends each
 * right-to-left phrase, or the numbers and punctuation after it would be shown in reverse order.
 * @param {string} text
 */
export function printable(text) {
  return text
    .replace(INVISIBLE, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`)
    .replace(RTL_PHRASE, "$&\u200e");
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {Child[]} children
 */
export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  for (const child of children) {
    if (child) made.append(child instanceof Node ? child : printable(String(child)));
  }
  return made;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`The page has no #${id}`);
  return found;
}

/**
 * Leaves the same text alone, so that it stays selected and is not read out again.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function setText(target, text) {
  const shown = printable(text);
  if (target.textContent !== shown) target.textContent = shown;
}

/**
 * Unlike `disabled`, this lets a button keep the focus.
 * @param {Element} target
 * @param {boolean} isActive
 */
export function setActive(target, isActive) {
  target.setAttribute("aria-disabled", String(!isActive));
}

/**
 * The second click of a double click changes nothing on the server: the first may have brought
 * another button under the pointer, or turned "Pause" into "Resume".
 * @param {HTMLElement} target
 * @param {() => void} act
 */
export function onPress(target, act) {
  target.addEventListener("click", ({ detail }) => {
    if (detail > 1 && target.closest(".for-approvers, .for-admins")) return;
    if (target.getAttribute("aria-disabled") !== "true") act();
  });
}

/**
 * @param {string} label
 * @param {string} classes
 * @param {() => void} act
 */
export function button(label, classes, act) {
  const made = element("button", classes, label);
  made.type = "button";
  onPress(made, act);
  return made;
}

/**
 * Makes `parent` show these, by key. What is unchanged stays, and with it any selected text. The
 * focus stays with its key, or else goes to the heading of the section.
 * @param {HTMLElement} parent
 * @param {[string, HTMLElement][]} keyed
 */
export function fill(parent, keyed) {
  const children = /** @type {HTMLElement[]} */ ([...parent.children]);
  const focused = document.activeElement;
  const holder = children.find((child) => child.contains(focused));
  const rank = [...(holder?.querySelectorAll(FOCUSABLE) ?? [])].findIndex((e) => e === focused);

  const old = new Map(children.map((child) => [child.dataset.key, child]));
  const shown = keyed.map(([key, made]) => {
    made.dataset.key = key;
    const kept = old.get(key);
    old.delete(key);
    return kept?.isEqualNode(made) ? kept : made;
  });
  const staying = new Set(shown);
  children.forEach((child) => staying.has(child) || child.remove());
  shown.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });

  if (!holder || document.activeElement === focused) return;
  const heir = shown.find((child) => child.dataset.key === holder.dataset.key);
  const target =
    heir?.querySelectorAll(FOCUSABLE)[rank] ??
    parent.closest("section, dialog")?.querySelector("h2");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * The same for the parts of one thing, which are known by their places.
 * @param {HTMLElement} parent
 * @param {(HTMLElement | false | "" | null | undefined)[]} parts
 */
export function fillParts(parent, ...parts) {
  /** @type {[string, HTMLElement][]} */
  const keyed = [];
  parts.forEach((part, at) => part && keyed.push([String(at), part]));
  fill(parent, keyed);
}

/** @param {string[]} names */
export function secretTags(names) {
  return names.map((name) => element("span", "secret", name));
}

/**
 * Those with no value are left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return element(
    "dl",
    "facts",
    ...known.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]),
  );
}

/**
 * A dialog at the side, which its button, Escape or a click beside it closes.
 * @param {string} id
 */
export function drawer(id) {
  const dialog = find(id, HTMLDialogElement);
  dialog.querySelector("button")?.addEventListener("click", () => dialog.close());
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  return dialog;
}

/** Building the page. A string only ever becomes a text node, whoever wrote it. */

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * Spells out what is invisible, or would reorder the text around it.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(
    /(?!\n)[\p{C}\p{Zl}\p{Zp}]/gu,
    (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`,
  );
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
    if (child) made.append(typeof child === "string" ? printable(child) : child);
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
 * @param {string} label
 * @param {string} classes
 * @param {() => void} act
 */
export function button(label, classes, act) {
  const made = element("button", classes, label);
  made.addEventListener("click", act);
  return made;
}

/**
 * A table's row that acts on a click, or on Enter.
 * @param {() => void} act
 * @param {HTMLElement[]} cells
 */
export function activeRow(act, ...cells) {
  const row = element("tr", "", ...cells);
  row.tabIndex = 0;
  row.addEventListener("click", act);
  row.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    act();
  });
  return row;
}

/**
 * Shows a row for each item. Rows of unchanged items stay, and with them the focus.
 * @template Item
 * @param {HTMLTableSectionElement} body
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} makeRow
 * @param {string} otherwise
 */
export function fillTable(body, items, makeRow, otherwise) {
  const old = new Map([...body.rows].map((row) => [row.dataset.item, row]));
  const rows = items.map((item) => {
    const key = JSON.stringify(item);
    const row = old.get(key) ?? makeRow(item);
    old.delete(key);
    row.dataset.item = key;
    return row;
  });
  old.forEach((row) => row.remove());
  rows.forEach((row, at) => body.rows[at] === row || body.insertBefore(row, body.rows[at] ?? null));
  if (rows.length) return;
  const cell = element("td", "empty", otherwise);
  cell.colSpan = body.closest("table")?.rows[0].cells.length ?? 1;
  body.replaceChildren(element("tr", "", cell));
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
 * @param {string} title
 * @param {Child[]} content
 */
export function openDrawer(title, ...content) {
  const drawer = find("drawer", HTMLDialogElement);
  find("drawer-title", HTMLElement).textContent = title;
  find("drawer-body", HTMLElement).replaceChildren(...element("div", "", ...content).childNodes);
  if (!drawer.open) drawer.showModal();
}

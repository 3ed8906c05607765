/** Asking the server. The token is kept for this tab, and taken out of the address bar. */

const given = new URLSearchParams(location.search).get("token");
if (given) {
  sessionStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname);
}

/** @typedef {Record<string, string>} Query */

/** The server answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text.charAt(0).toUpperCase() + text.slice(1).trim());
    this.status = status;
  }
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Refusal ? error.message : "The server does not answer";
}

/**
 * @param {string} target
 * @param {{method?: string, body?: string}} content
 * @returns {Promise<any>}
 */
async function send(target, content) {
  const response = await fetch(`v1/${target}`, {
    ...content,
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem("token")}`,
      ...(content.body ? { "Content-Type": "application/json" } : {}),
    },
    // Under the page's own policy a POST would have the origin "null".
    referrerPolicy: "same-origin",
  });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response.status === 204 ? null : response.json();
}

/**
 * @param {string} path
 * @param {Query} query
 */
export function ask(path, query = {}) {
  const pairs = Object.entries(query).map(
    ([name, value]) => `${name}=${encodeURIComponent(value)}`,
  );
  return send(`${path}?${pairs.join("&")}`, {});
}

/**
 * The first page of a list.
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<any[]>}
 */
export async function askList(path, query) {
  return (await ask(path, query)).items;
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export function post(path, body) {
  return send(path, { method: "POST", body: JSON.stringify(body) });
}

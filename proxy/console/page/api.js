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
 * @param {string} path
 * @param {Query} query
 * @param {"GET" | "POST"} method
 * @returns {Promise<any>}
 */
export async function ask(path, query = {}, method = "GET") {
  const pairs = Object.entries(query).map(
    ([name, value]) => `${name}=${encodeURIComponent(value)}`,
  );
  const response = await fetch(`api/${path}?${pairs.join("&")}`, {
    method,
    headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
    // Under the page's own policy a POST would have the origin "null".
    referrerPolicy: "same-origin",
  });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

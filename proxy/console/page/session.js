/** Who is signed in, and whether the server takes requests. */

import { ask, askHealth, describe, isRefusal, now } from "./api.js";
import { find, onPress, setText } from "./dom.js";
import { zoned } from "./format.js";
import { Poller } from "./poll.js";

export const session = {
  isSignedIn: false,
  isLocked: false,
  /** Why the server takes no requests, or "", and when the page first saw that. */
  trouble: "",
  troubleSinceMs: 0,
};

const form = find("sign-in", HTMLFormElement);

/**
 * With no role, the style sheet hides all that was shown.
 * @param {string} reason
 */
function lock(reason) {
  const since = session.isSignedIn ? `Signed out since ${zoned(now())}. ` : "";
  session.isSignedIn = false;
  session.isLocked = true;
  sessionStorage.removeItem("token");
  delete document.body.dataset.role;
  find("check", HTMLDialogElement).close();
  form.hidden = false;
  setText(find("sign-in-problem", HTMLElement), since + reason);
}

/** @param {AbortSignal} signal */
async function readSession(signal) {
  const trouble = await askHealth(signal);
  if (trouble !== session.trouble) Object.assign(session, { trouble, troubleSinceMs: Date.now() });
  try {
    const { name, role } = await ask("whoami", {}, signal);
    if (role === "issuer") return lock(`${name} is an issuer, and so may not read the log.`);
    session.isSignedIn = true;
    // The style sheet shows each role its controls. It is the server that enforces them.
    document.body.dataset.role = role;
    setText(find("operator", HTMLElement), `${name} (${role})`);
  } catch (error) {
    if (!isRefusal(error, 401)) throw error;
    lock(sessionStorage.getItem("token") ? describe(error) : "");
  }
}

export const sessionPoller = new Poller({
  subject: () => !session.isLocked,
  read: readSession,
  restMs: 1000,
  isQuick: true,
  runsHidden: true,
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = find("token", HTMLInputElement).value.trim();
  // The whole link will do as well as its token.
  sessionStorage.setItem("token", text.match(/[?&]token=([^&#]*)/)?.[1] ?? text);
  location.reload();
});

onPress(find("sign-out", HTMLElement), () => {
  sessionStorage.removeItem("token");
  location.reload();
});

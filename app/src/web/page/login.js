// The login form. It returns to the view in the URL's fragment.

import { describeError, sendRequest } from "./api.js";

/** Longer than the server holds back an attempt after wrong passwords. */
const LOGIN_TIMEOUT_MS = 15_000;

const form = document.forms[0];
const [message, button] = [form.querySelector("[role=alert]"), form.querySelector("button")];

form.onsubmit = async (submission) => {
  submission.preventDefault();
  if (!message || !button) return;
  message.textContent = "";
  button.disabled = true;
  try {
    const body = Object.fromEntries(new FormData(form));
    await sendRequest("/api/session", { method: "POST", body, timeoutMs: LOGIN_TIMEOUT_MS });
    // This page is also the body of a 401 response, at the address that was requested.
    if (location.pathname === "/login") location.replace(`/${location.hash}`);
    else location.reload();
  } catch (error) {
    message.textContent = `Cannot log in: ${describeError(error)}.`;
    button.disabled = false;
  }
};

// Shows whether alerts are armed, with a switch for the administrator.

import { sendRequest } from "./api.js";
import { createBox, createElement, setText } from "./dom.js";
import { formatShortTime } from "./format.js";
import { reportFailure } from "./messages.js";
import { refreshStatus, watchStatus } from "./status.js";

/** @param {AbortSignal} signal */
export function createArmingPanel(signal) {
  const state = createElement("span", { role: "status" });
  const toggle = createElement("button", {
    type: "button",
    name: "arming",
    role: "switch",
    ariaLabel: "Alerts",
  });
  toggle.onclick = () =>
    reportFailure("Cannot change the alerts", async () => {
      await sendRequest("/api/arming", { method: "PUT", body: { armed: toggle.ariaChecked !== "true" } });
      await refreshStatus();
    });
  watchStatus((status) => {
    toggle.hidden = status?.user !== "pisight";
    if (!status) return setText(state, "Unknown");
    const { armed, until } = status.arming;
    toggle.ariaChecked = String(armed);
    setText(state, `${armed ? "Armed" : "Disarmed"}${until ? ` until ${formatShortTime(until)}` : ""}`);
  }, signal);
  return createBox("arming panel row", createBox("grow", createElement("h3", {}, "Alerts"), state), toggle);
}

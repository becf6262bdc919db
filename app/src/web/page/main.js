// Starts the page: its header, the status polling and the router.

import { sendRequest } from "./api.js";
import { showCountsView } from "./counts_view.js";
import { setText } from "./dom.js";
import { showEventView } from "./event_view.js";
import { showEventsView } from "./events_view.js";
import { showLiveView } from "./live_view.js";
import { reportFailure } from "./messages.js";
import { showRegionsView } from "./regions_view.js";
import { parseRoute, startRouter } from "./router.js";
import { pollStatus, watchStatus } from "./status.js";
import { showTimelineView } from "./timeline_view.js";

const [root, problems, logout] = ["main", "#problems", "#logout"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);

function markCurrentTab() {
  const { view } = parseRoute();
  const hash = `#/${view === "event" ? "events" : view || "live"}`;
  for (const link of document.querySelectorAll("a")) {
    if (link.closest("nav")) link.ariaCurrent = link.hash === hash ? "page" : null;
  }
}

watchStatus((status) => {
  const offlineMessage = "Offline: pisight does not respond. Reconnecting…";
  // A lost signal is shown on the camera's video, with its cause.
  const messages = status?.problems.filter((problem) => !problem.endsWith("no signal from the source"));
  setText(problems, messages?.join("\n") ?? offlineMessage);
  if (!status) return;
  logout.hidden = !status.user;
  document.title = status.cameras.length > 1 ? "pisight" : `${status.cameras[0].name} · pisight`;
});

logout.onclick = () =>
  reportFailure("Cannot log out", async () => {
    await sendRequest("/api/session", { method: "DELETE" });
    location.assign("/login");
  });

addEventListener("hashchange", markCurrentTab);
markCurrentTab();
pollStatus();
startRouter(root, {
  live: showLiveView,
  events: showEventsView,
  event: showEventView,
  timeline: showTimelineView,
  counts: showCountsView,
  regions: showRegionsView,
});

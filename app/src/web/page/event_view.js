// One group of events: its clip, its downloads and its neighbors.

import { ApiError, buildUrl, sendRequest, sleep } from "./api.js";
import { ClipPlayer } from "./clip_player.js";
import { createBox, createButton, createElement, createLink, setText } from "./dom.js";
import { deleteGroups } from "./event_actions.js";
import { buildFilterQuery, selectFilters } from "./event_filters.js";
import { formatDetails, formatDuration, formatFileName, formatTitle, listLabels } from "./format.js";
import { reportFailure } from "./messages.js";
import { buildRoute } from "./router.js";

const REFRESH_INTERVAL_MS = 2000;
/** A clip that is shorter than its group by more than this is reported as incomplete. */
const MAX_MISSING_MS = 1000;

/** @typedef {{ group: EventGroup, older_id: number | null, newer_id: number | null }} GroupReply */

/** @param {ViewContext} context */
export async function showEventView({ root, parameters, signal, status }) {
  const [id, filters] = [Number(parameters.id), selectFilters(parameters)];
  const url = buildUrl(`/api/groups/${id}`, buildFilterQuery(parameters));
  /** @type {GroupReply} */
  let reply = await sendRequest(url).catch((error) => {
    throw error.status === 404
      ? new ApiError(404, "the event was deleted, or retention has removed it")
      : error;
  });
  if (signal.aborted) return;

  const player = new ClipPlayer(signal);
  const [title, details] = [createElement("h2"), createElement("p", { id: "details" })];
  const warning = createElement("p", { className: "warning" });
  const [videoLink, snapshotLink] = [
    createLink("download", "↓ Video"),
    createLink("download-snapshot", "↓ Snapshot"),
  ];
  const [olderLink, newerLink] = [createLink("older", "‹ Older"), createLink("newer", "Newer ›")];
  const keepButton = createButton("keep", "Keep", () =>
    reportFailure("Cannot change the keep mark", async () => {
      const { event_ids, keep } = reply.group;
      await sendRequest(`/api/events/${event_ids}/keep`, { method: keep ? "DELETE" : "PUT" });
      await refresh();
    }),
  );
  const deleteButton = createButton("delete", "Delete", async () => {
    if (!(await deleteGroups([reply.group])).length) return;
    location.replace(olderLink.href || newerLink.href || buildRoute("events", filters));
  });

  function render() {
    const { group, older_id, newer_id } = reply;
    const names = [group.camera, listLabels(group).slice(0, 3).join("-")];
    setText(title, formatTitle(group));
    setText(details, `${new Date(group.start).toLocaleString()} · ${formatDetails(group, true)}`);
    keepButton.ariaPressed = String(group.keep);
    videoLink.download = formatFileName(names, group.start, "mp4");
    snapshotLink.download = formatFileName(names, group.start, "jpg");
    if (group.cover_id !== null) {
      snapshotLink.href = `/api/events/${group.cover_id}/snapshot.jpg`;
      player.video.poster = snapshotLink.href;
    }
    if (older_id !== null) olderLink.href = buildRoute("event", { id: older_id, ...filters });
    if (newer_id !== null) newerLink.href = buildRoute("event", { id: newer_id, ...filters });
  }

  async function refresh() {
    reply = await sendRequest(url);
    render();
  }

  // These replace the history entry, so that Back returns to the list.
  for (const link of [olderLink, newerLink]) {
    link.onclick = (click) => {
      if (!link.href || click.ctrlKey || click.metaKey) return;
      click.preventDefault();
      location.replace(link.href);
    };
  }
  player.onLoad = () => {
    videoLink.href = buildUrl("/api/clip/video.mp4", { group: id });
  };
  player.video.onloadedmetadata = () => {
    const [{ start, end }, videoMs] = [reply.group, player.video.duration * 1000];
    const isIncomplete = end && Date.parse(end) - Date.parse(start) - videoMs > MAX_MISSING_MS;
    setText(warning, isIncomplete ? `Only ${formatDuration(videoMs)} of video remains.` : "");
  };
  const timelineRoute = buildRoute("timeline", { camera: reply.group.camera, time: reply.group.start });
  const panel = createBox(
    "stack",
    createBox("panel", title, details, warning),
    createBox(
      "tools",
      olderLink,
      newerLink,
      videoLink,
      snapshotLink,
      status.user !== "viewer" && keepButton,
      status.user === "pisight" && deleteButton,
      createLink("all-events", "All events", buildRoute("events", filters)),
      createLink("in-timeline", "In the timeline", timelineRoute),
      player.boxesButton,
    ),
  );
  root.append(createBox("split", player.element, panel));
  render();
  player.isMoreExpected = () => !reply.group.end;
  player.load({ group: id });
  (async () => {
    // A failure needs no message here: the player and the header report it.
    while (!reply.group.end && !signal.aborted)
      await sleep(REFRESH_INTERVAL_MS)
        .then(refresh)
        .catch(() => {});
  })();
}

// One camera's day: a player, and sliders that scrub across its recordings.

import { buildUrl, sendRequest } from "./api.js";
import { ClipPlayer } from "./clip_player.js";
import { clamp, createBox, createButton, createElement, setText } from "./dom.js";
import { createCameraPicker, createDayPicker } from "./event_filters.js";
import { formatDay, formatUtcTime, getDayPeriod } from "./format.js";
import { reportFailure } from "./messages.js";
import { navigate, updateParameters } from "./router.js";
import { selectCamera } from "./status.js";
import { createExportForm } from "./timeline_export.js";
import { TimelineTrack } from "./timeline_track.js";

const MINUTE_MS = 60_000;
/** The period of the lower slider. */
const DETAIL_MS = 20 * MINUTE_MS;
/** The video is loaded in clips of this length, which start at its multiples. */
const CLIP_MS = 5 * MINUTE_MS;
/** While the user scrubs, another clip is loaded only after a pause of this length. */
const LOAD_DELAY_MS = 150;
const REFRESH_INTERVAL_MS = 10_000;

/** @param {ViewContext} context */
export async function showTimelineView({ root, parameters, signal, status }) {
  const camera = parameters.camera ?? selectCamera(status).name;
  const requestedTime = Date.parse(parameters.time);
  const day = parameters.day ?? formatDay(requestedTime || Date.now());
  const [dayStart, dayEnd] = getDayPeriod(day);
  /** @type {() => Promise<Timeline>} */
  const fetchTimeline = () =>
    sendRequest(
      buildUrl("/api/timeline", { camera, since: formatUtcTime(dayStart), until: formatUtcTime(dayEnd) }),
    );
  let [timeline, names] = await Promise.all([
    fetchTimeline(),
    /** @type {Promise<StoredNames>} */ (sendRequest("/api/names")),
  ]);
  if (signal.aborted) return;

  let [time, loadTimer, saveTime, clipEnd] = [dayStart, 0, 0, 0];
  const player = new ClipPlayer(signal);
  const clock = createElement("h2", { id: "clock" });
  const dayTrack = new TimelineTrack({
    id: "day-track",
    label: "Time of the day",
    stepMs: 5 * MINUTE_MS,
    onSeek: seek,
  });
  const detailTrack = new TimelineTrack({
    id: "detail-track",
    label: "Time, in detail",
    stepMs: 5000,
    onSeek: seek,
  });
  const exportForm = createExportForm({ camera, parameters, getTime: () => time, onChange: renderTracks });

  function renderTracks() {
    const detailStart = detailTrack.isDragging
      ? detailTrack.period[0]
      : time - ((time - dayStart) % DETAIL_MS);
    dayTrack.render([dayStart, dayEnd], timeline, exportForm.getSelection());
    detailTrack.render([detailStart, detailStart + DETAIL_MS], timeline, exportForm.getSelection());
  }

  /** @param {number} newTime */
  function showTime(newTime) {
    time = clamp(newTime, dayStart, dayEnd - 1);
    if (time < detailTrack.period[0] || time >= detailTrack.period[1]) renderTracks();
    dayTrack.setTime(time);
    detailTrack.setTime(time);
    setText(clock, new Date(time).toLocaleTimeString());
  }

  function saveTimeInUrl() {
    saveTime = performance.now();
    if (!signal.aborted) updateParameters({ time: formatUtcTime(time), day: null });
  }

  /** @param {number} newTime */
  function seek(newTime) {
    showTime(newTime);
    const isLoaded = player.seek(time);
    clearTimeout(loadTimer);
    loadTimer = setTimeout(() => {
      loadTimer = 0;
      if (!isLoaded) playFrom(time);
      saveTimeInUrl();
    }, LOAD_DELAY_MS);
  }

  /** Skips to the next video if there is none at `start`. @param {number} start */
  function playFrom(start) {
    if (signal.aborted) return;
    const period = timeline.video.find(([, last]) => last > start);
    if (!period || start >= dayEnd) {
      return player.unload(timeline.video.length ? "No video after this time." : "No video on this day.");
    }
    showTime(Math.max(start, period[0]));
    const clipStart = time - (time % CLIP_MS);
    clipEnd = clipStart + CLIP_MS;
    player.unload("");
    player.load({ camera, since: formatUtcTime(clipStart), until: formatUtcTime(clipEnd) }, time);
  }

  /** @param {boolean} isForward */
  function seekToEvent(isForward) {
    const starts = timeline.groups.map(([start]) => start);
    // The margin lets a second click pass the event that has just begun to play.
    const start = isForward
      ? starts.find((start) => start > time + 1000)
      : starts.findLast((start) => start < time - 3000);
    if (start) seek(start);
  }

  const refresh = () =>
    reportFailure("Cannot update the timeline", async () => {
      timeline = await fetchTimeline();
      renderTracks();
    });
  player.video.ontimeupdate = () => {
    const playerTime = player.getTime();
    if (playerTime === null || loadTimer || dayTrack.isDragging || detailTrack.isDragging) return;
    showTime(playerTime);
    if (performance.now() - saveTime > 1000) saveTimeInUrl();
  };
  player.onEnded = async () => {
    // The video after this clip may have been recorded since the last refresh.
    await refresh();
    if (player.video.ended && timeline.video.some(([, last]) => last > clipEnd)) playFrom(clipEnd);
  };
  const timer = setInterval(() => Date.now() < dayEnd && !document.hidden && refresh(), REFRESH_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));

  const showDay = (/** @type {string} */ day) => navigate({ day, time: null, from: null, to: null });
  const legend = createBox(
    "legend",
    ...["Event", "Motion", "Video"].map((name) =>
      createElement("span", { className: name.toLowerCase() }, name),
    ),
  );
  const panel = createBox(
    "stack",
    createBox(
      "row",
      createButton("previous-event", "‹ Event", () => seekToEvent(false)),
      clock,
      createButton("next-event", "Event ›", () => seekToEvent(true)),
    ),
    createDayPicker(day, 1, showDay),
    createCameraPicker([...new Set([...status.cameras.map(({ name }) => name), ...names.cameras])], camera),
    player.boxesButton,
    exportForm.element,
  );
  root.append(
    createBox(
      "split timeline",
      createBox("stack", player.element, dayTrack.element, detailTrack.element, legend),
      panel,
    ),
  );

  // By default the last minute of today, or the first video of another day.
  const [lastStart, lastEnd] = timeline.video.at(-1) ?? [dayStart, dayStart];
  showTime(requestedTime || (Date.now() < dayEnd ? Math.max(lastStart, lastEnd - MINUTE_MS) : dayStart));
  playFrom(time);
}

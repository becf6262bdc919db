// One camera's live video. It reconnects by itself, and says "Live" only while frames are shown.

import { sleep } from "./api.js";
import { createBox, createElement, setText } from "./dom.js";
import { playMjpeg, playMp4, pollSnapshots, UnsupportedVideoError } from "./live_transports.js";
import { watchStatus } from "./status.js";

const CHECK_INTERVAL_MS = 250;
const RETRY_DELAY_MS = 1000;
/** A frame that is older than this is not live. */
const MAX_FRAME_AGE_MS = 2500;
/** A connection is replaced after this long without a frame. */
const STALL_TIMEOUT_MS = 5000;
/** Longer, since a network camera's stream begins only at its next keyframe. */
const FIRST_FRAME_TIMEOUT_MS = 16_000;

/**
 * Returns the player's element. With `usesSnapshots` it shows a frame each second.
 * @type {(camera: string, signal: AbortSignal, usesSnapshots?: boolean) => HTMLElement}
 */
export function createLivePlayer(camera, signal, usesSnapshots = false) {
  const video = createElement("video", {
    muted: true,
    playsInline: true,
    ariaLabel: `Live video of ${camera}`,
  });
  const canvas = createElement("canvas", { role: "img", ariaLabel: `Live video of ${camera}` });
  const state = createElement("span", { className: "state", role: "status" });
  const cause = createElement("p", { className: "cause" });
  const element = createBox(
    "screen",
    video,
    canvas,
    createBox("badge", createElement("b", {}, camera), state),
    cause,
  );

  let transport = usesSnapshots ? pollSnapshots : playMp4;
  let connection = new AbortController();
  let [frameTime, deadline] = [-Infinity, Infinity];
  /** @type {CameraStatus | undefined} */
  let status;

  function showState() {
    const isPlaying = performance.now() - frameTime < MAX_FRAME_AGE_MS;
    const liveText = usesSnapshots ? "Live, 1 fps" : "Live";
    const text = describeFault(status) ?? (isPlaying ? liveText : "Connecting");
    setText(state, text);
    setText(cause, text === "No signal" ? (status?.signal_error ?? "The source is starting.") : "");
    element.classList.toggle("live", text === liveText);
  }

  function onFrame() {
    frameTime = performance.now();
    deadline = frameTime + STALL_TIMEOUT_MS;
  }

  async function keepConnected() {
    while (!signal.aborted) {
      let delayMs = RETRY_DELAY_MS;
      // A hidden page disconnects, so that an idle encoder can stop.
      if (!document.hidden) {
        connection = new AbortController();
        deadline = performance.now() + FIRST_FRAME_TIMEOUT_MS;
        [video.hidden, canvas.hidden] = [transport !== playMp4, transport === playMp4];
        // Other errors need no message: the state shows them.
        await transport({ camera, video, canvas, signal: connection.signal, onFrame }).catch((error) => {
          if (error instanceof UnsupportedVideoError) [transport, delayMs] = [playMjpeg, 0];
        });
        connection.abort();
        [video.ontimeupdate, frameTime] = [null, -Infinity];
        showState();
      }
      await sleep(delayMs);
    }
    video.removeAttribute("src");
    video.load();
  }

  const timer = setInterval(() => {
    if (document.hidden || performance.now() > deadline) connection.abort();
    showState();
  }, CHECK_INTERVAL_MS);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    connection.abort();
  });
  watchStatus((newStatus) => {
    status = newStatus?.cameras.find(({ name }) => name === camera);
    if (status?.width) element.style.setProperty("--aspect-ratio", String(status.width / status.height));
    showState();
  }, signal);
  keepConnected();
  return element;
}

/** Returns null if the camera delivers a usable image. @param {CameraStatus} [status] */
function describeFault(status) {
  if (!status) return "Offline";
  if (!status.signal) return "No signal";
  return status.image_fault && { covered: "Covered", frozen: "Frozen" }[status.image_fault];
}

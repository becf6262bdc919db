// Draws the recorded detections over a clip that has no boxes of its own.

import { buildUrl, sendRequest } from "./api.js";
import { createSvgElement, setChildren } from "./dom.js";
import { reportFailure } from "./messages.js";

/** The length of the part of a clip that one request covers. */
const WINDOW_SECONDS = 60;
/** The detector skips frames, and its boxes remain valid for this long. */
const MAX_AGE_SECONDS = 1.5;

/** Adds the overlay to `screen`. @param {HTMLElement} screen @param {HTMLVideoElement} video @param {AbortSignal} signal */
export function createBoxOverlay(screen, video, signal) {
  const svg = createSvgElement("svg", { class: "boxes", "aria-hidden": "true" });
  /** @type {Query | null} */
  let query = null;
  /** By their first second. @type {Map<number, FrameDetections[]>} */
  let windows = new Map();
  /** @type {FrameDetections | undefined} */
  let shownFrame;

  /** Returns no frames until they are loaded. @param {number} offset */
  function getWindow(offset) {
    const cache = windows;
    if (query && !cache.has(offset)) {
      const url = buildUrl("/api/clip/detections", { ...query, offset });
      cache.set(offset, []);
      reportFailure("Cannot show the boxes", async () => cache.set(offset, await sendRequest(url)));
    }
    return cache.get(offset) ?? [];
  }

  function render() {
    if (signal.aborted) return;
    requestAnimationFrame(render);
    const now = video.currentTime;
    const frames = video.readyState ? getWindow(now - (now % WINDOW_SECONDS)) : [];
    const frame = frames.findLast(({ time }) => time <= now && now - time < MAX_AGE_SECONDS);
    if (frame !== shownFrame) setChildren(svg, ...(frame ? drawBoxes(frame) : []));
    shownFrame = frame;
  }

  screen.append(svg);
  render();
  return {
    /** @param {Query | null} clipQuery */
    setClip(clipQuery) {
      [query, windows] = [clipQuery, new Map()];
    },
  };
}

/** Each box has a dot at the point that counts for zones and lines. @param {FrameDetections} frame */
function drawBoxes({ width, height, detections }) {
  const toX = (/** @type {number} */ pixels) => `${(100 * pixels) / width}%`;
  const toY = (/** @type {number} */ pixels) => `${(100 * pixels) / height}%`;
  return detections.flatMap(({ label, score, box: [left, top, right, bottom] }) => [
    createSvgElement("rect", {
      x: toX(left),
      y: toY(top),
      width: toX(right - left),
      height: toY(bottom - top),
    }),
    createSvgElement("circle", { cx: toX((left + right) / 2), cy: toY(bottom), r: 4 }),
    createSvgElement(
      "text",
      { x: toX(left), y: toY(top), dx: 4, dy: 15 },
      `${label} ${Math.round(score * 100)}%`,
    ),
  ]);
}

// Plays a clip, and continues it for as long as it grows.

import { ApiError, buildUrl, describeError, sendRequest, sleep } from "./api.js";
import { createBoxOverlay } from "./box_overlay.js";
import { createBox, createElement, createToggle, setText } from "./dom.js";

const POLL_INTERVAL_MS = 1000;
/** A growing clip is reloaded once it has this many more fragments, each about a second long. */
const MIN_NEW_FRAGMENT_COUNT = 3;

export class ClipPlayer {
  video = createElement("video", { muted: true, playsInline: true, ariaLabel: "Recorded video" });
  #message = createElement("p", { className: "cause", role: "alert" });
  #screen = createBox("screen", this.video, this.#message);
  element = createBox("stage", this.#screen);
  /** Shown if the video has no boxes of its own. */
  boxesButton = createToggle("boxes", "Boxes", true, (isShown) =>
    this.#screen.classList.toggle("no-boxes", !isShown),
  );
  /** @type {ClipDescription | null} */
  #clip = null;
  /** Replaced by each load, so that an earlier one can tell that it is obsolete. @type {Query} */
  #query = {};
  #boxes;
  onLoad = () => {};
  /** Called at the end of a complete clip. */
  onEnded = () => {};
  /** Whether to wait for more video even if no recording is open. */
  isMoreExpected = () => false;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const { video } = this;
    this.#boxes = createBoxOverlay(this.#screen, video, signal);
    this.boxesButton.hidden = true;
    video.onended = () => this.#continueClip();
    video.onresize = () =>
      video.videoWidth &&
      this.#screen.style.setProperty("--aspect-ratio", String(video.videoWidth / video.videoHeight));
    video.onerror = async () => {
      const query = this.#query;
      const cause = await this.#fetchClip(query).then((clip) => describeFailure(clip, video), describeError);
      if (query === this.#query) this.unload(`Cannot play the video: ${cause}.`);
    };
    signal.addEventListener("abort", () => this.unload(""));
  }

  /** Plays the clip of `query` from `time`, in Unix milliseconds, or else from its start. @param {Query} query @param {number} [time] */
  async load(query, time = -Infinity) {
    this.#query = query;
    while (query === this.#query) {
      try {
        const clip = await this.#fetchClip(query);
        if (query === this.#query) this.#playClip(clip, findPosition(clip, time).offset);
        return;
      } catch (error) {
        if (query !== this.#query) return;
        const isPending = error instanceof ApiError && error.status === 404 && this.isMoreExpected();
        if (!isPending) return this.unload(`Cannot play: ${describeError(error)}.`);
        setText(this.#message, "Waiting for the recording…");
        await sleep(POLL_INTERVAL_MS);
      }
    }
  }

  /** Stops the download of the video, and shows `message` instead. @param {string} message */
  unload(message) {
    [this.#query, this.#clip, this.video.controls] = [{}, null, false];
    this.video.removeAttribute("src");
    this.video.load();
    this.#boxes.setClip(null);
    setText(this.#message, message);
  }

  /** Returns the wall-clock time of the current frame, in Unix milliseconds. */
  getTime() {
    const { currentTime, readyState } = this.video;
    const part = readyState ? this.#clip?.parts.findLast(({ offset }) => offset <= currentTime) : null;
    return part ? Date.parse(part.start) + (currentTime - part.offset) * 1000 : null;
  }

  /** Returns false if the loaded clip does not contain `time`. @param {number} time */
  seek(time) {
    const position = this.#clip && findPosition(this.#clip, time);
    if (position?.isRecorded) this.video.currentTime = position.offset;
    return Boolean(position?.isRecorded);
  }

  /** @type {(query: Query) => Promise<ClipDescription>} */
  #fetchClip(query) {
    return sendRequest(buildUrl("/api/clip", query));
  }

  /** @type {(clip: ClipDescription, offset: number) => void} */
  #playClip(clip, offset) {
    const [{ video }, query] = [this, { ...this.#query, fragments: clip.fragments }];
    const isClean = clip.parts.every((part) => !part.has_overlay);
    [this.#clip, video.controls, this.boxesButton.hidden] = [clip, true, !isClean];
    this.#boxes.setClip(isClean ? query : null);
    setText(this.#message, "");
    video.defaultPlaybackRate = video.playbackRate;
    video.src = `${buildUrl("/api/clip/video.mp4", query)}#t=${offset.toFixed(3)}`;
    // If autoplay is blocked, the controls remain.
    video.play().catch(() => {});
    this.onLoad();
  }

  async #continueClip() {
    const [query, played] = [this.#query, this.#clip];
    const isCurrent = () => query === this.#query && played === this.#clip && this.video.ended;
    try {
      while (played && isCurrent()) {
        const clip = await this.#fetchClip(query);
        if (!isCurrent()) return;
        const isGrowing = clip.growing || this.isMoreExpected();
        if (clip.fragments - played.fragments >= (isGrowing ? MIN_NEW_FRAGMENT_COUNT : 1)) {
          // The snapshot would flash while the longer clip loads.
          this.video.removeAttribute("poster");
          return this.#playClip(clip, this.video.duration);
        }
        if (!isGrowing) return this.onEnded();
        await sleep(POLL_INTERVAL_MS);
      }
    } catch (error) {
      if (isCurrent()) setText(this.#message, `Cannot continue: ${describeError(error)}.`);
    }
  }
}

/** @type {(clip: ClipDescription, video: HTMLVideoElement) => string} */
function describeFailure({ codec }, video) {
  return codec === "hvc1" && !video.canPlayType('video/mp4; codecs="hvc1.1.6.L93.B0"')
    ? "this browser cannot decode H.265. Download it, or set the camera to H.264"
    : "this browser cannot decode it, or the connection failed";
}

/** `offset` is the second of the clip that shows `time`, or else the next frame. @type {(clip: ClipDescription, time: number) => { offset: number, isRecorded: boolean }} */
function findPosition({ parts }, time) {
  const part = parts.findLast(({ start }) => Date.parse(start) <= time);
  if (!part) return { offset: 0, isRecorded: false };
  const seconds = (time - Date.parse(part.start)) / 1000;
  return { offset: part.offset + Math.min(seconds, part.duration), isRecorded: seconds < part.duration };
}

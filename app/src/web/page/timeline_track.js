// A slider over a period, which shows when there is video, motion and events.

import { clamp, createBox, createElement, createSvgElement, setChildren } from "./dom.js";

/** The width of the drawing, in its own units. */
const WIDTH = 1000;
/** So that a short period stays visible. */
const MIN_MARK_WIDTH = 3;
/** @type {Record<string, number>} */
const KEY_STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};

export class TimelineTrack {
  #svg = createSvgElement("svg", { viewBox: `0 0 ${WIDTH} 10`, preserveAspectRatio: "none" });
  #playhead = createBox("playhead");
  #slider = createElement(
    "div",
    { className: "track", role: "slider", tabIndex: 0 },
    this.#svg,
    this.#playhead,
  );
  #scale = createBox("scale");
  element = createBox("", this.#slider, this.#scale);
  /** @type {Period} */
  period = [0, 1];
  #time = 0;
  isDragging = false;

  /** `stepMs` is the step of an arrow key. @param {{ id: string, label: string, stepMs: number, onSeek: (time: number) => void }} options */
  constructor({ id, label, stepMs, onSeek }) {
    const slider = Object.assign(this.#slider, { id, ariaLabel: label });
    const seekToPointer = (/** @type {PointerEvent} */ { clientX }) => {
      const [{ left, width }, [first, last]] = [slider.getBoundingClientRect(), this.period];
      if (this.isDragging)
        onSeek(clamp(first + ((clientX - left) / width) * (last - first), first, last - 1));
    };
    slider.onpointerdown = (event) => {
      slider.setPointerCapture(event.pointerId);
      this.isDragging = true;
      seekToPointer(event);
    };
    slider.onpointermove = seekToPointer;
    slider.onlostpointercapture = () => {
      this.isDragging = false;
    };
    slider.onkeydown = (event) => {
      if (!(event.key in KEY_STEPS)) return;
      event.preventDefault();
      onSeek(this.#time + KEY_STEPS[event.key] * stepMs);
    };
  }

  /** `selection` is the period to export. @type {(period: Period, timeline: Timeline, selection: Period | null) => void} */
  render(period, { video, motion, groups }, selection) {
    const [first, last] = period;
    this.period = period;
    const toX = (/** @type {number} */ time) => (WIDTH * (clamp(time, first, last) - first)) / (last - first);
    /** @type {(name: string, periods: number[][], top: number, height: number) => SVGElement} */
    const drawLayer = (name, periods, top, height) => {
      const marks = periods
        .filter(([start, end]) => start < last && end >= first)
        .map(([start, end]) => {
          const width = Math.max(toX(end) - toX(start), MIN_MARK_WIDTH).toFixed(1);
          return `M${toX(start).toFixed(1)} ${top}h${width}v${height}h-${width}z`;
        });
      return createSvgElement("path", { class: name, d: marks.join("") });
    };
    setChildren(
      this.#svg,
      drawLayer("video", video, 0, 10),
      drawLayer("event", groups, 1, 4),
      drawLayer("motion", motion, 6, 3),
      selection && drawLayer("selected", [selection], 0, 10),
    );
    const labels = [0, 1, 2, 3, 4].map((index) =>
      new Date(first + (index * (last - first)) / 4).toLocaleTimeString([], {
        hour: "numeric",
        minute: "2-digit",
      }),
    );
    setChildren(this.#scale, ...labels.map((label) => createElement("span", {}, label)));
  }

  /** @param {number} time */
  setTime(time) {
    const percent = clamp((100 * (time - this.period[0])) / (this.period[1] - this.period[0]), 0, 100);
    this.#time = time;
    this.#playhead.style.left = `${percent}%`;
    Object.assign(this.#slider, {
      ariaValueNow: percent.toFixed(2),
      ariaValueText: new Date(time).toLocaleTimeString(),
    });
  }
}

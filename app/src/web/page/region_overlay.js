// Draws zones, lines and masks over a video, in the pixels of the screen.

import { clamp, createSvgElement, observeSize, setChildren } from "./dom.js";

const ARROW_LENGTH = 26;
/** An estimate, to keep a label inside the video. */
const CHARACTER_WIDTH = 7.5;

/** Adds the overlay to `screen`. @param {HTMLElement} screen @param {AbortSignal} signal */
export function createRegionOverlay(screen, signal) {
  const svg = createSvgElement("svg", { class: "regions" });
  /** @type {Region[]} */
  let regions = [];
  const render = () => {
    const { width, height } = svg.getBoundingClientRect();
    setChildren(svg, ...regions.map((region) => drawRegion(region, [width, height])));
  };
  screen.append(svg);
  observeSize(screen, signal, render);
  return {
    svg,
    /** @param {Region[]} newRegions */
    show(newRegions) {
      regions = newRegions;
      render();
    },
  };
}

/** `size` is that of the video. @type {(region: Region, size: Point) => SVGElement} */
export function drawRegion({ kind, name, points, options }, size) {
  const pixels = points.map(([x, y]) => /** @type {Point} */ ([x * size[0], y * size[1]]));
  const group = createSvgElement(
    "g",
    { class: kind },
    createSvgElement("polygon", { points: pixels.join(" ") }),
  );
  if (pixels.length < 2) return group;
  const center = /** @type {Point} */ (
    [0, 1].map((axis) => pixels.reduce((sum, point) => sum + point[axis], 0) / pixels.length)
  );
  if (kind !== "lines") {
    group.append(drawLabel(name, center, size));
    return group;
  }
  const [from, to] = pixels;
  const length = Math.hypot(to[0] - from[0], to[1] - from[1]) || 1;
  const along = [(to[0] - from[0]) / length, (to[1] - from[1]) / length];
  /** @type {(forward: number, right: number) => Point} */
  const offset = (forward, right) => [
    center[0] + forward * along[0] - right * along[1],
    center[1] + forward * along[1] + right * along[0],
  ];
  // A wide invisible stroke, so that a finger can hit the line.
  group.append(createSvgElement("polyline", { class: "target", points: pixels.join(" ") }));
  // The first direction is to the left, facing from the first point to the second.
  for (const [index, direction] of (options.directions ?? []).entries()) {
    const tip = index ? ARROW_LENGTH : -ARROW_LENGTH;
    const path = `M${center}L${offset(0, tip)}M${offset(-6, 0.7 * tip)}L${offset(0, tip)}L${offset(6, 0.7 * tip)}`;
    const margin = 10 + (Math.abs(along[1]) * direction.length * CHARACTER_WIDTH) / 2;
    group.append(
      createSvgElement("path", { d: path }),
      drawLabel(direction, offset(0, tip + Math.sign(tip) * margin), size),
    );
  }
  group.append(drawLabel(name, offset(-length / 2 - 12, 0), size));
  return group;
}

/** @type {(text: string, position: Point, size: Point) => SVGElement} */
function drawLabel(text, [x, y], [width, height]) {
  const margin = Math.min(4 + (text.length * CHARACTER_WIDTH) / 2, width / 2);
  return createSvgElement(
    "text",
    { x: clamp(x, margin, width - margin), y: clamp(y, 12, height - 12) },
    text,
  );
}

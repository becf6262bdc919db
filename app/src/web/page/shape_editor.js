// Edits the points of one region by touch, mouse or keyboard.
//
// A tap adds a point, and a drag moves a point or the whole shape. Dragging the middle of an edge
// inserts a point. The arrow keys move the focused point or shape, and Delete removes the point.

import { clamp, createSvgElement, observeSize, setChildren } from "./dom.js";
import { drawRegion } from "./region_overlay.js";
import { getMinPointCount } from "./regions.js";

/** A coordinate this close to an edge snaps to it, since touch input is imprecise. */
const EDGE_SNAP_DISTANCE = 0.02;
/** In pixels. A shorter movement is a tap. */
const MIN_DRAG_DISTANCE = 4;
/** @type {Record<string, Point>} */
const KEY_STEPS = { ArrowLeft: [-0.01, 0], ArrowRight: [0.01, 0], ArrowUp: [0, -0.01], ArrowDown: [0, 0.01] };

export class ShapeEditor {
  #svg = createSvgElement("svg", { class: "regions", id: "shape-editor" });
  /** @type {Point[][]} */
  #history = [];
  /** `index` is that of the dragged point, or null for the whole shape. @type {{ start: PointerEvent, points: Point[], index: number | null, isMoved: boolean } | null} */
  #drag = null;

  /**
   * Changes `region.points` in place until `signal` is aborted. Taps extend a region that `isNew`.
   * @param {{ screen: HTMLElement, region: Region, isNew: boolean, signal: AbortSignal }} options
   */
  constructor({ screen, region, isNew, signal }) {
    this.region = region;
    this.isNew = isNew;
    this.#svg.onpointerdown = (event) => this.#beginDrag(event);
    this.#svg.onpointermove = (event) => this.#continueDrag(event);
    this.#svg.onpointerup = (event) => this.#endDrag(event);
    this.#svg.onpointercancel = () => {
      this.#drag = null;
    };
    this.#svg.onkeydown = (event) => this.#handleKey(event);
    screen.append(this.#svg);
    observeSize(screen, signal, () => this.render());
    signal.addEventListener("abort", () => this.#svg.remove());
  }

  /** Adds a point near the previous one and focuses it, for use without a pointer. */
  addPoint() {
    const { length } = this.region.points;
    this.#appendPoint([0.5 + 0.2 * Math.cos(length * 1.1), 0.5 + 0.2 * Math.sin(length * 1.1)]);
    this.#focusElement(String(this.region.points.length - 1));
  }

  undo() {
    this.region.points = this.#history.pop() ?? this.region.points;
    this.render();
  }

  render() {
    const { width, height } = this.#svg.getBoundingClientRect();
    const { points, kind } = this.region;
    const focusedIndex = this.#svg.querySelector(":focus")?.getAttribute("data-index");
    /** @type {(point: Point, attributes: Record<string, string | number>) => SVGElement} */
    const drawHandle = ([x, y], attributes) =>
      createSvgElement(
        "g",
        { transform: `translate(${x * width} ${y * height})`, ...attributes },
        createSvgElement("circle", { class: "target", r: "data-edge" in attributes ? 12 : 20 }),
        createSvgElement("circle", { r: "data-edge" in attributes ? 4 : 7 }),
      );
    const hasEdgeHandles = kind !== "lines" && points.length > 2;
    const edges = hasEdgeHandles
      ? points.map((_, index) =>
          drawHandle(this.#getEdgeCenter(index), { class: "handle", "data-edge": index }),
        )
      : [];
    const handles = points.map((point, index) =>
      drawHandle(point, {
        class: "handle",
        "data-index": index,
        tabindex: 0,
        "aria-label": `Point ${index + 1}`,
      }),
    );
    const shape = createSvgElement(
      "g",
      { "data-index": "all", tabindex: 0, "aria-label": "Whole shape" },
      drawRegion(this.region, [width, height]),
    );
    setChildren(this.#svg, shape, ...edges, ...handles);
    if (focusedIndex) this.#focusElement(focusedIndex);
  }

  /** @param {PointerEvent} event */
  #beginDrag(event) {
    if (!event.isPrimary || event.button !== 0) return;
    const { index, edge } = getTargetData(event);
    this.#svg.setPointerCapture(event.pointerId);
    if (edge) {
      this.#setPoints(this.region.points.toSpliced(Number(edge) + 1, 0, this.#getEdgeCenter(Number(edge))));
    }
    const pointIndex = edge ? Number(edge) + 1 : index && index !== "all" ? Number(index) : null;
    const isOnBackground = !edge && !index;
    this.#drag = {
      start: event,
      points: isOnBackground ? [] : this.region.points,
      index: pointIndex,
      isMoved: false,
    };
  }

  /** @param {PointerEvent} event */
  #continueDrag(event) {
    const drag = this.#drag;
    if (!drag?.points.length || !event.isPrimary) return;
    const distance = Math.hypot(event.clientX - drag.start.clientX, event.clientY - drag.start.clientY);
    if (!drag.isMoved && distance < MIN_DRAG_DISTANCE) return;
    if (!drag.isMoved) this.#history.push(drag.points);
    drag.isMoved = true;
    const [from, to] = [this.#toPoint(drag.start), this.#toPoint(event)];
    this.region.points =
      drag.index === null
        ? movePoints(drag.points, [to[0] - from[0], to[1] - from[1]])
        : drag.points.with(drag.index, snapToEdges(to));
    this.render();
  }

  /** @param {PointerEvent} event */
  #endDrag(event) {
    const isTap = this.#drag && !this.#drag.isMoved && this.#drag.index === null;
    this.#drag = null;
    if (isTap && this.isNew) this.#appendPoint(snapToEdges(this.#toPoint(event)));
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    const { index } = getTargetData(event);
    const { points } = this.region;
    const step = KEY_STEPS[event.key];
    if (step && index === "all") {
      this.#setPoints(movePoints(points, step));
    } else if (step && index) {
      this.#setPoints(points.with(Number(index), movePoints([points[Number(index)]], step)[0]));
    } else if (event.key === "Delete" && index !== "all" && points.length > getMinPointCount(this.region)) {
      this.#setPoints(points.toSpliced(Number(index), 1));
    } else {
      return;
    }
    event.preventDefault();
  }

  /** A third point of a line replaces its end. @param {Point} point */
  #appendPoint(point) {
    const { kind, points } = this.region;
    this.#setPoints([...(kind === "lines" ? points.slice(0, 1) : points), point]);
  }

  /** @param {Point[]} points */
  #setPoints(points) {
    this.#history.push(this.region.points);
    this.region.points = points;
    this.render();
  }

  /** @param {number} index @returns {Point} */
  #getEdgeCenter(index) {
    const { points } = this.region;
    const [from, to] = [points[index], points[(index + 1) % points.length]];
    return [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2];
  }

  /** @param {PointerEvent} event @returns {Point} */
  #toPoint({ clientX, clientY }) {
    const { left, top, width, height } = this.#svg.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  /** @param {string} index */
  #focusElement(index) {
    /** @type {SVGElement | null} */ (this.#svg.querySelector(`[data-index="${index}"]`))?.focus();
  }
}

/** @type {(event: Event) => DOMStringMap} */
function getTargetData({ target }) {
  const element = /** @type {Element} */ (target).closest("[data-index], [data-edge]");
  return element instanceof SVGElement ? element.dataset : {};
}

/** Moves the points together, as far as all stay in the frame. @type {(points: Point[], step: Point) => Point[]} */
function movePoints(points, step) {
  const [dx, dy] = step.map((distance, axis) => {
    const values = points.map((point) => point[axis]);
    return clamp(distance, -Math.min(...values), 1 - Math.max(...values));
  });
  return points.map(([x, y]) => [x + dx, y + dy]);
}

/** @type {(point: Point) => Point} */
function snapToEdges(point) {
  const [x, y] = point.map((value) =>
    value < EDGE_SNAP_DISTANCE ? 0 : value > 1 - EDGE_SNAP_DISTANCE ? 1 : value,
  );
  return [x, y];
}

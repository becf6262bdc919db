// The live view: a grid of cameras, or one camera with its counts and statistics.

import { buildUrl, sendRequest } from "./api.js";
import { createArmingPanel } from "./arming_panel.js";
import {
  createBox,
  createButton,
  createElement,
  createLink,
  createToggle,
  setChildren,
  setText,
} from "./dom.js";
import { formatFileName } from "./format.js";
import { createLivePlayer } from "./live_player.js";
import { reportFailure } from "./messages.js";
import { createRegionOverlay } from "./region_overlay.js";
import { parseRegions } from "./regions.js";
import { buildRoute, updateParameters } from "./router.js";
import { selectCamera, watchStatus } from "./status.js";

/** A browser opens six connections to a server, and the page needs two for its requests. */
const MAX_STREAM_COUNT = 4;

/** @type {[name: string, unit: string, getValue: (camera: CameraStatus, status: Status) => number | null][]} */
const STATISTICS = [
  ["Camera", " fps", (camera) => camera.camera_fps],
  ["Detector", " fps", (camera) => camera.detector_fps],
  ["Latency", " ms", (camera) => (camera.signal ? camera.latency_ms : null)],
  ["Work saved", "%", (camera) => (camera.signal ? camera.work_saved * 100 : null)],
  ["Temperature", " °C", (_, status) => status.temperature_celsius],
];

/** @param {ViewContext} context */
export function showLiveView(context) {
  const { root, parameters, signal, status } = context;
  if (parameters.camera || status.cameras.length === 1) return showCamera(context);
  const tiles = status.cameras.map(({ name }, index) => {
    const player = createLivePlayer(name, signal, index >= MAX_STREAM_COUNT);
    return createElement("a", { href: buildRoute("live", { camera: name }) }, player);
  });
  const grid = createBox("cameras", ...tiles);
  root.append(
    createBox(
      "stack",
      grid,
      createBox("row spread", createFullScreenButton(grid), createArmingPanel(signal)),
    ),
  );
}

/** @param {ViewContext} context */
function showCamera({ root, parameters, signal, status }) {
  const camera = selectCamera(status, parameters.camera).name;
  const player = createLivePlayer(camera, signal);
  const overlay = createRegionOverlay(player, signal);
  const stage = createBox("stage", player);
  const showRegions = (/** @type {boolean} */ isShown) => {
    player.classList.toggle("no-regions", !isShown);
    updateParameters({ zones: isShown ? null : "off" });
  };
  player.classList.toggle("no-regions", parameters.zones === "off");

  const snapshot = createLink("snapshot", "Snapshot", buildUrl("/snapshot.jpg", { camera }));
  snapshot.onclick = () => {
    snapshot.download = formatFileName([camera], Date.now(), "jpg");
  };
  const controls = createBox(
    "toolbar",
    status.cameras.length > 1 && createLink("all-cameras", "‹ All", buildRoute("live")),
    createFullScreenButton(stage),
    snapshot,
    createToggle("zones", "Zones", parameters.zones !== "off", showRegions),
  );
  root.append(
    createBox(
      "split",
      stage,
      createBox("stack", controls, createArmingPanel(signal), ...createPanels(camera, signal)),
    ),
  );
  reportFailure("Cannot show the zones", async () => {
    /** @type {RegionsReply} */
    const { regions } = await sendRequest(buildUrl("/api/regions", { camera }));
    overlay.show(parseRegions(regions));
  });
}

/** An iPhone has no full screen for elements, so there `element` fills the window. @param {HTMLElement} element */
function createFullScreenButton(element) {
  const exit = () =>
    document.fullscreenElement ? document.exitFullscreen() : element.classList.remove("maximized");
  element.append(createButton("exit-full-screen", "Close", exit));
  return createButton("full-screen", "Full screen", () =>
    document.fullscreenEnabled ? element.requestFullscreen() : element.classList.add("maximized"),
  );
}

/** @type {(name: string, signal: AbortSignal) => HTMLElement[]} */
function createPanels(name, signal) {
  const counts = createElement("ul", { id: "counts" });
  const values = STATISTICS.map(() => createElement("dd"));
  const items = STATISTICS.map(([name], index) =>
    createBox("panel", createElement("dt", {}, name), values[index]),
  );
  watchStatus((status) => {
    const camera = status?.cameras.find((camera) => camera.name === name);
    const chips = camera?.signal && !camera.image_fault ? listCounts(camera) : [["Unknown", ""]];
    setChildren(
      counts,
      ...chips.map(([name, value]) => createElement("li", {}, name, value && createElement("b", {}, value))),
    );
    for (const [index, [, unit, getValue]] of STATISTICS.entries()) {
      const value = status && camera ? getValue(camera, status) : null;
      setText(values[index], value === null ? "–" : `${Math.round(value)}${unit}`);
    }
  }, signal);
  return [
    createBox("panel", createElement("h3", {}, "In view"), counts),
    createElement("dl", { id: "statistics" }, ...items),
  ];
}

/** @param {CameraStatus} camera */
function listCounts({ counts: { present, zones, lines } }) {
  const objects = Object.entries(present).filter(([, count]) => count);
  return [
    ...(objects.length ? objects.map(([label, count]) => [label, String(count)]) : [["Nothing", ""]]),
    ...Object.entries(zones).map(([zone, count]) => [`in ${zone}`, String(count)]),
    ...Object.entries(lines).map(([line, directions]) => [
      line,
      Object.entries(directions)
        .map((entry) => entry.join(" "))
        .join(" · "),
    ]),
  ];
}

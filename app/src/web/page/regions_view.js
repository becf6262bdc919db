// The view in which zones, lines and masks are drawn, named, moved and deleted.

import { buildUrl, sendRequest } from "./api.js";
import { createBox, createButton, createElement, setChildren } from "./dom.js";
import { createCameraPicker } from "./event_filters.js";
import { createLivePlayer } from "./live_player.js";
import { clearMessage, confirmDeletion, reportFailure, showMessage } from "./messages.js";
import { createAnchorLegend, createRegionFields } from "./region_form.js";
import { createRegionOverlay } from "./region_overlay.js";
import { findRegion, getMinPointCount, KIND_NAMES, KINDS, parseRegions, serializeRegion } from "./regions.js";
import { ShapeEditor } from "./shape_editor.js";
import { selectCamera } from "./status.js";

/** @param {ViewContext} context */
export async function showRegionsView({ root, parameters, signal, status }) {
  const camera = selectCamera(status, parameters.camera).name;
  const [url, canEdit] = [buildUrl("/api/regions", { camera }), status.user === "pisight"];
  /** @type {RegionsReply} */
  let reply = await sendRequest(url);
  if (signal.aborted) return;
  const screen = createLivePlayer(camera, signal);
  const overlay = createRegionOverlay(screen, signal);
  const panel = createBox("stack");
  let editing = new AbortController();
  signal.addEventListener("abort", () => editing.abort());

  /** @type {(region: Region) => boolean} */
  const isLocked = (region) =>
    !canEdit || (region.kind === "privacy_masks" && Boolean(findRegion(reply.configured, region)));

  /** @type {(kind: RegionKind, changes: Record<string, RegionJson | null>) => Promise<unknown>} */
  const saveChanges = (kind, changes) =>
    reportFailure("Cannot save the change", async () => {
      reply = await sendRequest(url, { method: "PATCH", body: { [kind]: changes } });
      showList();
    });

  function showList() {
    const hadFocus = panel.contains(document.activeElement);
    editing.abort();
    clearMessage();
    const regions = parseRegions(reply.regions);
    overlay.show(regions);
    overlay.svg.onclick = ({ target }) => {
      const region =
        regions[[...overlay.svg.children].findIndex((shape) => shape.contains(/** @type {Node} */ (target)))];
      if (region && !isLocked(region)) showEditor(region, false);
    };
    const deleted = parseRegions(reply.configured).filter((region) => !findRegion(reply.regions, region));
    const tools = KIND_NAMES.map((kind) =>
      createButton(`add-${kind}`, `+ ${KINDS[kind].title}`, () =>
        showEditor(createRegion(kind, reply.regions), true),
      ),
    );
    const reason = status.user
      ? "Log in as pisight to change these."
      : "With --no-password, these cannot be changed.";
    setChildren(
      panel,
      createCameraPicker(
        status.cameras.map(({ name }) => name),
        camera,
      ),
      canEdit ? createBox("tools", ...tools) : createElement("p", {}, reason),
      createElement(
        "ul",
        { id: "region-list", className: "stack" },
        ...[...regions, ...deleted].map(createItem),
      ),
      createAnchorLegend(),
    );
    if (hadFocus) tools[0].focus({ preventScroll: true });
  }

  /** @param {Region} region */
  function createItem(region) {
    const { kind, name } = region;
    const [current, configured] = [findRegion(reply.regions, region), findRegion(reply.configured, region)];
    const isChanged = JSON.stringify(current) !== JSON.stringify(configured);
    const origin = !configured
      ? ""
      : ` · from the settings${!current ? ", deleted" : isChanged ? ", changed" : ""}`;
    return createElement(
      "li",
      { className: `panel row ${kind}` },
      createBox("grow", createElement("b", {}, name), createElement("p", {}, KINDS[kind].title + origin)),
      canEdit &&
        configured &&
        isChanged &&
        createButton("restore", "Restore", () => saveChanges(kind, { [name]: configured })),
      current && !isLocked(region) && createButton("edit", "Edit", () => showEditor(region, false)),
    );
  }

  /** @type {(original: Region, isNew: boolean) => void} */
  function showEditor(original, isNew) {
    const [{ kind, name }, region] = [original, structuredClone(original)];
    editing = new AbortController();
    overlay.show(parseRegions(reply.regions).filter((other) => other.kind !== kind || other.name !== name));
    const editor = new ShapeEditor({ screen, region, isNew, signal: editing.signal });
    const deleteRegion = async () => {
      if (await confirmDeletion(`Delete ${name}?`, "This takes effect at once."))
        await saveChanges(kind, { [name]: null });
    };
    const form = createElement(
      "form",
      { className: "panel stack", tabIndex: -1 },
      createElement("p", {}, isNew ? KINDS[kind].hint : "Drag a point, or the whole shape."),
      createBox(
        "toolbar",
        createElement("button", { name: "save", className: "primary" }, "Save"),
        createButton("cancel", "Cancel", showList),
        createButton("undo", "Undo", () => editor.undo()),
        isNew
          ? createButton("add-point", "+ Point", () => editor.addPoint())
          : createButton("delete", "Delete", deleteRegion),
      ),
      ...createRegionFields(region, reply.classes, () => editor.render()),
    );
    form.onsubmit = (submission) => {
      submission.preventDefault();
      if (region.points.length < getMinPointCount(region)) {
        showMessage(`It needs at least ${getMinPointCount(region)} points. ${KINDS[kind].hint}`);
      } else if (region.name !== name && findRegion(reply.regions, region)) {
        showMessage(`The name ${region.name} is already in use.`);
      } else {
        saveChanges(kind, { [name]: null, [region.name]: serializeRegion(region) });
      }
    };
    setChildren(panel, form);
    form.focus({ preventScroll: true });
    screen.scrollIntoView({ block: "nearest" });
  }

  screen.classList.add("editable");
  root.append(createBox("split", createBox("stage", screen), panel));
  showList();
}

/** Returns a region without points, under a name that `set` does not use. @type {(kind: RegionKind, set: RegionSet) => Region} */
function createRegion(kind, set) {
  const prefix = KINDS[kind].title.split(" ")[0].toLowerCase();
  let number = 1;
  while (findRegion(set, { kind, name: `${prefix} ${number}` })) number += 1;
  const options =
    kind === "zones"
      ? { classes: [], dwell: 0 }
      : kind === "lines"
        ? { classes: [], directions: ["left", "right"] }
        : {};
  return { kind, name: `${prefix} ${number}`, points: [], options };
}

// The fields of the region that is being edited.

import { createBox, createElement, createField, createSvgElement } from "./dom.js";

/** Returns fields that update `region` as they change. @type {(region: Region, classes: string[], onChange: () => void) => HTMLElement[]} */
export function createRegionFields(region, classes, onChange) {
  const { kind, options } = region;
  /** @type {(label: string, properties: Partial<HTMLInputElement>, setValue: (value: string) => unknown) => HTMLElement} */
  const createInput = (label, properties, setValue) => {
    const input = createElement("input", { autocomplete: "off", autocapitalize: "none", ...properties });
    input.oninput = () => {
      setValue(input.value.trim());
      onChange();
    };
    return createField(label, input);
  };
  const nameProperties = { required: true, maxLength: 64 };
  const fields = [
    createInput("Name", { name: "name", value: region.name, ...nameProperties }, (name) =>
      Object.assign(region, { name }),
    ),
  ];
  if (options.classes) {
    const properties = {
      name: "classes",
      value: options.classes.join(", "),
      placeholder: `All, or such as ${classes.includes("person") ? "person, vehicle" : classes[0]}`,
    };
    fields.push(
      createInput("Classes", properties, (text) => {
        options.classes = text
          .split(",")
          .map((name) => name.trim())
          .filter(Boolean);
      }),
    );
  }
  if (kind === "zones") {
    const properties = {
      name: "dwell",
      type: "number",
      min: "0",
      step: "any",
      value: String(Number(options.dwell?.toFixed(3))),
    };
    fields.push(
      createInput("Seconds inside before it counts", properties, (text) =>
        Object.assign(options, { dwell: Number(text) }),
      ),
    );
  }
  const { directions } = options;
  if (directions) {
    const inputs = directions.map((value, index) =>
      createInput(
        `Direction ${index + 1}`,
        { name: `direction-${index}`, value, ...nameProperties },
        (name) => directions.splice(index, 1, name),
      ),
    );
    fields.push(createBox("row", ...inputs));
  }
  return fields;
}

/** Shows which point of a box decides whether its object is in a region. */
export function createAnchorLegend() {
  const figure = createSvgElement(
    "svg",
    { viewBox: "0 0 40 52", width: 40, height: 52, "aria-hidden": "true" },
    createSvgElement("rect", { x: 7, y: 2, width: 26, height: 43 }),
    createSvgElement("path", { d: "M20 8a4 4 0 1 0 .1 0M20 16v14m-7-9h14M14 42l6-12 6 12" }),
    createSvgElement("circle", { cx: 20, cy: 45, r: 5 }),
  );
  const text =
    "An object counts where it stands: at the middle of its box's bottom edge. So draw on the ground.";
  return createBox("panel anchor-legend", figure, createElement("p", {}, text));
}

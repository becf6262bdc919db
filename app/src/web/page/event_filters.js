// The filters of the events, which are the URL's parameters.

import { createBox, createButton, createElement, createToggle } from "./dom.js";
import { addDays, formatUtcTime, getDayPeriod } from "./format.js";
import { navigate } from "./router.js";

/** Returns the parameters of a view that are filters. @type {(parameters: Record<string, string>) => Query} */
export function selectFilters({ camera, label, zone, line, day, kept }) {
  return { camera, label, zone, line, day, kept };
}

/** Returns the filters as parameters of the API. @type {(parameters: Record<string, string>) => Query} */
export function buildFilterQuery({ camera, label, zone, line, day, kept }) {
  const [start, end] = day ? getDayPeriod(day) : [];
  return {
    camera,
    label,
    zone,
    line,
    kept,
    since: start && formatUtcTime(start),
    until: end && formatUtcTime(end - 1),
  };
}

/** @type {(parameters: Record<string, string>, names: StoredNames) => (HTMLElement | null)[]} */
export function createFilters(parameters, { cameras, labels, zones, lines }) {
  return [
    createOptionalFilter("camera", "Camera", cameras.filter(Boolean), parameters, 2),
    createOptionalFilter("label", "Class", labels, parameters, 0),
    createOptionalFilter("zone", "Zone", zones, parameters, 1),
    createOptionalFilter("line", "Line", lines, parameters, 1),
    createDayInput(parameters.day ?? "", (day) => navigate({ day: day || null })),
    createToggle("kept", "Kept", Boolean(parameters.kept), (isKept) =>
      navigate({ kept: isKept ? "true" : null }),
    ),
  ];
}

/** Returns null if it is unset and has fewer than `minCount` values. @type {(name: string, title: string, values: string[], parameters: Record<string, string>, minCount: number) => HTMLElement | null} */
export function createOptionalFilter(name, title, values, parameters, minCount) {
  const isShown = values.length >= minCount || parameters[name];
  return isShown ? createSelect(name, title, values, parameters[name], true) : null;
}

/** Its buttons move by `stepCount` days. @type {(day: string, stepCount: number, onChange: (day: string) => void) => HTMLElement} */
export function createDayPicker(day, stepCount, onChange) {
  const previous = createButton("previous-day", "‹", () => onChange(addDays(day, -stepCount)));
  const next = createButton("next-day", "›", () => onChange(addDays(day, stepCount)));
  const step = stepCount > 1 ? `${stepCount} days` : "day";
  [previous.ariaLabel, next.ariaLabel] = [`Previous ${step}`, `Next ${step}`];
  const input = createDayInput(day, (day) => day && onChange(day));
  return createBox("row day", previous, input, next);
}

/** Returns null if there is no choice. @type {(cameras: string[], selected: string) => HTMLElement | null} */
export function createCameraPicker(cameras, selected) {
  return cameras.length > 1 ? createSelect("camera", "Camera", cameras, selected, false) : null;
}

/** @type {(value: string, onChange: (day: string) => void) => HTMLElement} */
function createDayInput(value, onChange) {
  const input = createElement("input", {
    type: "date",
    name: "day",
    value,
    ariaLabel: "Day",
    min: "1970-01-01",
    max: "9998-12-31",
  });
  // Typing changes the value at each digit, so it applies at Enter or when the focus leaves.
  let isTyping = false;
  const apply = () =>
    input.validity.valid && input.value !== value && input.isConnected && onChange(input.value);
  input.onkeydown = ({ key }) => {
    isTyping = key.length === 1 && key !== " ";
    if (key === "Enter") apply();
  };
  input.onpointerdown = () => {
    isTyping = false;
  };
  input.onchange = () => isTyping || apply();
  input.onblur = () => isTyping && apply();
  return input;
}

/** @type {(name: string, title: string, values: string[], selected: string | undefined, isOptional: boolean) => HTMLElement} */
function createSelect(name, title, values, selected, isOptional) {
  const options = [...new Set(selected ? [...values, selected] : values)].map(
    (value) => new Option(value || "Unnamed", value),
  );
  const select = createElement(
    "select",
    { name, ariaLabel: title },
    isOptional && new Option(`Any ${title.toLowerCase()}`, ""),
    ...options,
  );
  select.value = selected ?? "";
  select.onchange = () => navigate({ [name]: select.value || (isOptional ? null : "") });
  return select;
}

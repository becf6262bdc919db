// The form that downloads a period of the timeline as one MP4.

import { buildUrl, sendRequest } from "./api.js";
import { createBox, createButton, createElement, createField } from "./dom.js";
import { formatFileName, formatLocalTime, formatUtcTime } from "./format.js";
import { clearMessage, reportFailure } from "./messages.js";
import { updateParameters } from "./router.js";

/** @param {{ camera: string, parameters: Record<string, string>, getTime: () => number, onChange: () => void }} options */
export function createExportForm({ camera, parameters, getTime, onChange }) {
  // The inputs are ambiguous in the hour that daylight saving time repeats, so these are the truth.
  const times = [parameters.from, parameters.to].map(Date.parse);
  const rows = ["from", "to"].map((name, index) => {
    const input = createElement("input", { name, type: "datetime-local", step: "1", required: true });
    if (times[index]) input.value = formatLocalTime(times[index]);
    const setTime = (/** @type {number} */ time) => {
      times[index] = time;
      updateParameters({ [name]: time ? formatUtcTime(time) : null });
      onChange();
    };
    input.onchange = () => setTime(Date.parse(input.value));
    const button = createButton(`set-${name}`, "Here", () => {
      input.value = formatLocalTime(getTime());
      setTime(Math.floor(getTime()));
    });
    button.ariaLabel = `Set "${name}" to the current position`;
    return createBox("row", createField(index ? "To" : "Export from", input), button);
  });
  const element = createElement(
    "form",
    { className: "panel stack" },
    ...rows,
    createElement("button", { name: "export" }, "↓ Export"),
  );
  element.onsubmit = (submission) => {
    submission.preventDefault();
    clearMessage();
    reportFailure("Cannot export", async () => {
      const query = { camera, since: formatUtcTime(times[0]), until: formatUtcTime(times[1]) };
      // A failed download would not show its cause.
      await sendRequest(buildUrl("/api/clip", query));
      createElement("a", {
        href: buildUrl("/api/clip/video.mp4", query),
        download: formatFileName([camera], times[0], "mp4"),
      }).click();
    });
  };
  /** @returns {Period | null} */
  const getSelection = () => (times[0] ? [times[0], Math.max(times[0], times[1] || 0)] : null);
  return { element, getSelection };
}

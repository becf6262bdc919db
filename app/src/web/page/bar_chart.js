// A stacked bar chart. Its legend gives the totals, or the values of the bar that is selected.

import { createBox, createElement, setChildren, setText } from "./dom.js";

/** The number of colors in the style sheet. Further series are summed in the last. */
const MAX_SERIES_COUNT = 6;

/** @typedef {[name: string, values: number[]]} Series */
/** @typedef {{ name: string, tick: string }} BarLabel */

/** Each series has one value for each of `labels`. @type {(title: string, labels: BarLabel[], series: Series[]) => HTMLElement} */
export function createBarChart(title, labels, allSeries) {
  const series = limitSeries(allSeries);
  const totals = labels.map((_, index) => sumValues(series.map(([, values]) => values[index])));
  const maximum = roundUpAxis(Math.max(...totals));
  const [caption, legend] = [createElement("p"), createElement("ul", { className: "series" })];

  /** @param {number | null} selectedIndex */
  function showValues(selectedIndex) {
    setText(caption, selectedIndex === null ? "Total" : labels[selectedIndex].name);
    for (const [index, bar] of bars.entries()) bar.ariaPressed = String(index === selectedIndex);
    const items = series.map(([name, values], color) => {
      const value = selectedIndex === null ? sumValues(values) : values[selectedIndex];
      const number = createElement("b", {}, value.toLocaleString());
      return createElement("li", { className: `color-${color}` }, name, " ", number);
    });
    setChildren(legend, ...items);
  }

  const bars = labels.map(({ name, tick }, index) => {
    const segments = series.map(([, values], color) => {
      const segment = createElement("i", { className: `color-${color}` });
      segment.style.height = `${(100 * values[index]) / maximum}%`;
      return values[index] > 0 && segment;
    });
    const description = `${name}: ${series.map(([name, values]) => `${name} ${values[index]}`).join(", ")}`;
    const bar = createElement(
      "button",
      { type: "button", title: description, ariaLabel: description },
      tick && createElement("small", {}, tick),
      ...segments,
    );
    bar.onclick = () => showValues(bar.ariaPressed === "true" ? null : index);
    return bar;
  });
  showValues(null);

  const axis = [maximum, maximum / 2, 0].map((value) => createElement("small", {}, value.toLocaleString()));
  return createBox(
    "chart panel stack",
    createElement("h2", {}, title),
    createBox("plot", createBox("axis", ...axis), createBox("bars", ...bars)),
    createBox("", caption, legend),
  );
}

/** @type {(values: number[]) => number} */
export function sumValues(values) {
  return values.reduce((sum, value) => sum + value, 0);
}

/** @type {(series: Series[]) => Series[]} */
function limitSeries(series) {
  if (series.length <= MAX_SERIES_COUNT) return series;
  const rest = series.slice(MAX_SERIES_COUNT - 1).map(([, values]) => values);
  const sums = rest[0].map((_, index) => sumValues(rest.map((values) => values[index])));
  return [...series.slice(0, MAX_SERIES_COUNT - 1), [`${rest.length} others`, sums]];
}

/** Returns a round number from `value` on, whose half is a whole number. @param {number} value */
function roundUpAxis(value) {
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(value / 4)));
  return Math.max(1, Math.ceil(value / step)) * step;
}

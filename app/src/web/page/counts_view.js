// Charts of the events by class, and of each line's crossings by direction.

import { buildUrl, sendRequest } from "./api.js";
import { createBarChart, sumValues } from "./bar_chart.js";
import { createBox, createElement } from "./dom.js";
import { createDayPicker, createOptionalFilter } from "./event_filters.js";
import { addDays, formatDay, getDayPeriod } from "./format.js";
import { navigate } from "./router.js";

const HOUR_MS = 3_600_000;
const MONDAY = 1;
/** By the number of days that are shown. @type {Record<string, string>} */
const RANGE_NAMES = { 1: "By hour", 7: "7 days", 30: "30 days" };

/** @param {ViewContext} context */
export async function showCountsView({ root, parameters }) {
  const day = parameters.day ?? formatDay(Date.now());
  const dayCount = Object.hasOwn(RANGE_NAMES, parameters.days) ? Number(parameters.days) : 1;
  const starts = listPeriodStarts(day, dayCount);
  const boundaries = [...starts, getDayPeriod(day)[1]].map((time) => time / 1000).join();
  /** @type {CountRow[]} */
  const allRows = await sendRequest(buildUrl("/api/counts", { boundaries }));
  const rows = allRows.filter(
    ({ camera, label }) => camera === (parameters.camera ?? camera) && label === (parameters.label ?? label),
  );
  const listNames = (/** @type {"camera" | "label"} */ key) =>
    [...new Set(allRows.map((row) => row[key]))].sort();
  const cameras = listNames("camera");

  const labels = starts.map((start) => formatPeriod(new Date(start), dayCount));
  const getTitle = (/** @type {CountRow} */ { camera, line }) =>
    line === undefined ? "Events" : `Crossings of ${line}${cameras.length > 1 ? ` at ${camera}` : ""}`;
  const charts = [...groupRows(rows, getTitle)]
    .sort(([a, [row]], [b, [other]]) => Number("line" in row) - Number("line" in other) || a.localeCompare(b))
    .map(([title, rows]) => createBarChart(title, labels, buildSeries(rows, starts)));

  const options = Object.entries(RANGE_NAMES).map(([value, name]) => new Option(name, value));
  const range = createElement("select", { name: "days", ariaLabel: "Range" }, ...options);
  range.value = String(dayCount);
  range.onchange = () => navigate({ days: range.value });
  root.append(
    createBox(
      "filters",
      createDayPicker(day, dayCount, (day) => navigate({ day })),
      range,
      createOptionalFilter("label", "Class", listNames("label"), parameters, 0),
      createOptionalFilter("camera", "Camera", cameras.filter(Boolean), parameters, 2),
    ),
    charts.length
      ? createBox("charts", ...charts)
      : createElement("p", { className: "placeholder" }, "Nothing was counted in this period."),
  );
}

/** Returns the hours of `day`, or the `dayCount` days that end with it, in Unix milliseconds. @type {(day: string, dayCount: number) => number[]} */
function listPeriodStarts(day, dayCount) {
  const [start, end] = getDayPeriod(day);
  return dayCount === 1
    ? Array.from({ length: Math.ceil((end - start) / HOUR_MS) }, (_, index) => start + index * HOUR_MS)
    : Array.from({ length: dayCount }, (_, index) => getDayPeriod(addDays(day, index + 1 - dayCount))[0]);
}

/** @type {(start: Date, dayCount: number) => import("./bar_chart.js").BarLabel} */
function formatPeriod(start, dayCount) {
  const format = (/** @type {Intl.DateTimeFormatOptions} */ options) => start.toLocaleString([], options);
  // The zone's name distinguishes an hour that a daylight-saving change repeats.
  if (dayCount === 1)
    return {
      name: format({ timeStyle: "long" }).replace(":00:00", ":00"),
      tick: start.getHours() % 6 ? "" : format({ hour: "numeric" }),
    };
  const name = format({ dateStyle: "full" });
  if (dayCount <= 7) return { name, tick: format({ weekday: "short" }) };
  return { name, tick: start.getDay() === MONDAY ? format({ month: "short", day: "numeric" }) : "" };
}

/** Directions are sorted by name, and classes by frequency. @type {(rows: CountRow[], starts: number[]) => import("./bar_chart.js").Series[]} */
function buildSeries(rows, starts) {
  /** @type {import("./bar_chart.js").Series[]} */
  const series = [...groupRows(rows, (row) => row.direction ?? row.label)].map(([name, rows]) => {
    const values = starts.map(() => 0);
    for (const { start, count } of rows) values[starts.indexOf(Date.parse(start))] += count;
    return [name, values];
  });
  return series.sort((a, b) => (rows[0].line ? a[0].localeCompare(b[0]) : sumValues(b[1]) - sumValues(a[1])));
}

/** `Map.groupBy`, which iOS has only from 17.4 on. @type {(rows: CountRow[], getKey: (row: CountRow) => string) => Map<string, CountRow[]>} */
function groupRows(rows, getKey) {
  return new Map(
    [...new Set(rows.map(getKey))].map((key) => [key, rows.filter((row) => getKey(row) === key)]),
  );
}

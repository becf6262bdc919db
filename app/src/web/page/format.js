// Formats times and names. Times are in the browser's time zone.

/** @typedef {string | number} Time */

/** Returns `YYYY-MM-DDTHH:MM:SS`. @param {Time} time */
export function formatLocalTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** Returns `YYYY-MM-DD`. @param {Time} time */
export function formatDay(time) {
  return formatLocalTime(time).slice(0, 10);
}

/** @param {Time} time */
export function formatUtcTime(time) {
  return new Date(time).toISOString();
}

/** Returns the start of `day` and of the next, which are not always 24 hours apart. @type {(day: string) => Period} */
export function getDayPeriod(day) {
  const date = new Date(`${day}T00:00`);
  return [date.getTime(), new Date(date.getFullYear(), date.getMonth(), date.getDate() + 1).getTime()];
}

/** @type {(day: string, dayCount: number) => string} */
export function addDays(day, dayCount) {
  return formatUtcTime(Date.parse(day) + dayCount * 86_400_000).slice(0, 10);
}

/** Omits today's date, and the current year. @param {Time} time */
export function formatShortTime(time) {
  const [date, now] = [new Date(time), new Date()];
  const isToday = date.toDateString() === now.toDateString();
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const day = /** @type {const} */ ({ year, month: "short", day: "numeric" });
  return date.toLocaleString([], { ...(isToday ? {} : day), hour: "numeric", minute: "2-digit" });
}

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.max(1, Math.round(milliseconds / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Returns the classes with the most frequent first. @param {EventGroup} group */
export function listLabels({ labels }) {
  return Object.keys(labels).sort((a, b) => labels[b] - labels[a]);
}

/** @param {EventGroup} group */
export function formatTitle(group) {
  const { labels } = group;
  return listLabels(group)
    .map((label) => (labels[label] > 1 ? `${label} ×${labels[label]}` : label))
    .join(", ");
}

/** @type {(group: EventGroup, hasSeveralCameras: boolean) => string} */
export function formatDetails({ camera, start, end, zones }, hasSeveralCameras) {
  const length = end ? formatDuration(Date.parse(end) - Date.parse(start)) : "active";
  return [hasSeveralCameras && camera, length, ...zones].filter(Boolean).join(" · ");
}

/** @type {(names: string[], time: Time, extension: string) => string} */
export function formatFileName(names, time, extension) {
  const parts = [...names.filter(Boolean), formatLocalTime(time).replace("T", "_")];
  return `${parts.join("_").replace(/[\s\\/:*?"<>|]/g, "-")}.${extension}`;
}

// Converts zones, lines and masks between the API's JSON and lists of points.

/** @type {Record<RegionKind, { title: string, hint: string }>} */
export const KINDS = {
  zones: { title: "Zone", hint: "Tap the corners of an area whose visitors are reported." },
  lines: { title: "Line", hint: "Tap the two ends of a line whose crossings are counted." },
  ignore_masks: { title: "Ignore mask", hint: "Tap the corners of an area whose objects are ignored." },
  privacy_masks: { title: "Privacy mask", hint: "Tap the corners of an area to black out everywhere." },
};

export const KIND_NAMES = /** @type {RegionKind[]} */ (Object.keys(KINDS));

/** @type {(set: RegionSet) => Region[]} */
export function parseRegions(set) {
  return KIND_NAMES.flatMap((kind) =>
    Object.entries(set[kind]).map(([name, json]) => {
      const { points, ...options } = typeof json === "string" ? { points: json } : json;
      const pairs = points.split(/\s+/).map((pair) => /** @type {Point} */ (pair.split(",").map(Number)));
      return { kind, name, points: pairs, options };
    }),
  );
}

/** @type {(region: Region) => RegionJson} */
export function serializeRegion({ kind, points, options }) {
  const text = points.map((point) => point.map((value) => Number(value.toFixed(4)))).join(" ");
  return kind === "zones" || kind === "lines" ? { points: text, ...options } : text;
}

/** @param {Region} region */
export function getMinPointCount({ kind }) {
  return kind === "lines" ? 2 : 3;
}

/** @type {(set: RegionSet, region: { kind: RegionKind, name: string }) => RegionJson | undefined} */
export function findRegion(set, { kind, name }) {
  return Object.hasOwn(set[kind], name) ? set[kind][name] : undefined;
}

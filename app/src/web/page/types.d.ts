// The replies of the API, and the types that several modules share.

type Point = [x: number, y: number];
/** The first and last time, in Unix milliseconds. */
type Period = [first: number, last: number];
type Query = Record<string, string | number | null | undefined>;

interface CameraStatus {
  name: string;
  signal: boolean;
  signal_error: string | null;
  image_fault: "covered" | "frozen" | null;
  width: number;
  height: number;
  camera_fps: number;
  detector_fps: number;
  latency_ms: number;
  work_saved: number;
  counts: {
    events: number;
    present: Record<string, number>;
    zones: Record<string, number>;
    lines: Record<string, Record<string, number>>;
  };
}

interface Status {
  /** Null under `--no-password`. */
  user: "pisight" | "viewer" | null;
  cameras: CameraStatus[];
  temperature_celsius: number | null;
  recording: object | null;
  arming: { armed: boolean; until: string | null };
  problems: string[];
}

interface EventGroup {
  id: number;
  camera: string;
  start: string;
  end: string | null;
  event_ids: number[];
  active_ids: number[];
  labels: Record<string, number>;
  zones: string[];
  cover_id: number | null;
  keep: boolean;
}

interface StoredNames {
  cameras: string[];
  labels: string[];
  zones: string[];
  lines: string[];
}

interface CountRow {
  start: string;
  camera: string;
  label: string;
  line?: string;
  direction?: string;
  count: number;
}

interface Timeline {
  video: Period[];
  motion: Period[];
  groups: [first: number, last: number, id: number][];
}

interface ClipDescription {
  parts: { start: string; offset: number; duration: number; has_overlay: boolean }[];
  codec: string;
  fragments: number;
  bytes: number;
  growing: boolean;
}

interface FrameDetections {
  time: number;
  width: number;
  height: number;
  detections: { label: string; score: number; box: [number, number, number, number] }[];
}

type RegionKind = "zones" | "lines" | "ignore_masks" | "privacy_masks";
type RegionOptions = { classes?: string[]; dwell?: number; directions?: string[] };
type RegionJson = string | ({ points: string } & RegionOptions);
type RegionSet = Record<RegionKind, Record<string, RegionJson>>;

interface RegionsReply {
  regions: RegionSet;
  configured: RegionSet;
  classes: string[];
}

interface Region {
  kind: RegionKind;
  name: string;
  points: Point[];
  options: RegionOptions;
}

/** What a view receives. `signal` is aborted when the view is left. */
interface ViewContext {
  root: HTMLElement;
  parameters: Record<string, string>;
  signal: AbortSignal;
  status: Status;
}

/** The only media source on an iPhone. */
declare var ManagedMediaSource: typeof MediaSource | undefined;

// What the server sends, as guidance/records.py and guidance/display define it.

type Point2 = [number, number];
type Point3 = [number, number, number];

interface AnatomyBranch {
  name: string;
  points_mm: Point3[];
  parent?: number | null;
  radius_mm?: number[];
  inferred?: boolean[];
  calcium?: number[];
}

interface Anatomy {
  type: "anatomy";
  id: string;
  source: string;
  branches: AnatomyBranch[];
  reconstruction?: Anatomy;
}

interface StoredView {
  number: number;
  geometry: Geometry;
  sides: string[];
  present: boolean;
}

interface Geometry {
  primary_deg?: number;
  secondary_deg?: number;
}

interface DrawnBranch {
  branch: number;
  points_px: Point2[];
  error95_mm: number[];
  seen: boolean[];
}

interface DrawnView {
  pixel_mm: number;
  branches: DrawnBranch[];
}

interface Spot extends Place {
  along_mm: number;
}

interface Stent {
  marks: Spot[];
  length_mm: number;
  proximal_mm: number | null;
  distal_mm: number | null;
  minimum_mm: number | null;
  reference_mm: number | null;
  stenosis_percent: number | null;
}

interface Straightened {
  anatomy: string;
  name: string;
  branch: number[];
  point: number[];
  along_mm: number[];
  diameter_mm: (number | null)[];
  reference_mm: (number | null)[];
  calcium: number[];
}

interface Marked {
  target?: Spot;
  stent?: Stent;
}

interface Device {
  kind: "catheter" | "wire";
  view: number;
  tip_px: Point2;
  tip95_mm: number;
  branch?: number | null;
  point?: number | null;
  along_mm?: number | null;
  along95_mm?: number | null;
  off_mm?: number | null;
  off95_mm?: number | null;
  outside?: (Spot & { off_mm: number }) | null;
  side_branch?: boolean;
  target_mm?: number | null;
}

interface Overlay extends Marked {
  anatomy: string | null;
  run: number | null;
  frame: number;
  time_s: number;
  valid_for_s: number;
  live: boolean;
  state: "searching" | "tracking" | "coasting" | "lost" | "unsolved"; // the last is for a frame that the tracker refused
  reliability: number;
  hidden_reliability: number | null;
  cardiac_phase: number | null;
  views: DrawnView[];
  reason?: string | null;
  heart_rate_bpm?: number | null;
  respiration_mm?: number | null;
  assumed_geometry?: string[];
  stored_views?: StoredView[];
  tree?: { branch: number; points_mm: Point3[] }[];
  devices?: Device[];
  bones?: { name: string; reliability: number }[];
  kinematics?: Record<string, number | null>;
}

interface Picture {
  rows: number;
  columns: number;
  geometry: Geometry;
  jpeg: Blob;
}

/** One instant: an overlay, the pictures that it was computed from, and the anatomy that it refers to. */
interface Instant {
  overlay: Overlay;
  pictures: Picture[];
  anatomy: Anatomy | null;
}

interface Status {
  type: "status";
  receiving: boolean;
  live?: boolean;
  tree?: string | null;
  recording?: boolean;
  withheld?: boolean;
  problem?: string | null;
  skipped?: number;
}

/** A point of the anatomy, by its indices. `point` may lie between two. */
interface Place {
  branch: number;
  point: number;
}

interface Offer {
  id: string;
  label: string;
  ct_name: string;
  saved_s: number;
}

interface Case {
  type: "case";
  id: string;
  label: string;
  confirmed: boolean;
  exposed: boolean;
  ct_name: string;
  ct_loads: number;
  warning: string;
  remedy: string;
  marks: ("target" | "stent")[];
  marked: Record<string, Marked>; // by anatomy
  vessel: Straightened | null;
  corrections: ("DragPoint" | "DeleteBranch" | "StartAgain")[];
  recording_file: string;
  recording_fault: string;
  skipped_before: number;
  offers: Offer[];
  simulated: boolean;
  narration: string;
}

interface Layers {
  centreline: boolean;
  outline: boolean;
  corridor: boolean;
  calcium: boolean;
}

/** The points of a branch from `first` to `last`, both included. */
interface Stretch {
  branch: number;
  first: number;
  last: number;
}

interface Viewpoint {
  primary_deg: number;
  secondary_deg: number;
  foreshortening: number;
  overlap: number;
}

interface ViewMap {
  primary_deg: number[];
  secondary_deg: number[];
  foreshortening: number[][];
  overlap: number[][];
  reachable: boolean[][];
  best: Viewpoint[];
}

interface ReportFrame extends Pick<Overlay, "run" | "time_s" | "reliability" | "hidden_reliability" | "cardiac_phase"> {
  state: Exclude<Overlay["state"], "unsolved">;
  respiration_mm: number | null;
  solve_ms: number;
  series: Record<string, number | null>;
}

interface StudyReport {
  facts: [string, string][];
  best: number; // the frame to open on
  anatomies: Record<string, Anatomy>;
  frames: ReportFrame[];
  plan: { stent: Stent; vessel: Straightened } | null; // the last
}

declare const uPlot: any;

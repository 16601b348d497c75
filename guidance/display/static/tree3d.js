// The beating tree in three dimensions, with the direction of each beam. A few hundred tubes need no WebGL.

import { Surface } from "./dom.js";
import { nearest, watchGestures } from "./gestures.js";
import { COLOURS } from "./look.js";
import { between, clamp, distance } from "./maths.js";
import { drawTarget, drawTip } from "./vessels.js";

const SEGMENT_POINTS = 4;
const USUAL_EYE = { primary_deg: -15, secondary_deg: 5 };
const COMPASS = /** @type {const} */ ([
  ["L", 0],
  ["P", 1],
  ["H", 2],
]);

/** @type {(a: number[], b: number[]) => number} */
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** @param {number[][]} points */
const mean = (points) => [0, 1, 2].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

/**
 * The screen's axes in LPS for someone who looks along a beam: rightwards, downwards, and towards them.
 * @param {Geometry} geometry
 */
function axes({ primary_deg = 0, secondary_deg = 0 }) {
  const [a, b] = [primary_deg, secondary_deg].map((degrees) => (degrees * Math.PI) / 180);
  const { sin, cos } = Math;
  return [
    [cos(a), sin(a), 0],
    [sin(a) * sin(b), -cos(a) * sin(b), -cos(b)],
    [sin(a) * cos(b), -cos(a) * cos(b), sin(b)],
  ];
}

export class Tree3D {
  /** @type {(place: Place | null) => void} */
  onPick = () => {};
  onTurn = () => {};
  /** @type {Required<Geometry>} */
  eye = USUAL_EYE;
  /** @type {Marked} */
  marked = {};
  /** @type {Device[]} */
  wires = [];
  /** @type {Stretch | null} */
  stretch = null;
  /** @type {Geometry[]} */
  #beams = [];
  /** @type {AnatomyBranch[]} */
  #branches = [];
  /** @type {Map<number, number[][]>} */
  #moving = new Map();
  /** @type {number[] | null} */
  #offset_mm = null; // from the CT's coordinates to the room's
  #centre_mm = [0, 0, 0];
  #radius_mm = 1;
  #zoom = 1;

  /** @param {HTMLElement} canvas */
  constructor(canvas) {
    this.surface = new Surface(canvas, () => this.draw());
    watchGestures(canvas, {
      drag: ([x, y]) => {
        const primary_deg = ((this.eye.primary_deg - x / 2 + 540) % 360) - 180;
        this.lookFrom({ primary_deg, secondary_deg: clamp(this.eye.secondary_deg + y / 2, -90, 90) });
      },
      zoom: (factor) => {
        this.#zoom = clamp(this.#zoom * factor, 0.6, 4);
        this.draw();
      },
      tap: (at) => this.onPick(nearest(this.#lines(), at)),
    });
  }

  restoreDefaults() {
    this.#zoom = 1;
    this.lookFrom(USUAL_EYE);
  }

  /** @param {Required<Geometry>} eye */
  lookFrom({ primary_deg, secondary_deg }) {
    this.eye = { primary_deg, secondary_deg };
    this.draw();
    this.onTurn();
  }

  /** @param {AnatomyBranch[]} branches */
  setBranches(branches) {
    const points = branches.flatMap(({ points_mm }) => points_mm);
    this.#branches = branches;
    this.#centre_mm = mean(points);
    this.#radius_mm = points.reduce((most, point) => Math.max(most, distance(point, this.#centre_mm)), 1);
    this.setMotion([], []);
  }

  /**
   * @param {NonNullable<Overlay["tree"]>} tree
   * @param {Geometry[]} beams
   */
  setMotion(tree, beams) {
    this.#beams = beams.filter(({ primary_deg }) => primary_deg !== undefined);
    this.#moving.clear();
    if (!tree.length) this.#offset_mm = null;
    else {
      const room = mean(tree.flatMap(({ points_mm }) => points_mm));
      const ct = mean(tree.flatMap(({ branch }) => this.#branches[branch].points_mm));
      // Following slowly keeps the tree in view through a table pan, and leaves the beat in.
      const offset = (this.#offset_mm = room.map((value, axis) => {
        const now = value - ct[axis];
        return 0.95 * (this.#offset_mm?.[axis] ?? now) + 0.05 * now;
      }));
      for (const { branch, points_mm } of tree) {
        this.#moving.set(
          branch,
          points_mm.map(([x, y, z]) => [x - offset[0], y - offset[1], z - offset[2]]),
        );
      }
    }
    this.draw();
  }

  draw() {
    if (!this.surface.width) return;
    const context = this.surface.cleared();
    if (!this.#branches.length) return;
    const lines = this.#lines();
    const tubes = lines.flatMap(({ branch, points }) => {
      const found = [];
      for (let at = 0; at < points.length - 1; at += SEGMENT_POINTS) {
        found.push({ branch, at, points: points.slice(at, at + SEGMENT_POINTS + 1) });
      }
      return found;
    });
    const beams = this.#beams.map((beam) => this.#onScreen(axes(beam)[2]));
    for (const beam of beams) this.#drawBeam(context, beam, beam[2] > 0 ? -1 : 1);
    for (const { branch, at, points } of tubes.sort((a, b) => a.points[0][2] - b.points[0][2])) {
      const { stretch } = this;
      const picked = stretch?.branch === branch && at + SEGMENT_POINTS / 2 >= stretch.first && at < stretch.last;
      const light = 0.5 + points[0][2] / this.#radius_mm / 2; // nearer is brighter
      const followed = this.#moving.has(branch);
      context.strokeStyle = picked
        ? "white"
        : followed
          ? `hsl(171 70% ${18 + 44 * light}%)`
          : `hsl(214 14% ${20 + 34 * light}%)`;
      context.lineWidth = Math.max(2 * (this.#branches[branch].radius_mm?.[at] ?? 1) * this.#scale, 1.5);
      context.beginPath();
      for (const [x, y] of points) context.lineTo(x, y);
      context.stroke();
    }
    for (const beam of beams) this.#drawBeam(context, beam, beam[2] > 0 ? 1 : -1);
    this.#drawCompass(context);
    const at = (/** @type {Place} */ { branch, point }) => /** @type {Point2} */ (between(lines[branch].points, point));
    for (const [x, y] of this.marked.stent?.marks.map(at) ?? []) {
      Object.assign(context, { fillStyle: COLOURS.target }).fillRect(x - 4, y - 4, 8, 8);
    }
    if (this.marked.target) drawTarget(context, at(this.marked.target), 0);
    for (const wire of this.wires) drawTip(context, at(wire.outside ?? /** @type {Place} */ (wire)), 8, !!wire.outside);
  }

  get #scale() {
    return (this.#zoom * Math.min(this.surface.width, this.surface.height)) / (2 * this.#radius_mm);
  }

  /** @param {number[]} direction in LPS */
  #onScreen(direction) {
    return axes(this.eye).map((axis) => dot(axis, direction));
  }

  /** Every branch as screen x, screen y and nearness in millimetres. */
  #lines() {
    const [right, down, near] = axes(this.eye);
    const [scale, centre] = [this.#scale, this.#centre_mm];
    const x = this.surface.width / 2 - scale * dot(right, centre);
    const y = this.surface.height / 2 - scale * dot(down, centre);
    const z = -dot(near, centre);
    return this.#branches.map(({ points_mm }, branch) => ({
      branch,
      points: (this.#moving.get(branch) ?? points_mm).map((point) => [
        x + scale * dot(right, point),
        y + scale * dot(down, point),
        z + dot(near, point),
      ]),
    }));
  }

  /**
   * Half of a beam: from the heart to the detector (1), or to the tube (-1).
   * @param {CanvasRenderingContext2D} context
   * @param {number[]} beam on the screen
   * @param {1 | -1} end
   */
  #drawBeam(context, [x, y, z], end) {
    const reach = end * 0.85 * this.#radius_mm * this.#scale;
    context.save();
    context.translate(this.surface.width / 2, this.surface.height / 2);
    context.rotate(Math.atan2(y, x));
    const tip = reach * Math.hypot(x, y);
    Object.assign(context, { strokeStyle: COLOURS.coasting, fillStyle: `${COLOURS.coasting}22`, lineWidth: 1.5 });
    context.globalAlpha = end * z > 0 ? 1 : 0.55;
    context.beginPath();
    if (end > 0) context.ellipse(tip, 0, 26 * Math.abs(z), 26, 0, 0, 2 * Math.PI);
    else context.arc(tip, 0, 5, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
    context.beginPath();
    context.setLineDash([4, 5]);
    context.moveTo(0, 0);
    context.lineTo(tip, 0);
    context.stroke();
    context.translate(tip, 0);
    context.rotate(-Math.atan2(y, x));
    Object.assign(context, { fillStyle: COLOURS.coasting, font: "12px Inter", textAlign: "center" });
    if (end > 0) context.fillText("Detector", 0, -32);
    context.restore();
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawCompass(context) {
    const [left, top] = [40, this.surface.height - 40];
    Object.assign(context, { strokeStyle: COLOURS.quiet, fillStyle: COLOURS.quiet, lineWidth: 1 });
    Object.assign(context, { font: "12px Inter", textAlign: "center", textBaseline: "middle" });
    for (const [letter, axis] of COMPASS) {
      const [x, y] = this.#onScreen([0, 1, 2].map((other) => Number(other === axis)));
      context.beginPath();
      context.moveTo(left, top);
      context.lineTo(left + 20 * x, top + 20 * y);
      context.stroke();
      if (Math.hypot(x, y) > 0.3) context.fillText(letter, left + 30 * x, top + 30 * y);
    }
  }
}

// Draws one view of an overlay. Its canvas is translucent as a whole, so no pile of layers can hide a wire.

import { kindOf } from "./anatomies.js";
import { COLOURS, toneOf } from "./look.js";
import { between } from "./maths.js";

const CORRIDOR_ALPHA = 0.4;
const CALCIUM_THRESHOLD = 0.1;

/**
 * @typedef {object} Scene
 * @property {Overlay} overlay
 * @property {Anatomy | null} anatomy
 * @property {Layers} layers
 * @property {Marked} marked
 * @property {Stretch | null} stretch
 */

/** @typedef {{points: Point2[], first: number, last: number}} Piece some points of a line, on the screen */

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Scene} scene
 * @param {DrawnView} view
 * @param {(point_px: Point2) => Point2} toScreen
 * @param {number} perMm screen pixels to a millimetre of anatomy
 * @param {number} pen the width of a centreline, in screen pixels
 */
export function drawVessels(context, { overlay, anatomy, layers, marked, stretch }, view, toScreen, perMm, pen) {
  const colour = COLOURS[toneOf(overlay)];
  const { unseenColour, doubtful_mm } = kindOf(anatomy);
  const [seenKind, doubtfulKind, unseenKind, bridgedKind] = [
    { style: colour, dashes: [] },
    { style: COLOURS.doubtful, dashes: [] },
    { style: unseenColour || colour, dashes: [3 * pen, 2 * pen] },
    { style: COLOURS.unseen, dashes: [pen, 1.5 * pen] },
  ].map((kind) => ({ ...kind, centre: new Path2D(), wall: new Path2D(), corridor: new Path2D() }));
  const kinds = [bridgedKind, unseenKind, doubtfulKind, seenKind];
  const [calcium, picked, landing] = [new Path2D(), new Path2D(), new Path2D()];

  for (const { branch, points_px, error95_mm, seen } of view.branches) {
    const points = points_px.map(toScreen);
    const known = anatomy?.branches[branch];
    const radius = (/** @type {number} */ at) => (known?.radius_mm?.[at] ?? 1) * perMm;
    const doubted = (/** @type {number} */ at) => overlay.state === "tracking" && error95_mm[at] > doubtful_mm;
    const kindAt = (/** @type {number} */ at) =>
      seen[at] && seen[at + 1] ? (doubted(at) ? doubtfulKind : seenKind) : known?.inferred?.[at] ? bridgedKind : unseenKind;
    for (const { flag: kind, ...piece } of pieces(points, kindAt)) {
      if (layers.centreline) line(kind.centre, piece);
      if (layers.outline && known?.radius_mm) ribbon(kind.wall, piece, radius);
      if (layers.corridor) ribbon(kind.corridor, piece, (at) => error95_mm[at] * perMm);
    }
    const scores = layers.calcium && known?.calcium;
    if (scores) {
      for (const piece of pieces(points, (at) => scores[at] > CALCIUM_THRESHOLD)) {
        if (piece.flag) walls(calcium, piece, (at) => radius(at) + 2);
      }
    }
    if (stretch?.branch === branch) {
      walls(picked, { points, ...stretch }, (at) => radius(at) + 5);
      for (const at of [stretch.first, stretch.last]) ticks(picked, points, at, radius(at) + 5, 10);
    }
    for (const { point } of marked.stent?.marks.filter((mark) => mark.branch === branch) ?? []) {
      ticks(landing, points, point, radius(Math.round(point)) + 2, 7 * pen);
    }
  }

  for (const kind of kinds) stroke(context, kind.wall, kind.style, 1.4 * pen, kind.dashes);
  stroke(context, calcium, COLOURS.calcium, pen);
  // Rubbing out every lumen leaves the outline of the whole tree, with no wall across a fork or a crossing.
  context.globalCompositeOperation = "destination-out";
  for (const kind of kinds) context.fill(kind.wall);
  context.globalCompositeOperation = "source-over";

  context.globalAlpha = CORRIDOR_ALPHA;
  for (const kind of kinds) {
    context.fillStyle = kind.style;
    context.fill(kind.corridor);
  }
  context.globalAlpha = 1;
  for (const kind of kinds) stroke(context, kind.centre, kind.style, pen, kind.dashes);
  stroke(context, picked, "white", 0.7 * pen);

  stroke(context, landing, "black", 2.4 * pen);
  stroke(context, landing, COLOURS.target, 1.4 * pen);

  const { target } = marked;
  const aim = target && view.branches.find(({ branch }) => branch === target.branch);
  if (aim) {
    const corridor = aim.error95_mm[Math.round(target.point)] * perMm;
    drawTarget(context, toScreen(between(aim.points_px, target.point)), corridor);
  }
  for (const { kind, tip_px, outside, view: index } of overlay.devices ?? []) {
    if (overlay.views[index] !== view) continue;
    if (kind === "wire") drawTip(context, toScreen(tip_px), 4 * pen, !!outside);
    else drawCatheterTip(context, toScreen(tip_px), 4 * pen);
  }
}

/**
 * A thin diamond, so that it is not taken for a wire's ring, and draws the eye less.
 * @type {(context: CanvasRenderingContext2D, centre: Point2, radius: number) => void}
 */
function drawCatheterTip(context, [x, y], radius) {
  const diamond = new Path2D(`M${x} ${y - radius}l${radius} ${radius} ${-radius} ${radius} ${-radius} ${-radius}z`);
  stroke(context, diamond, "black", 3.5);
  stroke(context, diamond, COLOURS.device, 1.5);
}

/**
 * A ring that leaves the tip itself to be seen.
 * @param {CanvasRenderingContext2D} context
 * @param {number[]} centre
 * @param {number} radius
 * @param {boolean} outside
 */
export function drawTip(context, [x, y], radius, outside) {
  const ring = new Path2D();
  ring.arc(x, y, outside ? 1.6 * radius : radius, 0, 2 * Math.PI);
  stroke(context, ring, "black", outside ? 9 : 6);
  stroke(context, ring, outside ? COLOURS.lost : COLOURS.device, outside ? 6 : 3);
}

/** @type {(context: CanvasRenderingContext2D, from: Point2, to: Point2) => void} */
export function drawDrag(context, from, to) {
  const path = new Path2D();
  line(path, { points: [from, to], first: 0, last: 1 });
  stroke(context, path, COLOURS.device, 2, [5, 4]);
  drawTip(context, to, 22, false); // wider than a fingertip
}

/**
 * An open ring, at least as wide as the corridor there.
 * @param {CanvasRenderingContext2D} context
 * @param {Point2} centre
 * @param {number} corridor
 */
export function drawTarget(context, [x, y], corridor) {
  const radius = Math.max(corridor, 16);
  const ring = new Path2D();
  ring.arc(x, y, radius, 0, 2 * Math.PI);
  for (const angle of [0, Math.PI / 2, Math.PI, -Math.PI / 2]) {
    ring.moveTo(x + radius * Math.cos(angle), y + radius * Math.sin(angle));
    ring.lineTo(x + (radius + 9) * Math.cos(angle), y + (radius + 9) * Math.sin(angle));
  }
  stroke(context, ring, "black", 6.5);
  stroke(context, ring, COLOURS.target, 3.5);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {string} style
 * @param {number} width
 * @param {number[]} dashes
 */
function stroke(context, path, style, width, dashes = []) {
  Object.assign(context, { strokeStyle: style, lineWidth: width, lineCap: "butt", lineJoin: "bevel" });
  context.setLineDash(dashes);
  context.stroke(path);
}

/**
 * Cuts a line wherever `flagOf` changes from one segment to the next.
 * @template Flag
 * @param {Point2[]} points
 * @param {(segment: number) => Flag} flagOf
 */
function* pieces(points, flagOf) {
  for (let first = 0, last = 1; last < points.length; last++) {
    if (last === points.length - 1 || flagOf(last) !== flagOf(first)) {
      yield { points, first, last, flag: flagOf(first) };
      first = last;
    }
  }
}

/**
 * @param {Path2D} path
 * @param {Piece} piece
 */
function line(path, { points, first, last }) {
  path.moveTo(...points[first]);
  for (let at = first + 1; at <= last; at++) path.lineTo(...points[at]);
}

/**
 * The direction across the line, from points far enough apart to be steady.
 * @param {Point2[]} points
 * @param {number} at
 */
function across(points, at) {
  const [before, after] = [points[Math.max(at - 2, 0)], points[Math.min(at + 2, points.length - 1)]];
  return Math.atan2(after[1] - before[1], after[0] - before[0]) - Math.PI / 2;
}

/**
 * @param {Point2[]} points
 * @param {number} at
 * @param {number} distance to the left of the line, or to its right if negative
 * @returns {Point2}
 */
function beside(points, at, distance) {
  const angle = across(points, at);
  return [points[at][0] + distance * Math.cos(angle), points[at][1] + distance * Math.sin(angle)];
}

/**
 * A closed band along the line, with round ends.
 * @param {Path2D} path
 * @param {Piece} piece
 * @param {(at: number) => number} halfWidth
 */
function ribbon(path, { points, first, last }, halfWidth) {
  path.moveTo(...beside(points, first, halfWidth(first)));
  for (let at = first + 1; at < last; at++) path.lineTo(...beside(points, at, halfWidth(at)));
  path.arc(...points[last], halfWidth(last), across(points, last), across(points, last) + Math.PI);
  for (let at = last - 1; at > first; at--) path.lineTo(...beside(points, at, -halfWidth(at)));
  path.arc(...points[first], halfWidth(first), across(points, first) - Math.PI, across(points, first));
}

/**
 * @param {Path2D} path
 * @param {Piece} piece
 * @param {(at: number) => number} halfWidth
 */
function walls(path, { points, first, last }, halfWidth) {
  for (const side of [1, -1]) {
    path.moveTo(...beside(points, first, side * halfWidth(first)));
    for (let at = first + 1; at <= last; at++) path.lineTo(...beside(points, at, side * halfWidth(at)));
  }
}

/**
 * A tick on each side of a line, clear of its lumen.
 * @param {Path2D} path
 * @param {Point2[]} points
 * @param {number} at which may lie between two points
 * @param {number} clearance
 * @param {number} length
 */
function ticks(path, points, at, clearance, length) {
  const [[x, y], angle] = [between(points, at), across(points, Math.round(at))];
  for (const side of [1, -1]) {
    const [dx, dy] = [side * Math.cos(angle), side * Math.sin(angle)];
    path.moveTo(x + clearance * dx, y + clearance * dy);
    path.lineTo(x + (clearance + length) * dx, y + (clearance + length) * dy);
  }
}

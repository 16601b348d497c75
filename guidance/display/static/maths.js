// Numbers, and points as arrays of them.

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @type {(a: number[], b: number[]) => number} */
export const distance = (a, b) => Math.hypot(...a.map((value, axis) => value - b[axis]));

/**
 * @template {number[]} Point
 * @param {Point[]} points
 * @param {number} at an index, which may lie between two
 */
export function between(points, at) {
  const [before, after] = [points[Math.floor(at)], points[Math.ceil(at)]];
  return /** @type {Point} */ (before.map((value, axis) => value + (at % 1) * (after[axis] - value)));
}

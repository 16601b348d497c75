// Mouse, pen and touch, reduced to drags, pinches and taps in an element's own pixels.

import { distance } from "./maths.js";

const TAP_SLACK_PX = 6;

/**
 * @param {HTMLElement} element
 * @param {object} on
 * @param {(by: Point2, secondary: boolean) => void} on.drag `secondary` for the right mouse button
 * @param {(factor: number, about: Point2) => void} on.zoom
 * @param {(at: Point2) => void} on.tap
 * @param {(at: Point2) => ((to: Point2 | null, released: boolean) => void) | null} [on.grab]
 *   may take a drag for itself. What it returns is told where the pointer is, or null if the drag is called off.
 */
export function watchGestures(element, { drag, zoom, tap, grab }) {
  /** @type {Map<number, Point2>} */
  const pointers = new Map();
  let travelled = 0;
  /** @type {ReturnType<NonNullable<typeof grab>> | undefined} */
  let held;
  const letGo = (/** @type {Point2 | null} */ at) => (held = void held?.(at, true));

  /** @type {(event: MouseEvent) => Point2} */
  const place = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };

  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    travelled = pointers.size || event.button ? Infinity : 0;
    pointers.set(event.pointerId, place(event));
    letGo(null);
    if (!travelled) held = grab?.(place(event));
  };
  element.onpointermove = (event) => {
    const from = pointers.get(event.pointerId);
    if (!from) return;
    const to = place(event);
    const other = [...pointers.values()].find((point) => point !== from);
    pointers.set(event.pointerId, to);
    travelled += distance(from, to);
    // Zooming about the finger that stayed still keeps both fingers on the anatomy that they touched.
    if (other) zoom(Math.max(distance(to, other), 1) / Math.max(distance(from, other), 1), other);
    else if (held) held(to, false);
    else drag([to[0] - from[0], to[1] - from[1]], event.buttons === 2);
  };
  element.onpointerup = (event) => {
    letGo(travelled < TAP_SLACK_PX ? null : place(event));
    if (pointers.delete(event.pointerId) && travelled < TAP_SLACK_PX) tap(place(event));
  };
  element.onpointercancel = (event) => (letGo(null), pointers.delete(event.pointerId));
  element.oncontextmenu = (event) => event.preventDefault();
  element.onwheel = (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 500), place(event));
  };
}

/**
 * The place on some lines that is nearest to a point, if one is within reach of a finger.
 * @param {{branch: number, points: number[][]}[]} lines
 * @param {Point2} at
 * @returns {Place | null}
 */
export function nearest(lines, at) {
  let [best, reach] = [/** @type {Place | null} */ (null), 28];
  for (const { branch, points } of lines) {
    points.forEach((position, point) => {
      if (distance(at, position) < reach) [best, reach] = [{ branch, point }, distance(at, position)];
    });
  }
  return best;
}

// Keeps the mark on a catheter's tip from blinking, since the tip is found in each frame by itself, and not in all.

import { nearest } from "./gestures.js";

const [FRAMES, MAJORITY] = [5, 3];

export class SteadyTips {
  /** @type {Overlay[]} */
  #recent = []; // as they came

  /**
   * With a view's tips only if most recent frames had some. Where this one has none, they move with the nearest line.
   * @param {Overlay} overlay
   * @returns {Overlay}
   */
  steadied(overlay) {
    const alike = this.#recent.filter(({ run, anatomy }) => run === overlay.run && anatomy === overlay.anatomy);
    this.#recent = [overlay, ...alike].slice(0, FRAMES);
    const tips = overlay.views.flatMap((view, index) => {
      const found = this.#recent.filter((each) => tipsOf(each, index).length);
      if (found.length < MAJORITY) return [];
      const [last] = found;
      return tipsOf(last, index).flatMap((tip) => (last === overlay ? tip : carried(tip, last.views[index], view)));
    });
    return { ...overlay, devices: [...(overlay.devices ?? []).filter(({ kind }) => kind !== "catheter"), ...tips] };
  }
}

/** @type {(overlay: Overlay, index: number) => Device[]} */
const tipsOf = ({ devices = [] }, index) => devices.filter(({ kind, view }) => kind === "catheter" && view === index);

/** @type {(tip: Device, before: DrawnView | undefined, now: DrawnView) => Device[]} */
function carried(tip, before, now) {
  const place = nearest(before?.branches.map(({ branch, points_px }) => ({ branch, points: points_px })) ?? [], tip.tip_px);
  const [from, to] = [before, now].map(
    (view) => place && view?.branches.find(({ branch }) => branch === place.branch)?.points_px[place.point],
  );
  return from && to ? [{ ...tip, tip_px: [tip.tip_px[0] + to[0] - from[0], tip.tip_px[1] + to[1] - from[1]] }] : [];
}

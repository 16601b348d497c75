// What a study without CT adds to the page: the arteries' names, and the list of views that have a roadmap.

import { kindOf } from "./anatomies.js";
import { find, make } from "./dom.js";
import { angles } from "./look.js";

const NAMED = /^(LM|LAD|LCX|RCA|(D|OM)\d)$/;
const NAME_AT = 0.7; // of the way along a branch, where it has usually left its neighbours

/**
 * @param {CanvasRenderingContext2D} context
 * @param {import("./vessels.js").Scene} scene
 * @param {DrawnView} view
 * @param {(point_px: Point2) => Point2} toScreen
 * @param {number} perMm screen pixels to a millimetre of anatomy
 * @param {number} pen
 */
export function drawNames(context, { anatomy, layers }, view, toScreen, perMm, pen) {
  if (!layers.centreline || !anatomy || !kindOf(anatomy).named) return;
  const font = `600 ${6 * pen}px ${getComputedStyle(document.body).fontFamily}`;
  Object.assign(context, { font, textBaseline: "middle", fillStyle: "white", strokeStyle: "black", lineWidth: pen });
  context.setLineDash([]);
  for (const { branch, points_px } of view.branches) {
    const { name, radius_mm } = anatomy.branches[branch];
    if (!NAMED.test(name)) continue;
    const at = Math.floor(NAME_AT * points_px.length);
    const [x, y] = toScreen(points_px[at]);
    const beside = (radius_mm?.[at] ?? 1) * perMm + 2 * pen; // clear of the lumen, where a wire may be
    context.strokeText(name, x + beside, y - beside);
    context.fillText(name, x + beside, y - beside);
  }
}

export class StoredViews {
  #element = find(".stored");
  #listed = "";

  /** @param {import("./stage.js").Stage} stage */
  constructor(stage) {
    this.stage = stage;
  }

  /** @param {StoredView[] | undefined} views */
  show(views) {
    const listed = JSON.stringify(views?.map((view) => [describe(view), view.present]) ?? []);
    if (!views || listed === this.#listed) return;
    // A roadmap is wired by its lumen, so the first one of a case brings its outline up.
    if (views.length && this.#element.hidden && !this.stage.layers.outline) this.stage.layerButtons[1].click();
    [this.#listed, this.#element.hidden] = [listed, this.#element.hidden && !views.length];
    const items = views.map((view) => make("li", { ariaCurrent: String(view.present) }, describe(view)));
    find("ol", this.#element).replaceChildren(...items);
  }

  forget() {
    [this.#listed, this.#element.hidden] = ["", true];
  }
}

/** @param {StoredView} view */
function describe({ number, geometry, sides }) {
  return `${geometry.primary_deg === undefined ? `View ${number + 1}` : angles(geometry)} · ${sides.join(" and ")}`;
}

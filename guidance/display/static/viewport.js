// One plane: its picture, its overlay, and how they are zoomed, panned and windowed.

import { Surface, find, make, write } from "./dom.js";
import { nearest, watchGestures } from "./gestures.js";
import { angles } from "./look.js";
import { clamp } from "./maths.js";
import { drawNames } from "./roadmap.js";
import { drawDrag, drawVessels } from "./vessels.js";

const MAX_ZOOM = 12;
const RULER_MM = 10;

export class Viewport {
  element = make(
    "div",
    { className: "viewport" },
    make("canvas", { className: "picture" }),
    make("canvas", { className: "lines" }),
    ...["angles", "frame", "adjustments", "ruler"].map((name) => make("span", { className: `corner ${name}` })),
  );
  windowing = false; // whether a drag changes window and level instead of panning
  /** @type {(point_px: Point2, place: Place | null) => void} */
  onTap = () => {};
  /** @type {((place: Place, to_px: Point2) => void) | null} */
  onDrag = null; // while it is set, a drag that starts on a line takes that point along

  #picture = /** @type {HTMLCanvasElement} */ (find(".picture", this.element));
  #lines = new Surface(find(".lines", this.element), () => this.#redraw());
  /** @type {import("./vessels.js").Scene | null} */
  #scene = null;
  /** @type {Point2[] | null} */
  #dragged = null; // from and to, on the screen
  #size = [1, 1]; // columns, rows
  #zoom = 1;
  #centre = [0.5, 0.5]; // the part of the picture at the middle of the element
  #level = 0.5;
  #width = 1;

  /** @param {number} index which view of each instant this is */
  constructor(index) {
    this.index = index;
    watchGestures(this.element, {
      drag: ([x, y], secondary) => (secondary || this.windowing ? this.window(y / 600, x / 400) : this.pan(x, y)),
      zoom: (factor, about) => this.zoom(factor, about),
      tap: (at) => this.onTap(this.#toPixel(at), this.#placeAt(at)),
      grab: (from) => {
        const place = this.onDrag && this.#placeAt(from);
        const line = this.#view?.branches.find(({ branch }) => branch === place?.branch);
        if (!place || !line) return null;
        return (to, released) => {
          this.#dragged = to && !released ? [this.#toScreen()(line.points_px[place.point]), to] : null;
          this.#redraw();
          if (to && released) this.onDrag?.(place, this.#toPixel(to));
        };
      },
    });
    this.element.ondblclick = () => this.fit();
  }

  /**
   * @param {Instant} instant
   * @param {ImageBitmap} bitmap
   */
  setPicture({ overlay, pictures }, bitmap) {
    const { rows, columns, geometry } = pictures[this.index];
    if (columns !== this.#size[0] || rows !== this.#size[1]) {
      this.#size = [this.#picture.width, this.#picture.height] = [columns, rows];
    }
    this.#picture.getContext("bitmaprenderer", { alpha: false })?.transferFromImageBitmap(bitmap);
    const plane = pictures.length > 1 ? `${"ABCD"[this.index]}\u2002·\u2002` : "";
    write(find(".angles", this.element), plane + angles(geometry));
    if (this.index) return;
    write(
      find(".frame", this.element),
      `${overlay.run === null ? "Frame" : `Run ${overlay.run} · frame`} ${overlay.frame}`,
    );
  }

  /** @param {import("./vessels.js").Scene | null} scene */
  setScene(scene) {
    this.#scene = scene;
    this.#redraw();
  }

  /**
   * @param {number} factor
   * @param {Point2} about
   */
  zoom(factor, about = [this.#lines.width / 2, this.#lines.height / 2]) {
    const held = this.#toPixel(about);
    this.#zoom = clamp(this.#zoom * factor, 1, MAX_ZOOM);
    const [x, y] = this.#toScreen()(held);
    this.pan(about[0] - x, about[1] - y);
  }

  /** @param {Point2} by screen pixels */
  pan(...by) {
    const room = [this.#lines.width, this.#lines.height];
    this.#centre = this.#size.map((pixels, axis) => {
      const extent = pixels * this.#scale;
      const margin = Math.min(room[axis] / extent / 2, 0.5); // the picture cannot be dragged out of sight
      return clamp(this.#centre[axis] - by[axis] / extent, margin, 1 - margin);
    });
    this.#redraw();
  }

  /**
   * @param {number} level change, as a share of the grey scale
   * @param {number} width likewise
   */
  window(level, width) {
    this.#level = clamp(this.#level + level, 0.05, 0.95);
    this.#width = clamp(this.#width + width, 0.1, 2);
    this.#redraw();
  }

  fit() {
    [this.#zoom, this.#centre, this.#level, this.#width] = [1, [0.5, 0.5], 0.5, 1];
    this.#redraw();
  }

  /** @param {Point2} at on the screen */
  #placeAt(at) {
    const toScreen = this.#toScreen();
    const lines = this.#view?.branches.map(({ branch, points_px }) => ({ branch, points: points_px.map(toScreen) }));
    return nearest(lines ?? [], at);
  }

  get #view() {
    return this.#scene?.overlay.views[this.index];
  }

  get #scale() {
    return this.#zoom * Math.min(this.#lines.width / this.#size[0], this.#lines.height / this.#size[1]);
  }

  /** @returns {(point_px: Point2) => Point2} */
  #toScreen() {
    const scale = this.#scale;
    // Pixel centres are at integers, so the picture's corner is at (-0.5, -0.5).
    const left = this.#lines.width / 2 + (0.5 - this.#centre[0] * this.#size[0]) * scale;
    const top = this.#lines.height / 2 + (0.5 - this.#centre[1] * this.#size[1]) * scale;
    return ([column, row]) => [left + column * scale, top + row * scale];
  }

  /** @type {(at: Point2) => Point2} */
  #toPixel([x, y]) {
    const [left, top] = this.#toScreen()([0, 0]);
    return [(x - left) / this.#scale, (y - top) / this.#scale];
  }

  #redraw() {
    const toScreen = this.#toScreen();
    const [left, top] = toScreen([-0.5, -0.5]);
    this.#picture.style.transform = `translate(${left}px, ${top}px) scale(${this.#scale})`;

    const windowed = this.#level !== 0.5 || this.#width !== 1;
    const [black, white] = [this.#level - this.#width / 2, this.#level + this.#width / 2];
    // Filters clip after each step, so set the white point, then the black point on the negative.
    const filter = `brightness(${1 / white}) invert() brightness(${white / (white - black)}) invert()`;
    this.#picture.style.filter = windowed ? filter : "";
    const adjustments = [
      this.#zoom > 1 && `Zoom ${this.#zoom.toFixed(1)}×`,
      windowed && `W ${Math.round(255 * this.#width)} L ${Math.round(255 * this.#level)}`,
    ];
    write(find(".adjustments", this.element), adjustments.filter(Boolean).join(" · "));

    const [context, view, ruler] = [this.#lines.cleared(), this.#view, find(".ruler", this.element)];
    ruler.hidden = !view;
    if (!this.#scene || !view) return;
    const perMm = this.#scale / view.pixel_mm;
    const pen = Math.max(Math.min(this.#lines.width, this.#lines.height) / 280, 2.5);
    drawVessels(context, this.#scene, view, toScreen, perMm, pen);
    drawNames(context, this.#scene, view, toScreen, perMm, pen);
    if (this.#dragged) drawDrag(context, this.#dragged[0], this.#dragged[1]);
    ruler.style.setProperty("--length", `${Math.round(RULER_MM * perMm)}px`);
    write(ruler, `${this.#scene.overlay.assumed_geometry?.length ? "about " : ""}${RULER_MM} mm`);
  }
}

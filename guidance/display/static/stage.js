// The planes side by side, with the buttons and keys that change how they look. The report uses it too.

import { kindOf } from "./anatomies.js";
import { capitalised, find, press, write } from "./dom.js";
import { showLegend } from "./legend.js";
import { Viewport } from "./viewport.js";

const PAN_PX = 60;
const USUAL_LAYERS = { centreline: true, outline: false, corridor: false, calcium: true };
const LAYER_NAMES = /** @type {(keyof Layers)[]} */ (Object.keys(USUAL_LAYERS));

export class Stage {
  /** @type {Layers} */
  layers = { ...USUAL_LAYERS };
  /** @type {(view: number, point_px: Point2, place: Place | null) => void} */
  onTap = () => {};
  /** @type {(view: number, place: Place, to_px: Point2) => void} */
  onDrag = () => {};
  correcting = false;
  /** @type {Viewport[]} */
  #viewports = [];
  /** @type {Instant | null} */
  #instant = null;
  /** @type {Record<string, Marked> | null} */
  #marked = null; // by anatomy; without it, each overlay's own marks are drawn
  /** @type {{anatomy?: string | null, stretch: Stretch | null}} */
  #highlighted = { stretch: null };
  #withdrawn = false;
  #hidden = false;
  #windowing = false;

  /** @param {import("./toolbar.js").Toolbar} toolbar */
  constructor(toolbar) {
    this.element = find(".planes");
    this.layerButtons = toolbar.group(
      ...LAYER_NAMES.map((name, index) => ({
        icon: name,
        label: capitalised(name),
        key: String(index + 1),
        toggle: (/** @type {boolean} */ on) => {
          this.layers[name] = on;
          this.#draw();
        },
      })),
      { icon: "hide", label: "Hide", key: "h", toggle: (on) => ((this.#hidden = on), this.#draw()) },
    );

    /** @type {(change: (viewport: Viewport) => void) => () => void} */
    const each = (change) => () => this.#viewports.forEach(change);
    this.viewButtons = toolbar.group(
      { icon: "window", label: "Window", key: "w", toggle: (on) => ((this.#windowing = on), this.#draw()) },
      { icon: "fit", label: "Fit", key: "0", act: each((viewport) => viewport.fit()) },
      { icon: "screen", label: "Full screen", key: "f", act: toggleFullScreen },
    );
    toolbar.keys({
      "+": each((viewport) => viewport.zoom(1.25)),
      "=": each((viewport) => viewport.zoom(1.25)),
      "-": each((viewport) => viewport.zoom(0.8)),
      "Shift+ArrowLeft": each((viewport) => viewport.pan(PAN_PX, 0)),
      "Shift+ArrowRight": each((viewport) => viewport.pan(-PAN_PX, 0)),
      "Shift+ArrowUp": each((viewport) => viewport.pan(0, PAN_PX)),
      "Shift+ArrowDown": each((viewport) => viewport.pan(0, -PAN_PX)),
      "[": each((viewport) => viewport.window(0.03, 0)),
      "]": each((viewport) => viewport.window(-0.03, 0)),
      "{": each((viewport) => viewport.window(0, 0.06)),
      "}": each((viewport) => viewport.window(0, -0.06)),
    });
    this.restoreDefaults();
  }

  /** What was hidden for one patient must not stay hidden for the next. */
  restoreDefaults() {
    [this.layers, this.#hidden, this.#windowing] = [{ ...USUAL_LAYERS }, false, false];
    this.layerButtons.forEach((button, index) => press(button, this.layers[LAYER_NAMES[index]] ?? false));
    press(this.viewButtons[0], false);
    this.#draw();
  }

  /**
   * Pictures and lines change in one step, so that no overlay is ever seen on another frame.
   * @param {Instant} instant
   * @param {ImageBitmap[]} bitmaps
   */
  show(instant, bitmaps) {
    if (bitmaps.length !== this.#viewports.length) this.#lay(bitmaps.length);
    [this.#instant, this.#withdrawn] = [instant, false];
    this.#viewports.forEach((viewport, index) => viewport.setPicture(instant, bitmaps[index]));
    this.#draw();
  }

  /**
   * Offer the layers, and the parts of the page, that this anatomy has a use for.
   * @param {Anatomy | null} anatomy
   */
  suit(anatomy) {
    const [{ lines, parts }, branches] = [kindOf(anatomy), anatomy?.branches ?? []];
    showLegend(anatomy);
    for (const element of document.querySelectorAll("[data-part]")) {
      element.toggleAttribute("hidden", !parts.includes(element.getAttribute("data-part") ?? ""));
    }
    write(find("span", this.layerButtons[0]), lines);
    this.layerButtons[1].disabled = !branches.some(({ radius_mm }) => radius_mm);
    this.layerButtons[3].disabled = !branches.some(({ calcium }) => calcium);
  }

  get hasPicture() {
    return this.#instant !== null;
  }

  /** Take the lines away, and leave the last picture dimmed. */
  withdraw() {
    this.#withdrawn = true;
    this.#draw();
  }

  clear() {
    this.#instant = null;
    this.#lay(0);
  }

  /** @param {Record<string, Marked>} marked */
  mark(marked) {
    this.#marked = marked;
    this.#draw();
  }

  /**
   * @param {string | null | undefined} anatomy
   * @param {Stretch | null} stretch
   */
  highlight(anatomy, stretch) {
    this.#highlighted = { anatomy, stretch };
    this.#draw();
  }

  /** @param {number} count */
  #lay(count) {
    this.#viewports = Array.from({ length: count }, (_, index) => new Viewport(index));
    for (const viewport of this.#viewports) viewport.onTap = (at, place) => this.onTap(viewport.index, at, place);
    this.element.replaceChildren(...this.#viewports.map(({ element }) => element));
    document.body.dataset.planes = String(count);
  }

  #draw() {
    const instant = this.#withdrawn || this.#hidden ? null : this.#instant;
    const id = instant?.overlay.anatomy ?? "";
    const marked = (this.#marked ? this.#marked[id] : instant?.overlay) ?? {};
    const stretch = id === this.#highlighted.anatomy ? this.#highlighted.stretch : null;
    this.element.classList.toggle("withdrawn", this.#withdrawn);
    this.element.classList.toggle("windowing", this.#windowing);
    this.element.classList.toggle("overlay-hidden", this.#hidden);
    for (const viewport of this.#viewports) {
      viewport.windowing = this.#windowing;
      viewport.onDrag = this.correcting ? (place, to_px) => this.onDrag(viewport.index, place, to_px) : null;
      viewport.setScene(instant && { ...instant, marked, stretch, layers: this.layers });
    }
  }
}

function toggleFullScreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
}

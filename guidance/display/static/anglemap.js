// Foreshortening and overlap over the angles that the C-arm reaches. Bright is good, and hatching is overlap.

import { Surface } from "./dom.js";
import { watchGestures } from "./gestures.js";
import { COLOURS } from "./look.js";

const MARGIN = { across: 50, down: 18 }; // for the labels
const BANDS = /** @type {const} */ ([
  [0.05, "#bfe9e0"],
  [0.1, "#6fbfba"],
  [0.2, "#3a8896"],
  [0.4, "#25536b"],
  [1, "#1a2b3d"],
]);
const OVERLAPPED = 0.1;
const [BEAM, TAPPED, BEST] = /** @type {const} */ (["beam", "tapped", "best"]);
const PINS = { beam: [COLOURS.coasting, "#0e1319"], tapped: ["white", "#0e1319"], best: ["#0e1319", "white"] };

export class AngleMap {
  /** @type {(angles: Required<Geometry>) => void} */
  onPick = () => {};
  onChange = () => {};
  /** @type {Viewpoint | null} */
  #tapped = null;
  /** @type {ViewMap | null} */
  #map = null;
  /** @type {Geometry[]} */
  #beams = [];

  /** @param {HTMLElement} canvas */
  constructor(canvas) {
    this.surface = new Surface(canvas, () => this.#draw());
    const tap = (/** @type {Point2} */ [x, y]) => {
      const [left, top] = this.#place(0, 0);
      const view = this.#rated({
        primary_deg: (x - left) / this.#perDegree,
        secondary_deg: (top - y) / this.#perDegree,
      });
      if (!view) return;
      this.onPick((this.#tapped = view));
      this.#changed();
    };
    watchGestures(canvas, { tap, drag() {}, zoom() {} });
  }

  /** @param {ViewMap | null} map */
  setMap(map) {
    [this.#map, this.#tapped] = [map, null];
    this.#changed();
  }

  /** @param {Geometry[]} beams */
  setBeams(beams) {
    if (JSON.stringify(beams) === JSON.stringify(this.#beams)) return;
    this.#beams = beams;
    this.#changed();
  }

  /**
   * The C-arm's present angles, the last tap, then the best views. The figures are missing beyond the arm's reach.
   * @returns {(Geometry & Partial<Viewpoint> & {sign: string, kind: "beam" | "tapped" | "best"})[]}
   */
  get pins() {
    if (!this.#map) return [];
    const beams = this.#beams.filter((beam) => beam.primary_deg !== undefined && beam.secondary_deg !== undefined);
    return [
      ...beams.map((beam, at) => ({
        ...this.#rated(beam),
        ...beam,
        sign: beams.length > 1 ? "AB"[at] : "C",
        kind: BEAM,
      })),
      ...(this.#tapped ? [{ ...this.#tapped, sign: "+", kind: TAPPED }] : []),
      ...this.#map.best.map((view, rank) => ({ ...view, sign: String(rank + 1), kind: BEST })),
    ];
  }

  /**
   * @param {Geometry} angles
   * @returns {Viewpoint | null} the nearest of the rated angles, if the arm reaches it
   */
  #rated({ primary_deg = NaN, secondary_deg = NaN }) {
    const map = this.#map;
    if (!map) return null;
    const step = map.primary_deg[1] - map.primary_deg[0];
    const column = Math.round((primary_deg - map.primary_deg[0]) / step);
    const row = Math.round((secondary_deg - map.secondary_deg[0]) / step);
    if (!map.reachable[row]?.[column]) return null;
    const [foreshortening, overlap] = [map.foreshortening[row][column], map.overlap[row][column]];
    return { primary_deg: map.primary_deg[column], secondary_deg: map.secondary_deg[row], foreshortening, overlap };
  }

  #changed() {
    this.#draw();
    this.onChange();
  }

  get #perDegree() {
    const [across, down] = [this.#map?.primary_deg.at(-1) ?? 90, this.#map?.secondary_deg.at(-1) ?? 45];
    return Math.min((this.surface.width / 2 - MARGIN.across) / across, (this.surface.height / 2 - MARGIN.down) / down);
  }

  /** @type {(primary_deg: number, secondary_deg: number) => Point2} */
  #place(primary_deg, secondary_deg) {
    const { width, height } = this.surface;
    return [width / 2 + primary_deg * this.#perDegree, height / 2 - secondary_deg * this.#perDegree];
  }

  #draw() {
    const [context, map] = [this.surface.cleared(), this.#map];
    if (!map || !this.surface.width) return;
    const [across, down] = [-map.primary_deg[0], -map.secondary_deg[0]];
    const cell = (map.primary_deg[1] - map.primary_deg[0]) * this.#perDegree;
    context.save();
    context.ellipse(...this.#place(0, 0), across * this.#perDegree, down * this.#perDegree, 0, 0, 2 * Math.PI);
    context.clip();
    const overlapped = new Path2D();
    map.secondary_deg.forEach((secondary, row) => {
      map.primary_deg.forEach((primary, column) => {
        const [x, y] = this.#place(primary, secondary);
        context.fillStyle = (BANDS.find(([limit]) => map.foreshortening[row][column] <= limit) ?? BANDS[4])[1];
        context.fillRect(x - cell / 2, y - cell / 2, cell + 1, cell + 1);
        if (map.overlap[row][column] > OVERLAPPED) overlapped.rect(x - cell / 2, y - cell / 2, cell, cell);
      });
    });
    context.clip(overlapped);
    context.beginPath();
    for (let x = 0; x < this.surface.width + this.surface.height; x += 6) {
      context.moveTo(x, 0);
      context.lineTo(x - this.surface.height, this.surface.height);
    }
    Object.assign(context, { strokeStyle: "#c2483f", lineWidth: 1.5 }).stroke();
    context.restore();

    context.beginPath();
    for (let degrees = -60; degrees <= 60; degrees += 30) {
      context.moveTo(...this.#place(degrees, -down));
      context.lineTo(...this.#place(degrees, down));
      if (Math.abs(degrees) > down) continue;
      context.moveTo(...this.#place(-across, degrees));
      context.lineTo(...this.#place(across, degrees));
    }
    Object.assign(context, { strokeStyle: "#0e131966", lineWidth: 1 }).stroke();
    Object.assign(context, {
      font: "600 12px Inter",
      textAlign: "center",
      textBaseline: "middle",
      fillStyle: COLOURS.quiet,
    });
    const [across_px, down_px] = [24 / this.#perDegree, 11 / this.#perDegree];
    for (const primary of [-60, -30, 0, 30, 60]) {
      context.fillText(`${Math.abs(primary)}°`, ...this.#place(primary, -down - down_px));
    }
    context.fillText("RAO", ...this.#place(-across, -down - down_px));
    context.fillText("LAO", ...this.#place(across, -down - down_px));
    for (const [secondary, text] of /** @type {const} */ ([
      [30, "CRA 30°"],
      [0, "0°"],
      [-30, "CAU 30°"],
    ])) {
      context.fillText(text, ...this.#place(-across - across_px, secondary));
    }

    for (const { primary_deg = 0, secondary_deg = 0, sign, kind } of this.pins.reverse()) {
      const [[x, y], [fill, ink]] = [this.#place(primary_deg, secondary_deg), PINS[kind]];
      context.beginPath();
      context.arc(x, y, 10, 0, 2 * Math.PI);
      Object.assign(context, { fillStyle: fill, strokeStyle: ink, lineWidth: 1.5 }).fill();
      context.stroke();
      Object.assign(context, { fillStyle: ink }).fillText(sign, x, y + 0.5);
    }
  }
}

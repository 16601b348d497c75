// Foreshortening and overlap over the angles that the C-arm reaches. Bright is good, and hatching is overlap.

import { Surface } from "./dom.js";
import { watchGestures } from "./gestures.js";
import { COLOURS } from "./look.js";

const MARGIN = 25;
const BANDS = /** @type {const} */ ([
  [0.05, "#bfe9e0"],
  [0.1, "#6fbfba"],
  [0.2, "#3a8896"],
  [0.4, "#25536b"],
  [1, "#1a2b3d"],
]);
const OVERLAPPED = 0.1;

export class AngleMap {
  /** @type {(angles: Required<Geometry>) => void} */
  onPick = () => {};
  /** @type {ViewMap | null} */
  #map = null;
  /** @type {Geometry[]} */
  #beams = [];

  /** @param {HTMLElement} canvas */
  constructor(canvas) {
    this.surface = new Surface(canvas, () => this.#draw());
    const tap = (/** @type {Point2} */ [x, y]) => {
      const [left, top] = this.#place(0, 0);
      this.onPick({ primary_deg: (x - left) / this.#perDegree, secondary_deg: (top - y) / this.#perDegree });
    };
    watchGestures(canvas, { tap, drag() {}, zoom() {} });
  }

  /** @param {ViewMap | null} map */
  setMap(map) {
    this.#map = map;
    this.#draw();
  }

  /** @param {Geometry[]} beams */
  setBeams(beams) {
    if (JSON.stringify(beams) === JSON.stringify(this.#beams)) return;
    this.#beams = beams;
    this.#draw();
  }

  get #perDegree() {
    const [across, down] = [this.#map?.primary_deg.at(-1) ?? 90, this.#map?.secondary_deg.at(-1) ?? 45];
    return Math.min((this.surface.width / 2 - 1.6 * MARGIN) / across, (this.surface.height / 2 - MARGIN) / down);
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
    const gap = 10 / this.#perDegree;
    context.fillText("RAO", ...this.#place(-across - 2.3 * gap, 0));
    context.fillText("LAO", ...this.#place(across + 2.3 * gap, 0));
    context.fillText("Cranial", ...this.#place(0, down + 1.7 * gap));
    context.fillText("Caudal", ...this.#place(0, -down - 1.7 * gap));

    /** @type {(at: Geometry, fill: string, ink: string, text: string) => void} */
    const pin = ({ primary_deg, secondary_deg }, fill, ink, text) => {
      if (primary_deg === undefined || secondary_deg === undefined) return;
      const [x, y] = this.#place(primary_deg, secondary_deg);
      context.beginPath();
      context.arc(x, y, 10, 0, 2 * Math.PI);
      Object.assign(context, { fillStyle: fill, strokeStyle: ink, lineWidth: 1.5 }).fill();
      context.stroke();
      Object.assign(context, { fillStyle: ink }).fillText(text, x, y + 0.5);
    };
    map.best.forEach((view, rank) => pin(view, "#0e1319", "white", String(rank + 1)));
    for (const beam of this.#beams) pin(beam, COLOURS.coasting, "#0e1319", "C");
  }
}

// The stent plan: the vessel laid straight above its diameter curve, with two landing marks. The report uses it too.

import { isFlat } from "./anatomies.js";
import { Surface, capitalised, find, make, write } from "./dom.js";
import { COLOURS } from "./look.js";
import { clamp } from "./maths.js";

const CONTEXT_MM = 14; // shown beyond each mark
const [LEFT, RIGHT, TOP, BOTTOM] = [26, 10, 16, 22];
const KEY_STEPS = /** @type {Record<string, number>} */ ({ ArrowLeft: -0.5, ArrowRight: 0.5 });

/** @type {(value: number | null | undefined, digits: number) => string} */
const fixed = (value, digits) => value?.toFixed(digits) ?? "–";

export class StentPlan {
  /** @type {((anatomy: string, marks: Place[]) => Promise<boolean>) | null} */
  onMove = null;
  element = find(".stent");
  #title = make("h2");
  #values = { length: make("output"), proximal: make("output"), distal: make("output"), minimum: make("output") };
  #note = make("p", { className: "note" });
  #canvas = make("canvas");
  #surface = new Surface(this.#canvas, () => this.#draw());
  #handles = ["Proximal", "Distal"].map((end) => make("button", { className: "landing", ariaLabel: `${end} mark` }));
  /** @type {{stent: Stent, vessel: Straightened} | null} */
  #plan = null;
  #marks_mm = [0, 0];
  #range_mm = [0, 1];
  #held = false;

  constructor() {
    const figures = Object.entries(this.#values).map(([name, value]) =>
      make("div", { className: name }, make("h2", {}, capitalised(name)), value),
    );
    const strip = make("div", { className: "strip" }, this.#canvas, ...this.#handles);
    this.element.prepend(this.#title, make("div", { className: "figures" }, ...figures), strip, this.#note);
    this.#handles.forEach((handle, end) => {
      handle.onpointerdown = ({ pointerId }) => {
        this.#held = !!this.onMove;
        handle.setPointerCapture(pointerId);
      };
      handle.onpointermove = ({ clientX }) => {
        const share = (clientX - this.#canvas.getBoundingClientRect().left - LEFT) / (this.#surface.width - LEFT - RIGHT);
        if (this.#held) this.#move(end, this.#range_mm[0] + share * (this.#range_mm[1] - this.#range_mm[0]));
      };
      handle.onlostpointercapture = () => this.#held && this.#release();
      handle.onkeydown = (event) => {
        if (!(event.key in KEY_STEPS && this.onMove)) return;
        event.stopPropagation();
        this.#move(end, this.#marks_mm[end] + KEY_STEPS[event.key]);
        this.#release();
      };
    });
  }

  /**
   * @param {Stent | undefined} stent
   * @param {Straightened | null} vessel
   * @param {string} caveat about the scale
   */
  show(stent, vessel, caveat) {
    if (this.#held && stent) return;
    this.#plan = stent && vessel ? { stent, vessel } : null;
    this.element.hidden = !this.#plan;
    if (!stent || !vessel) return;
    this.#marks_mm = stent.marks.map(({ along_mm }) => along_mm);
    const [from_mm, to_mm] = this.#marks_mm;
    this.#range_mm = [Math.max(from_mm - CONTEXT_MM, 0), Math.min(to_mm + CONTEXT_MM, vessel.along_mm.at(-1) ?? 1)];
    write(this.#title, `Stent in ${vessel.name} · mm`);
    write(this.#values.proximal, fixed(stent.proximal_mm, 1));
    write(this.#values.distal, fixed(stent.distal_mm, 1));
    write(this.#values.minimum, fixed(stent.minimum_mm, 1));
    const narrowing = `${fixed(stent.stenosis_percent, 0)}% stenosis; reference ${fixed(stent.reference_mm, 1)} mm.`;
    write(this.#note, `${stent.reference_mm ? narrowing : "These centrelines have no radii."} ${caveat}`);
    this.#draw();
  }

  /** @type {(end: number, to_mm: number) => void} */
  #move(end, to_mm) {
    const [low, high] = end ? [this.#marks_mm[0] + 1, this.#range_mm[1]] : [this.#range_mm[0], this.#marks_mm[1] - 1];
    this.#marks_mm[end] = clamp(to_mm, low, high);
    // The server measures them, so until it has, they would belong to where the marks were.
    for (const name of /** @type {const} */ (["proximal", "distal", "minimum"])) write(this.#values[name], "–");
    this.#draw();
  }

  async #release() {
    this.#held = false;
    if (!this.#plan) return;
    const { stent, vessel } = this.#plan;
    const marks = this.#marks_mm.map((at_mm) => {
      const row = Math.max(vessel.along_mm.findLastIndex((along_mm) => along_mm <= at_mm), 0);
      const joined = vessel.branch[row + 1] === vessel.branch[row];
      const share = joined ? (at_mm - vessel.along_mm[row]) / (vessel.along_mm[row + 1] - vessel.along_mm[row]) : 0;
      return { branch: vessel.branch[row], point: vessel.point[row] + Math.max(share, 0) };
    });
    if (!(await this.onMove?.(vessel.anatomy, marks))) this.show(stent, vessel, "");
  }

  #draw() {
    if (!this.#plan) return;
    const { along_mm, diameter_mm, reference_mm, calcium } = this.#plan.vessel;
    const [{ width, height }, [low_mm, high_mm]] = [this.#surface, this.#range_mm];
    const x = (/** @type {number} */ mm) => LEFT + ((mm - low_mm) / (high_mm - low_mm)) * (width - LEFT - RIGHT);
    write(this.#values.length, fixed(this.#marks_mm[1] - this.#marks_mm[0], 1));
    this.#handles.forEach((handle, end) => (handle.style.left = `${x(this.#marks_mm[end])}px`));
    if (!width) return;

    const rows = along_mm.flatMap((mm, row) => (mm > low_mm - 2 && mm < high_mm + 2 ? row : []));
    const widest_mm = Math.ceil(Math.max(2, ...rows.map((row) => Math.max(diameter_mm[row] ?? 0, reference_mm[row] ?? 0))));
    const [room, floor] = [height - TOP - BOTTOM, height - BOTTOM];
    const wall = (/** @type {number} */ mm) => TOP + 0.2 * room * (1 + (0.9 * mm) / widest_mm);
    const y = (/** @type {number} */ mm) => floor - (0.52 * room * mm) / widest_mm;
    const context = this.#surface.cleared();
    Object.assign(context, { font: "12px Inter", textAlign: "center", textBaseline: "middle" });
    /** @type {(text: number, at: Point2, rule: [number, number, number, number]) => void} */
    const tick = (text, at, rule) => {
      Object.assign(context, { fillStyle: COLOURS.rule }).fillRect(...rule);
      Object.assign(context, { fillStyle: COLOURS.quiet }).fillText(String(text), ...at);
    };
    for (let mm = 0; mm <= widest_mm; mm += widest_mm > 4 ? 2 : 1) tick(mm, [10, y(mm)], [LEFT, y(mm), width - LEFT - RIGHT, 1]);
    const step_mm = high_mm - low_mm > 90 ? 20 : 10;
    for (let mm = step_mm * Math.ceil(low_mm / step_mm); mm <= high_mm; mm += step_mm) tick(mm, [x(mm), floor + 14], [x(mm), floor, 1, 6]);

    context.rect(LEFT, 0, width - LEFT - RIGHT, height);
    context.clip();
    /** @type {(some: number[], heightOf: (row: number) => number, path?: Path2D) => Path2D} */
    const along = (some, heightOf, path = new Path2D()) => {
      for (const row of some) path.lineTo(x(along_mm[row]), heightOf(row));
      return path;
    };
    const lumen = along(rows, (row) => wall(diameter_mm[row] ?? 0.2));
    along(rows.toReversed(), (row) => wall(-(diameter_mm[row] ?? 0.2)), lumen);
    Object.assign(context, { fillStyle: COLOURS.searching }).fill(lumen);
    context.fillStyle = COLOURS.calcium;
    for (const row of rows.filter((row) => calcium[row] > 0.1)) {
      for (const side of [1, -1]) {
        const left = x(along_mm[row]);
        context.fillRect(left, wall(side * (reference_mm[row] ?? 0)) + side * 5 - 1.5, x(along_mm[row + 1]) - left + 0.5, 3);
      }
    }
    const [from, to] = this.#marks_mm.map(x);
    Object.assign(context, { fillStyle: `${COLOURS.target}1f` }).fillRect(from, TOP, to - from, room);
    if (diameter_mm[rows[0]] === null) return;
    Object.assign(context, { strokeStyle: COLOURS.tracking, lineWidth: 2.5 });
    context.stroke(along(rows, (row) => y(diameter_mm[row] ?? 0)));
    Object.assign(context, { strokeStyle: COLOURS.quiet, lineWidth: 1.5 }).setLineDash([5, 5]);
    context.stroke(along(rows, (row) => y(reference_mm[row] ?? 0)));
  }
}

/**
 * What limits the plan's figures, in words.
 * @param {Instant | null} instant
 */
export function caveatOf(instant) {
  if (!instant || !isFlat(instant.anatomy)) return "";
  const assumed = instant.overlay.assumed_geometry?.some((name) => name.endsWith("_mm"));
  return `From one view, so the true length may be greater${assumed ? ", and the scale is assumed" : ""}.`;
}

// The panel beside the image: the tree in 3D, a picked stretch of it, its best views, the target and the stent.

import { hasDepth, isFlat, kindOf } from "./anatomies.js";
import { AngleMap } from "./anglemap.js";
import { find, make, write } from "./dom.js";
import { angles } from "./look.js";
import { distance } from "./maths.js";
import { tell } from "./prompts.js";
import { StentPlan, caveatOf } from "./stent.js";
import { Tree3D } from "./tree3d.js";
import { wiresOf } from "./wires.js";

const REDRAW_MS = 45; // the 3D view takes every other frame of a fast stream, and leaves the time to the X-ray
const DOUBLE_TAP_MS = 500;
const PIN_WORDS = { beam: "C-arm now", tapped: "tapped", best: "" };

export class Planning {
  #tree = new Tree3D(find("#tree3d"));
  #map = new AngleMap(find("#angle-map"));
  #stent = new StentPlan();
  #branchList = /** @type {HTMLSelectElement} */ (find("#branch"));
  #lengthList = /** @type {HTMLSelectElement} */ (find("#length"));
  #slider = /** @type {HTMLInputElement} */ (find("#position"));
  /** @type {Anatomy | null} */
  #anatomy = null; // that the pick belongs to
  /** @type {Anatomy | null} */
  #newest = null;
  /** @type {Place | null} */
  #picked = null;
  /** @type {Pick<Case, "marks" | "marked" | "vessel">} */
  #case = { marks: [], marked: {}, vessel: null };
  #caveat = "";
  /** @type {Instant | null} */
  #shown = null;
  /** @type {Geometry[]} */
  #beams = [];
  #drawn_ms = 0;
  #request = new AbortController();

  /**
   * @param {import("./stage.js").Stage} stage
   * @param {(command: string, values?: object) => Promise<boolean>} order
   */
  constructor(stage, order) {
    this.stage = stage;
    this.#tree.onPick = (place) => {
      if (place && !this.#picked) {
        // The first pick brings up buttons, perhaps under the second tap of a double tap.
        find(".planning").inert = true;
        setTimeout(() => (find(".planning").inert = false), DOUBLE_TAP_MS);
      }
      this.pick(place);
    };
    this.#tree.onTurn = () => write(find("#eye"), `Seen from ${angles(this.#tree.eye)}`);
    this.#tree.onTurn();
    this.#map.onPick = (eye) => this.#tree.lookFrom(eye);
    this.#map.onChange = () => this.#listViews();
    find("#as-carm").onclick = () => this.#tree.lookFrom({ ...this.#tree.eye, ...this.#beams[0] });
    this.#branchList.onchange = () => {
      const branch = this.#branchList.selectedIndex - 1;
      const count = this.#anatomy?.branches[branch]?.points_mm.length;
      this.pick(count ? { branch, point: count >> 1 } : null);
    };
    this.#lengthList.onchange = this.#slider.onchange = () => this.pick(this.#picked && this.#slid(this.#picked));
    this.#slider.oninput = () => this.#picked && this.#highlight(this.#slid(this.#picked));
    find("#mark").onclick = async () => {
      const picked = this.#picked;
      if (!(await order("mark_target", { anatomy: this.#anatomy?.id, ...picked }))) return;
      const drawn = this.#shown?.overlay.views.some(({ branches }) =>
        branches.some((b) => b.branch === picked?.branch),
      );
      if (!hasDepth(this.#anatomy)) this.pick(null);
      else if (!drawn)
        tell("problem", "The target is marked, but its vessel is not being tracked, so the X-ray has no ring yet");
    };
    find("#plan").onclick = async () => {
      if (await order("plan_stent", { anatomy: this.#anatomy?.id, marks: [this.#picked] })) this.pick(null);
    };
    this.#stent.onMove = (anatomy, marks) => order("plan_stent", { anatomy, marks });
    find("#unplan").onclick = () => order("clear_stent");
    find("#unmark").onclick = () => order("clear_target");
    this.setAnatomy(null);
  }

  forget() {
    this.#map.setBeams((this.#beams = []));
    this.#tree.restoreDefaults();
  }

  /**
   * A pick on a roadmap outlives it, since the server can find the same place on the next.
   * @param {Anatomy | null} anatomy
   */
  setAnatomy(anatomy) {
    this.#newest = anatomy;
    if (!(this.#picked && isFlat(anatomy))) this.#offer(anatomy?.reconstruction ?? anatomy);
    this.#showMarks();
  }

  /** @param {Case} current */
  setCase(current) {
    this.#case = current;
    this.stage.mark(current.marked);
    this.#showMarks();
  }

  /** @param {Anatomy | null} anatomy whose vessels can be picked */
  #offer(anatomy) {
    if (anatomy && anatomy.id === this.#anatomy?.id) return;
    this.#anatomy = anatomy;
    const branches = anatomy?.branches ?? [];
    find(".planning").dataset.tree = kindOf(anatomy).tree;
    this.#branchList.replaceChildren(new Option("Pick a vessel"), ...branches.map(({ name }) => new Option(name)));
    Object.assign(this.#tree, { marked: {}, wires: [], stretch: null });
    this.#tree.setBranches(hasDepth(anatomy) ? branches : []);
    this.#request.abort();
    this.#highlight(null);
  }

  #showMarks() {
    const { marks, marked, vessel } = this.#case;
    const present = marked[this.#newest?.id ?? ""] ?? {};
    const absent = marks.filter((kind) => !present[kind]).join(" and the ");
    write(find("#elsewhere"), absent && `This view does not show where the ${absent} ${absent.includes(" ") ? "are" : "is"}.`);
    find("#unmark").hidden = !marks.includes("target");
    find("#unplan").hidden = !marks.includes("stent");
    this.#stent.show(marked[vessel?.anatomy ?? ""]?.stent, vessel, this.#caveat);
    this.#tree.marked = marked[this.#anatomy?.id ?? ""] ?? {};
    this.#tree.draw();
  }

  /** @param {Instant | null} instant */
  show(instant) {
    this.#shown = instant;
    if (instant?.anatomy && this.#caveat !== (this.#caveat = caveatOf(instant))) this.#showMarks();
    this.#beams = instant?.pictures.map(({ geometry }) => geometry) ?? this.#beams;
    this.#map.setBeams(this.#beams);
    if (!this.#tree.surface.width || (instant && performance.now() - this.#drawn_ms < REDRAW_MS)) return;
    this.#drawn_ms = performance.now();
    const current = instant?.anatomy?.id === this.#anatomy?.id && hasDepth(this.#anatomy);
    this.#tree.wires = current ? wiresOf(instant?.overlay) : [];
    this.#tree.setMotion((current && instant?.overlay.tree) || [], this.#beams);
  }

  /** @param {Place | null} place on the picture, whose anatomy may since have been replaced */
  pickOnPicture(place) {
    if (place && this.#shown?.anatomy) this.#offer(this.#shown.anatomy);
    this.pick(place);
  }

  /** @param {Place | null} place */
  async pick(place) {
    if (!place) this.#offer(this.#newest?.reconstruction ?? this.#newest);
    this.#request.abort();
    const range_mm = this.#highlight(place);
    this.#map.setMap(null);
    if (!place || !range_mm || !hasDepth(this.#anatomy)) return;
    const { signal } = (this.#request = new AbortController());
    const query = `branch=${place.branch}&from_mm=${range_mm[0]}&to_mm=${range_mm[1]}`;
    try {
      this.#map.setMap(await (await fetch(`viewpoints?${query}`, { signal })).json());
    } catch {
      if (!signal.aborted) tell("problem", "The server has not rated the views of this stretch");
    }
  }

  /** @param {Place} place */
  #slid({ branch }) {
    return { branch, point: this.#slider.valueAsNumber };
  }

  /**
   * @param {Place | null} place
   * @returns {Point2 | null} the stretch about it, as distances along its branch
   */
  #highlight(place) {
    this.#picked = place;
    const points = (place && this.#anatomy?.branches[place.branch].points_mm) ?? [];
    let total = 0;
    const along_mm = points.map((point, at) => (total += at && distance(point, points[at - 1])));
    const half_mm = Number(this.#lengthList.value) / 2;
    const centre_mm = along_mm[place?.point ?? 0];
    const [from_mm, to_mm] = [Math.max(centre_mm - half_mm, 0), Math.min(centre_mm + half_mm, total)];
    const first = along_mm.findIndex((at_mm) => at_mm >= from_mm);
    this.#tree.stretch = place && { branch: place.branch, first, last: along_mm.findLastIndex((mm) => mm <= to_mm) };
    this.#tree.draw();
    this.stage.highlight(this.#anatomy?.id, this.#tree.stretch);

    find(".planning").classList.toggle("picked", place !== null);
    this.#branchList.selectedIndex = place ? place.branch + 1 : 0;
    Object.assign(this.#slider, { max: points.length - 1, value: place?.point });
    write(find("#range"), place ? `${from_mm.toFixed(0)}–${to_mm.toFixed(0)} mm` : "");
    return place && [from_mm, to_mm];
  }

  #listViews() {
    const rows = this.#map.pins.map(({ sign, kind, foreshortening, overlap, primary_deg = 0, secondary_deg = 0 }) => {
      const eye = { primary_deg, secondary_deg };
      const shares = [foreshortening, overlap].map((share) =>
        share === undefined ? "–" : `${(100 * share).toFixed(0)}%`,
      );
      const name = make("span", {}, angles(eye), make("small", {}, PIN_WORDS[kind]));
      const cells = [make("b", {}, sign), name, ...shares.map((text) => make("span", {}, text))];
      return make("button", { className: kind, onclick: () => this.#tree.lookFrom(eye) }, ...cells);
    });
    find("#best").replaceChildren(...rows);
  }
}

// Where each wire's tip is, in figures that can be read from the table.

import { isFlat } from "./anatomies.js";
import { find, make, write } from "./dom.js";

const MOST_WIRES = 2;

/**
 * The wires as one view shows them: a view that sees one leave its vessel, or else the one that places them best.
 * @param {Overlay | undefined} overlay
 */
export function wiresOf(overlay) {
  const wires = (overlay?.devices ?? []).filter(({ kind }) => kind === "wire");
  const [best] = wires.toSorted((a, b) => (a.along95_mm ?? 0) - (b.along95_mm ?? 0));
  return wires.filter(({ view }) => view === best.view);
}

/** @param {string} name */
function figure(name) {
  const [heading, value, spread] = [make("h2", {}, name), make("output"), make("small")];
  return { heading, value, spread, element: make("div", {}, heading, make("p", {}, value, spread)) };
}

class Row {
  #title = make("h3");
  #along = figure("From the ostium");
  #ahead = figure("To the target");
  #note = make("p", { className: "note" });
  element = make("div", { className: "wire" }, this.#title, this.#along.element, this.#ahead.element, this.#note);

  /**
   * @param {Device | undefined} wire
   * @param {Instant | null} instant
   */
  show(wire, instant) {
    const { outside, along_mm, along95_mm, off_mm, off95_mm, target_mm, side_branch } = wire ?? {};
    const name = instant?.anatomy?.branches[outside?.branch ?? wire?.branch ?? -1]?.name ?? "";
    const aimed = typeof target_mm === "number";
    const placed = typeof along_mm === "number";
    const astray = side_branch && aimed;
    this.element.dataset.tone = outside ? "lost" : astray ? "doubtful" : wire ? "inside" : "none";
    write(this.#title, outside ? "▲ Wire outside" : wire ? `${astray ? "▲ " : ""}Wire in ${name}` : "No wire seen");
    write(this.#along.heading, outside ? `Left ${name} at` : "From the ostium");
    write(this.#along.value, (outside?.along_mm ?? along_mm)?.toFixed(0) ?? "–");
    write(this.#along.spread, placed ? `±${Math.ceil(along95_mm ?? 0)} mm` : outside ? "mm" : "");
    write(this.#ahead.heading, outside ? "Off the vessel" : aimed && target_mm < 0 ? "Past the target" : "To the target");
    write(this.#ahead.value, outside?.off_mm.toFixed(0) ?? (aimed ? Math.abs(target_mm).toFixed(0) : "–"));
    write(this.#ahead.spread, outside || aimed ? "mm" : "");
    const centred = placed ? `${off_mm?.toFixed(1)} ±${off95_mm?.toFixed(1)} mm off the centreline` : "";
    const flat = placed && isFlat(instant?.anatomy) ? " · lengths as projected" : "";
    write(this.#note, astray ? "In a side branch, away from the target" : centred + flat);
  }
}

/** A row stays once it has appeared, so that the figures around it do not jump. */
export class Wires {
  #element = find(".wires");
  /** @type {Row[]} */
  #rows = [];

  /** @param {Instant | null} instant */
  show(instant) {
    const wires = wiresOf(instant?.overlay);
    while (this.#rows.length < Math.min(wires.length, MOST_WIRES)) {
      this.#rows.push(new Row());
      this.#element.replaceChildren(...this.#rows.map(({ element }) => element));
    }
    this.#rows.forEach((row, index) => row.show(wires[index], instant));
  }

  forget() {
    this.#element.replaceChildren(...(this.#rows = []));
  }
}

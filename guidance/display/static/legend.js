// What the lines are drawn from, and what each kind of line means.

import { kindOf } from "./anatomies.js";
import { find, make } from "./dom.js";

/** @param {Anatomy | null} anatomy */
export function showLegend(anatomy) {
  const [{ title, seen, unseen, unseenColour }, branches] = [kindOf(anatomy), anatomy?.branches ?? []];
  const kinds = {
    seen,
    unseen,
    bridged: branches.some(({ inferred }) => inferred?.includes(true)) && "Inferred across a gap in the CT",
    calcium: branches.some(({ calcium }) => calcium) && "Calcium",
  };
  const lines = Object.entries(kinds).flatMap(([className, text]) => (text ? make("span", { className }, text) : []));
  find(".legend").style.setProperty("--unseen", unseenColour || "var(--line, var(--tracking))");
  find(".legend").replaceChildren(make("h2", { id: "source" }, title), ...lines);
}

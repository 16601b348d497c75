// What the lines are drawn from, and what each kind of line means.

import { capitalised, find, make } from "./dom.js";

/** @type {Record<string, string>} */
const SOURCES = {
  ct: "CT centrelines",
  reconstruction: "No CT: 3D tree from the angiograms",
  angiogram: "No CT: roadmap from the injection",
  none: "No CT",
};

/** @param {Anatomy | null | undefined} anatomy */
export const hasDepth = (anatomy) => anatomy?.source === "ct" || anatomy?.source === "reconstruction";

/** @param {Anatomy | null} anatomy */
export function showLegend(anatomy) {
  const [source, branches] = [anatomy?.source ?? "none", anatomy?.branches ?? []];
  const kinds = {
    seen: anatomy?.solid ? "On an edge" : "Shown by contrast",
    unseen: anatomy?.solid ? "With no edge to support it" : "Not reached by contrast",
    bridged: branches.some(({ inferred }) => inferred?.includes(true)) && "Inferred across a gap in the CT",
    calcium: branches.some(({ calcium }) => calcium) && "Calcium",
  };
  const lines = Object.entries(kinds).flatMap(([className, text]) => (text ? make("span", { className }, text) : []));
  const title = SOURCES[source] ?? `${capitalised(source)} ${anatomy?.solid ? "outlines" : "centrelines"}`;
  find(".legend").replaceChildren(make("h2", { id: "source" }, title), ...lines);
}

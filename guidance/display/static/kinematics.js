// A joint's angles, translations and spaces, in words.

import { find, make, write } from "./dom.js";

const WORDS = {
  flexion_deg: "Flexion",
  adduction_deg: "Adduction",
  internal_rotation_deg: "Internal rotation",
  lateral_mm: "Lateral shift",
  anterior_mm: "Anterior shift",
  distraction_mm: "Distraction",
  medial_space_mm: "Medial joint space",
  lateral_space_mm: "Lateral joint space",
};

/** @param {string} column a bone's name and then one of its measures, as in kinematics.csv */
export function measureOf(column) {
  const [key, words] = Object.entries(WORDS).find(([key]) => column.endsWith(`_${key}`)) ?? ["", ""];
  return key
    ? { bone: column.slice(0, -key.length - 1).replaceAll("_", " "), words, unit: key.endsWith("_deg") ? "°" : "mm" }
    : null;
}

let columns = "";

/** @param {Overlay | undefined} overlay */
export function showKinematics(overlay) {
  const [panel, values] = [find(".kinematics"), overlay?.kinematics ?? {}];
  if (Object.keys(values).length && String(Object.keys(values)) !== columns) {
    columns = String(Object.keys(values));
    let bone = "";
    const rows = Object.keys(values).flatMap((column) => {
      const measure = measureOf(column);
      if (!measure) return [];
      const heading = measure.bone === bone ? [] : [make("h2", {}, `Motion of the ${(bone = measure.bone)}`)];
      const figure = make(
        "span",
        { className: "figure" },
        make("output", { name: column }),
        make("i", {}, measure.unit),
      );
      return [...heading, make("p", {}, make("span", {}, measure.words), figure)];
    });
    panel.replaceChildren(...rows);
  }
  for (const output of panel.querySelectorAll("output")) write(output, values[output.name]?.toFixed(1) ?? "–");
}

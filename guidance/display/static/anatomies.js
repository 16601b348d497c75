// How the page presents each source of anatomy. Another anatomy is another row, and is drawn plainly until it has one.

import { capitalised } from "./dom.js";
import { COLOURS } from "./look.js";

const PLAIN = {
  title: "",
  lines: "Contour", // the first layer's button
  seen: "On an edge",
  unseen: "With no edge to support it",
  unseenColour: "", // that of the state, if empty
  doubtful_mm: Infinity, // a stretch with a wider corridor is drawn as doubtful
  /** @type {Partial<Record<Overlay["state"], string>>} */
  meanings: { searching: "Looking for the anatomy" },
  /** @type {string[]} */
  parts: [], // each `data-part` of the page that is shown
  editable: false, // it can be marked and corrected
  /** @type {"3d" | "flat" | "none"} */
  tree: "none",
  named: false, // the arteries' names are written on the picture
};

/** @type {typeof PLAIN} */
const CORONARY = {
  ...PLAIN,
  lines: "Centreline",
  seen: "Shown by contrast",
  unseen: "Not reached by contrast",
  unseenColour: COLOURS.unseen,
  doubtful_mm: 1.5,
  meanings: {
    ...PLAIN.meanings,
    tracking: "On the vessels in view",
    coasting: "No contrast: following the learnt motion",
    lost: "Inject contrast to find it again",
  },
  parts: ["coronary"],
  editable: true,
};

/** @type {Record<string, typeof PLAIN>} */
const KINDS = {
  none: { ...CORONARY, title: "No CT" },
  ct: { ...CORONARY, title: "CT centrelines", tree: "3d" },
  reconstruction: { ...CORONARY, title: "No CT: 3D tree from the angiograms", tree: "3d", named: true },
  angiogram: { ...CORONARY, title: "No CT: roadmap from the injection", tree: "flat", named: true },
  bone: { ...PLAIN, title: "Bone outlines", parts: ["bones"] },
};

/** @param {Anatomy | null | undefined} anatomy */
export function kindOf(anatomy) {
  const source = anatomy?.source ?? "none";
  return KINDS[source] ?? { ...PLAIN, title: capitalised(source) };
}

/** @param {Anatomy | null | undefined} anatomy */
export const hasDepth = (anatomy) => kindOf(anatomy).tree === "3d";

/** @param {Anatomy | null | undefined} anatomy */
export const isFlat = (anatomy) => kindOf(anatomy).tree === "flat";

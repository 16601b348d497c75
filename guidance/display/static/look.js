// The colours and wording that the image, the read-out and the plots share.

export const RELIABLE = 0.9;

export const COLOURS = {
  searching: "#c8d0da",
  tracking: "#1affd5",
  coasting: "#78b9ff",
  doubtful: "#ffb428",
  lost: "#ff6964",
  unseen: "#ff8cff",
  calcium: "#fffbe0",
  target: "#fff23c",
  device: "#ffffff",
  quiet: "#93a0b1",
  rule: "#26303c",
};

/** @param {Overlay} overlay */
export function toneOf({ state, reliability, views }) {
  if (state === "unsolved") return "doubtful";
  return views.length && reliability < RELIABLE ? "doubtful" : state;
}

/**
 * Rounded down, and never a certainty.
 * @param {number} probability
 */
export function percent(probability) {
  return Math.min(Math.floor(probability * 100 + 1e-6), 99);
}

/** @param {Geometry} geometry */
export function angles({ primary_deg, secondary_deg }) {
  if (primary_deg === undefined || secondary_deg === undefined) return "Angles unknown";
  const primary = `${primary_deg >= 0 ? "LAO" : "RAO"} ${Math.abs(primary_deg).toFixed(0)}°`;
  return `${primary}\u2002${secondary_deg >= 0 ? "CRA" : "CAU"} ${Math.abs(secondary_deg).toFixed(0)}°`;
}

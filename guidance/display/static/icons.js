// Line icons on a 24-unit grid. Each state has a shape of its own, so that none depends on colour.

const CIRCLE = "M12 2a10 10 0 1 0 0 20 10 10 0 0 0 0-20z";

/** @type {Record<string, string>} */
const PATHS = {
  searching: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM15 15l6.5 6.5",
  tracking: `${CIRCLE}M7.5 12.5l3 3 6-7`,
  coasting: "M12 1.5 22.5 12 12 22.5 1.5 12zM7 12q2.5-4 5 0t5 0",
  doubtful: "M12 2.5 22.5 21h-21zM12 9.5v5M12 17.6v.1",
  lost: "M8 2h8l6 6v8l-6 6H8l-6-6V8zM8.5 8.5l7 7M15.5 8.5l-7 7",
  idle: "M3 3h18v18H3zM8 12h8",
  offline: `${CIRCLE}M5 5l14 14`,
  centreline: "M4 20C5 10 17 16 20 4",
  outline: "M2 18C3 7 14 13 17 3M7 21C9 12 19 19 22 6",
  corridor: "M3 19C4 9 12 12 14 3l8 6C17 19 9 13 6 21z",
  calcium: "M6 13l3-1 2 3-2 3-4-1zM13 6l4-2 3 3-2 4-4-1zM16 16l3-1 1 3-3 2z",
  hide: "M2 12q10-13 20 0-10 13-20 0zM4 4l16 16",
  pause: "M8 5v14M16 5v14",
  play: "M7 4.5v15L19.5 12z",
  back: "M6 5v14M18 5v14l-9-7z",
  forward: "M18 5v14M6 5v14l9-7z",
  window: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 3v18M12 7h5M12 10.3h8M12 13.7h8M12 17h5",
  fit: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M9 9h6v6H9z",
  screen: "M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6",
  cube: "M12 2.5 20.5 7v10L12 21.5 3.5 17V7zM3.5 7 12 11.5 20.5 7M12 11.5v10",
  correct: "M3 20C4 12 9 12 11 9M14 6l1.5 13 3-4.5 4.5-1z",
  patient: "M12 3a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4 21c0-9 16-9 16 0",
  record: `${CIRCLE}M12 9a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM12 11v2`,
  keys: "M2 6h20v12H2zM6 10h.1M10 10h.1M14 10h.1M18 10h.1M7 14h10",
};

/** @param {string} name */
export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(svg.namespaceURI, "path")).setAttribute("d", PATHS[name]);
  return svg;
}

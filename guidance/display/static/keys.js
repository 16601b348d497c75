// The list of keys and gestures.

import { make } from "./dom.js";

/** @type {[string, string][]} */
const STAGE_KEYS = [
  ["1 2 3 4", "Centreline, outline, corridor, calcium"],
  ["H", "Hide the overlay"],
  ["+ −", "Zoom; or scroll, or pinch"],
  ["Shift+arrows", "Pan; or drag"],
  ["[ ] { }", "Level and window; or right-drag"],
  ["W", "Make a drag change level and window"],
  ["0", "Undo zoom and window; or double-tap"],
  ["F", "Full screen"],
];

/**
 * @param {[string, string][]} own keys of this page, between spaces, and what they do
 * @returns {import("./toolbar.js").Tool}
 */
export function keysTool(own) {
  const rows = [...own, ...STAGE_KEYS].flatMap(([keys, effect]) => [
    make("dt", {}, ...keys.split(" ").map((key) => make("kbd", {}, key))),
    make("dd", {}, effect),
  ]);
  const close = make("p", { className: "buttons" }, make("button", { className: "primary" }, "Close"));
  const form = make("form", { method: "dialog" }, make("h2", {}, "Keys and gestures"), make("dl", {}, ...rows), close);
  const box = document.body.appendChild(make("dialog", { id: "keys" }, form));
  return { icon: "keys", label: "Keys", key: "?", act: () => box.showModal() };
}

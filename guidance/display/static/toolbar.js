// Buttons along the bottom, each with its key.

import { capitalised, find, make, press } from "./dom.js";
import { icon } from "./icons.js";

/**
 * @typedef {object} Tool
 * @property {string} icon
 * @property {string} label
 * @property {string} [key] as KeyboardEvent.key gives it, in lower case for a letter
 * @property {() => void} [act]
 * @property {(on: boolean) => void} [toggle] for a button that stays pressed
 */

export class Toolbar {
  /** @type {Map<string, () => void>} */
  #actions = new Map();

  constructor() {
    let pointing = false;
    addEventListener("keydown", (event) => {
      const focused = /** @type {HTMLElement} */ (event.target);
      const named = event.key.length > 1;
      pointing = false;
      if (event.ctrlKey || event.metaKey || focused.closest("select") || document.querySelector("dialog[open]")) return;
      if ((event.key === " " && focused.matches("button")) || (named && focused.matches("[type=range]"))) return;
      const action = this.#actions.get(named ? (event.shiftKey ? "Shift+" : "") + event.key : event.key.toLowerCase());
      if (!action || (named && event.altKey)) return;
      event.preventDefault();
      action();
    });
    // A control that kept the focus after a click would take the space bar and the arrows for itself.
    /** @type {(controls: string) => (event: Event) => void} */
    const release = (controls) => (event) => {
      const control = /** @type {HTMLElement} */ (event.target).closest(controls);
      if (pointing && control instanceof HTMLElement) control.blur();
    };
    addEventListener("pointerdown", () => (pointing = true));
    addEventListener("click", release("button"), { capture: true });
    addEventListener("change", release("select, [type=range]"));
  }

  /** @param {Tool[]} tools */
  group(...tools) {
    const buttons = tools.map(({ label, key, act, toggle, ...tool }) => {
      const title = key ? `${label} (${key === " " ? "Space" : capitalised(key)})` : label;
      const button = make("button", { className: "tool", title }, icon(tool.icon), make("span", {}, label));
      if (toggle) press(button, false);
      button.onclick = () => {
        if (!toggle) return act?.();
        const on = button.getAttribute("aria-pressed") !== "true";
        press(button, on);
        toggle(on);
      };
      if (key) this.#actions.set(key, () => button.click());
      return button;
    });
    find(".toolbar").append(make("div", { className: "group" }, ...buttons));
    return buttons;
  }

  /** @param {Record<string, () => void>} actions keys that have no button */
  keys(actions) {
    for (const [key, action] of Object.entries(actions)) this.#actions.set(key, action);
  }
}

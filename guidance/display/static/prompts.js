// What the page says over the picture, and the questions that it asks.

import { find, make, write } from "./dom.js";

const TOAST_MS = 7000;

/** @type {Map<string, HTMLElement>} */
const toasts = new Map();

/**
 * Says something for a few seconds, in place of the last thing said on that topic.
 * @param {"problem" | "ct" | "recording"} topic
 * @param {string} text
 */
export function tell(topic, text) {
  toasts.get(topic)?.remove();
  if (!text) return;
  const line = find("#toast").appendChild(make("p", { className: topic }, text));
  toasts.set(topic, line);
  setTimeout(() => line.remove(), TOAST_MS);
}

/**
 * Says something until it is answered, or replaced by nothing.
 * @param {string} selector
 * @param {string} text
 */
export function stand(selector, text) {
  find(selector).hidden = !text;
  write(find(`${selector} span`), text);
}

/** @param {string} selector */
export function dialog(selector) {
  return /** @type {HTMLDialogElement} */ (find(selector));
}

/**
 * @param {HTMLDialogElement} box
 * @returns {Promise<string>} the value of the button that closed it, or nothing
 */
export function answer(box) {
  box.returnValue = "";
  box.showModal();
  return new Promise((resolve) => (box.onclose = () => box.open || resolve(box.returnValue)));
}

/**
 * @param {string} question
 * @param {string} explanation
 * @param {Record<string, string>} choices the words on each button, by its value
 */
export function ask(question, explanation, choices) {
  const buttons = Object.entries(choices).map(([value, words]) =>
    make("button", { className: "primary", value }, words),
  );
  find("#question .body").replaceChildren(make("h2", {}, question), make("p", {}, explanation));
  find("#question .buttons").replaceChildren(...buttons, make("button", { autofocus: true }, "Cancel"));
  return answer(dialog("#question"));
}

/** @returns {boolean} whether any was open */
export function closeDialogs() {
  const open = [...document.querySelectorAll("dialog")].filter((box) => box.open && box.id !== "keys");
  for (const box of open) box.close("");
  return open.length > 0;
}

for (const button of document.querySelectorAll(".prompts .dismiss")) {
  button.addEventListener("click", () => /** @type {HTMLElement} */ (button.parentElement).toggleAttribute("hidden"));
}

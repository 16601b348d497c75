// The case: its label and CT, what it asks of the operators, and the commands that change it.

import { order } from "./commands.js";
import { capitalised, find, make, press, write } from "./dom.js";
import { keysTool } from "./keys.js";
import { Loader } from "./loading.js";
import { answer, ask, closeDialogs, dialog, stand, tell } from "./prompts.js";
import { Recording } from "./recording.js";

/** @param {Case} current */
const inUse = ({ label, ct_loads, exposed }) => !!(label || ct_loads || exposed);

export class CaseBar {
  /** @type {Case} */
  #case = /** @type {any} */ ({ id: "", label: "", ct_loads: 0, offers: [] }); // until the room has been heard
  #loader = new Loader(() => this.#case);
  #recording;
  #wasOffline = false;
  /** @type {string | null | undefined} */
  #problem;

  /** @param {import("./toolbar.js").Toolbar} toolbar */
  constructor(toolbar) {
    const [, recordButton] = toolbar.group(
      { icon: "patient", label: "Patient", key: "p", act: () => dialog("#patient").showModal() },
      { icon: "record", label: "Record", act: () => this.order(`${this.#recording.on ? "stop" : "start"}_recording`) },
      keysTool([
        ["Space ← → Esc", "Freeze, step back, step forward, return"],
        ["C V P L", "Correct, plan, patient, label"],
      ]),
    );
    this.#recording = new Recording(recordButton);
    toolbar.keys({ l: () => this.#askForLabel() });
    find("#label").onclick = () => this.#askForLabel();
    find("#confirm").onclick = () => this.order("confirm");
    find("#remedy").onclick = () => this.order("answer_warning", { remedy: true });
    find("#keep").onclick = () => this.order("answer_warning", { remedy: false });
    find("#reset").onclick = () => this.order("reset");
    find("#clear").onclick = find("#another").onclick = () =>
      this.#endAfterAsking("Its label, CT, pictures, marks and recording end with it.", "End case", "clear_patient");
    find("#start-at").onclick = () => stand("#pointing", "Tap the catheter’s tip in the image");
    find("#tree").onclick = ({ target }) => {
      if (target instanceof HTMLButtonElement) this.order("choose_tree", { side: target.value || null });
    };
  }

  /** @param {string} command for the case that is on the screen */
  order(command, values = {}) {
    return order(this.#case.id, command, values);
  }

  loseConnection() {
    this.#wasOffline = true;
    this.#recording.loseConnection();
  }

  /** @param {Case} current */
  setCase(current) {
    const [last, { id, label, confirmed, ct_name, ct_loads, warning, remedy }] = [this.#case, current];
    this.#case = current;
    if (last.id && (id !== last.id || ct_loads !== last.ct_loads)) this.#dropQuestions(last);
    if (last.id && ct_loads && (id !== last.id || ct_loads !== last.ct_loads)) {
      tell("ct", `CT loaded: ${ct_name || "centrelines"}`);
      if (this.#loader.sent === ct_name && ct_name && !label) this.#askForLabel();
      this.#loader.sent = "";
    }
    this.#wasOffline = false;

    write(find("#label"), label || "Label this case");
    find("#label").dataset.kind = !label ? "missing" : confirmed ? "confirmed" : "doubtful";
    write(find("#ct"), ct_name && `CT: ${ct_name}`);
    write(find("#doubted"), label || "the same patient");
    find("#confirmation").hidden = confirmed;
    stand("#warning", warning && `${ct_name || "The CT"}: ${warning}.`);
    write(find("#remedy"), remedy);
    write(find("#keep"), remedy ? "Keep it as it is" : "OK");
    find("#simulated").hidden = !current.simulated;
    write(find("#narration"), current.narration);
    this.#recording.setCase(current);
    if (JSON.stringify(current.offers) !== JSON.stringify(last.offers)) {
      find("#offer").replaceChildren(...current.offers.map((offer) => this.#offer(offer)));
    }
  }

  /** @param {Status} status */
  setStatus({ recording = false, tree, problem, skipped = 0 }) {
    this.#recording.setStatus(recording);
    write(find("#skipped"), String(skipped - this.#case.skipped_before));
    for (const button of find("#tree").querySelectorAll("button")) press(button, button.value === (tree ?? ""));
    if (problem && problem !== this.#problem) tell("problem", capitalised(problem));
    this.#problem = problem;
  }

  /**
   * @param {number} view
   * @param {Point2} point_px
   * @returns {boolean} whether the tap was wanted, as the starting point of a search
   */
  takeTap(view, point_px) {
    if (find("#pointing").hidden) return false;
    stand("#pointing", "");
    this.order("start_at", { point_px, view });
    return true;
  }

  /** @param {Case} last what they were asked about */
  #dropQuestions(last) {
    const ended = last.id !== this.#case.id;
    stand("#pointing", "");
    tell("ct", "");
    if (closeDialogs()) tell("problem", "The case has changed, so the box that was open has been closed");
    else if (ended) tell("problem", "");
    const lost = this.#wasOffline && inUse(last) && !this.#case.offers.some(({ id }) => id === last.id);
    if (ended)
      stand("#lost", lost ? "The last case ended while the server was away. Its pictures and target are gone." : "");
  }

  async #askForLabel() {
    const [{ id, label }, field] = [this.#case, /** @type {HTMLInputElement} */ (find("#label-text"))];
    field.value = label;
    field.select();
    if (await answer(dialog("#labelling"))) order(id, "label", { text: field.value.trim() });
  }

  /** @type {(consequence: string, verb: string, command: string, values?: object) => Promise<void>} */
  async #endAfterAsking(consequence, verb, command, values) {
    const { id, label, ct_name } = this.#case;
    const question = label || ct_name ? `End the case “${label || ct_name}”?` : "End this case, which has no label?";
    if (await ask(question, consequence, { yes: verb })) order(id, command, values);
  }

  /** @param {Offer} offer */
  #offer({ id, label, ct_name, saved_s }) {
    const time = new Date(1000 * saved_s).toLocaleTimeString([], { timeStyle: "short" });
    const name = label || ct_name;
    const resume = () =>
      inUse(this.#case)
        ? this.#endAfterAsking("The interrupted case takes its place.", "Resume", "resume", { offer: id })
        : this.order("resume", { offer: id });
    return make(
      "p",
      {},
      make("span", {}, `${name ? `The case “${name}”` : "A case"} was interrupted here at ${time}.`),
      make("button", { className: "primary", onclick: resume }, "Resume it"),
      make("button", { onclick: () => this.order("discard", { offer: id }) }, "Discard it"),
    );
  }
}

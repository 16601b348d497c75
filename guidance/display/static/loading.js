// Sends the room a patient's centrelines, from the file chooser or a drop, with the questions that they raise.

import { upload } from "./commands.js";
import { find } from "./dom.js";
import { ask, tell } from "./prompts.js";

const UNITS = { cm: "Centimetres", mm: "Millimetres", m: "Metres" };

export class Loader {
  /** The file that this display has sent, until the room is heard to have it. */
  sent = "";

  /** @param {() => Case} present */
  constructor(present) {
    const chooser = /** @type {HTMLInputElement} */ (find("#file"));
    let chosenFor = "";
    find("#load").onclick = () => {
      chosenFor = present().id;
      chooser.click();
    };
    chooser.onchange = () => {
      // The browser's own box cannot be closed when the case changes.
      if (chosenFor && chosenFor !== present().id) tell("problem", "Not loaded: the case has changed meanwhile");
      else this.#load(present(), [...(chooser.files ?? [])]);
      chooser.value = chosenFor = "";
    };
    document.ondragover = (event) => {
      event.preventDefault();
      document.body.classList.add("dropping");
    };
    document.ondragleave = () => document.body.classList.remove("dropping");
    document.ondrop = (event) => {
      event.preventDefault();
      document.body.classList.remove("dropping");
      if (!document.querySelector("#question[open]")) this.#load(present(), [...(event.dataTransfer?.files ?? [])]);
    };
  }

  /**
   * @param {Case} current
   * @param {File[]} files
   */
  async #load({ id, label, ct_loads, exposed }, files) {
    if (files.length !== 1) return tell("problem", "Drop one file of centrelines");
    const [file] = files;
    /** @type {Record<string, string>} */
    const options = {};
    if (ct_loads || exposed) {
      const choices = { false: "New patient", true: "Same patient" };
      const consequence = `A new patient ends ${label ? `the case “${label}”` : "the present case"}.`;
      if (!(options.same_patient = await ask(`Whose CT is ${file.name}?`, consequence, choices))) return;
    }
    let reply = await this.#send(id, file, options);
    if (reply.needs === "units") {
      if (!(options.units = await ask("What units is this file in?", `${reply.error}.`, UNITS))) return;
      reply = await this.#send(id, file, options);
    }
    if (!reply.ok) tell("problem", `Not loaded. ${reply.error}`);
  }

  /** @type {typeof upload} */
  async #send(id, file, options) {
    this.sent = file.name;
    tell("problem", "");
    tell("ct", `Reading ${file.name}…`);
    const reply = await upload(id, file, options);
    if (!reply.ok) tell("ct", (this.sent = ""));
    return reply;
  }
}

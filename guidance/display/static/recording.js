// Whether the room is recording, to which file, and why it has stopped.

import { find, press } from "./dom.js";
import { stand, tell } from "./prompts.js";

export class Recording {
  on = false; // as last heard
  #file = "";
  #fault = "";
  #untold = false; // the file is new
  #unheard = false; // the connection was lost while it recorded

  /** @param {HTMLElement} button */
  constructor(button) {
    this.button = button;
  }

  /** @param {Case} current */
  setCase({ recording_file, recording_fault }) {
    this.#untold ||= !!recording_file && recording_file !== this.#file;
    this.#file = recording_file || this.#file;
    if (recording_fault !== this.#fault) stand("#unrecorded", recording_fault && `Not recording: ${recording_fault}.`);
    this.#fault = recording_fault;
    find("#recorded").hidden = !recording_file;
    find("#recorded code").textContent = find("#recording").title = recording_file;
  }

  /** @param {boolean} on */
  setStatus(on) {
    const where = this.#file && ` What was recorded is in ${this.#file}`;
    if (this.#unheard) stand("#unrecorded", on ? "" : `Recording stopped while the server was away.${where}`);
    else if (this.on && !on) tell("recording", `Recording has stopped.${where}`);
    if (on && this.#untold) tell("recording", `Recording to ${this.#file}`);
    this.#untold &&= !on;
    [this.on, this.#unheard] = [on, false];
    this.#light(on);
  }

  loseConnection() {
    if (this.on && !this.#unheard)
      stand("#unrecorded", "The server does not answer, so it may have stopped recording.");
    this.#unheard = this.on;
    this.#light(false);
  }

  /** @param {boolean} on */
  #light(on) {
    press(this.button, on);
    find("#recording").hidden = !on;
  }
}

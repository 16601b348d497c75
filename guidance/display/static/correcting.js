// Correction by hand, on a frozen picture: drag a line onto its vessel, delete a branch, or start again.

import { find, press, write } from "./dom.js";
import { stand } from "./prompts.js";

const DONE = { DragPoint: "A line was moved", DeleteBranch: "A branch was deleted", StartAgain: "Started again" };

export class Correcting {
  /** @type {Instant | null} */
  #shown = null;
  /** @type {Place | null} */
  #chosen = null;
  /** @type {Case["corrections"]} */
  #made = [];

  /**
   * @param {import("./stage.js").Stage} stage
   * @param {import("./monitor.js").Monitor} monitor
   * @param {import("./toolbar.js").Toolbar} toolbar
   * @param {(command: string, values?: object) => Promise<boolean>} order
   */
  constructor(stage, monitor, toolbar, order) {
    this.stage = stage;
    this.monitor = monitor;
    this.button = toolbar.group({ icon: "correct", label: "Correct", key: "c", toggle: (on) => this.#turn(on) })[0];
    /** @type {(command: string, values?: object) => Promise<void>} */
    const correct = async (command, values) => {
      if (await order(command, values)) this.#turn(false);
    };
    const frame = () => ({ run: this.#shown?.overlay.run, frame: this.#shown?.overlay.frame });
    stage.onDrag = (view, place, to_px) => correct("drag_point", { ...frame(), view, ...place, to_px });
    find("#delete").onclick = () =>
      correct("delete_branch", { anatomy: this.#shown?.overlay.anatomy, branch: this.#chosen?.branch });
    find("#again").onclick = () => correct("start_again", frame());
    find("#undo").onclick = find("#undo-last").onclick = () => correct("undo");
    find("#done").onclick = () => this.#turn(false);
    monitor.onThaw = () => this.stage.correcting && this.#turn(false);
  }

  /** @param {Instant | null} instant */
  show(instant) {
    const other = instant?.overlay.anatomy !== this.#shown?.overlay.anatomy;
    this.#shown = instant;
    if (other && this.#chosen) this.choose(null);
  }

  /** @param {Case["corrections"]} made */
  setMade(made) {
    const [last, undone] = [made.at(-1), made.length < this.#made.length];
    if (made.length !== this.#made.length) stand("#corrected", last && !undone ? `${DONE[last]}. It shows from the next X-ray.` : "");
    this.#made = made;
    /** @type {HTMLButtonElement} */ (find("#undo")).disabled = !last;
  }

  /** @param {Place | null} place */
  choose(place) {
    const branch = place && this.#shown?.anatomy?.branches[place.branch];
    this.#chosen = place;
    find("#delete").hidden = !branch;
    write(find("#delete"), `Delete ${branch?.name}`);
    const whole = place && branch && { branch: place.branch, first: 0, last: branch.points_mm.length - 1 };
    this.stage.highlight(this.#shown?.overlay.anatomy, whole ?? null);
  }

  /** @param {boolean} on */
  #turn(on) {
    this.stage.correcting = on;
    press(this.button, on);
    find("#correcting").hidden = !on;
    if (on) stand("#corrected", "");
    this.choose(null);
    if (on) this.monitor.freeze();
    else this.monitor.thaw();
  }
}

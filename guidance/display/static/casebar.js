// The case's label, and the commands that change what the server is doing.

import { find, make, press, write } from "./dom.js";

const TOAST_MS = 7000;

export class CaseBar {
  #label = "";
  #toast = 0;
  #recording = false;
  #choosingStart = false;
  /** @type {string | null | undefined} */
  #problem;
  /** @type {Anatomy | null} */
  #anatomy = null;

  /**
   * @param {import("./toolbar.js").Toolbar} toolbar
   * @param {(request: object) => void} send
   */
  constructor(toolbar, send) {
    const patient = dialog("#patient");
    this.recordButton = toolbar.group(
      { icon: "patient", label: "Patient", key: "p", act: () => patient.showModal() },
      {
        icon: "record",
        label: "Record",
        act: () => this.#command(this.#recording ? "stop_recording" : "start_recording"),
      },
      { icon: "keys", label: "Keys", key: "?", act: () => dialog("#keys").showModal() },
    )[1];
    toolbar.keys({ l: () => this.#askForLabel() });
    find("#label").onclick = () => this.#askForLabel();
    find("#confirm").onclick = () => send({ type: "confirm" });
    find("#resume").onclick = () => this.#command("resume");

    find("#reset").onclick = () => this.#command("reset");
    find("#clear").onclick = find("#another").onclick = async () => {
      if (await this.#sure("End this case?", "The CT, the label and all that was learnt are removed.", "End case")) {
        this.#command("clear_patient");
      }
    };
    find("#start-at").onclick = () => {
      this.#choosingStart = true;
      this.tell("Tap the catheter’s tip in the image");
    };
    find("#tree").onclick = ({ target }) => {
      if (target instanceof HTMLButtonElement) this.#command("choose_tree", { side: target.value || null });
    };

    const chooser = /** @type {HTMLInputElement} */ (find("#file"));
    find("#load").onclick = () => chooser.click();
    chooser.onchange = () => {
      this.#load([...(chooser.files ?? [])]);
      chooser.value = "";
    };
    document.ondragover = (event) => {
      event.preventDefault();
      document.body.classList.add("dropping");
    };
    document.ondragleave = () => document.body.classList.remove("dropping");
    document.ondrop = (event) => {
      event.preventDefault();
      document.body.classList.remove("dropping");
      this.#load([...(event.dataTransfer?.files ?? [])]);
    };
  }

  /** @param {Case} current */
  setCase({ label, confirmed, simulated, narration }) {
    this.#label = label;
    write(find("#label"), label || "Label this case");
    find("#label").dataset.kind = !label ? "missing" : confirmed ? "confirmed" : "doubtful";
    write(find("#doubted"), label || "the same patient");
    find("#confirmation").hidden = confirmed;
    find("#simulated").hidden = !simulated;
    write(find("#narration"), narration);
  }

  /** @param {Anatomy | null} anatomy */
  setAnatomy(anatomy) {
    this.#anatomy = anatomy;
    const sources = {
      ct: "CT centrelines",
      angiogram: "Roadmap from the injection",
      bone: "Bone model",
      none: "No CT",
    };
    write(find("#source"), sources[anatomy?.source ?? "none"]);
    find(".legend .bridged").hidden = !anatomy?.branches.some(({ inferred }) => inferred?.includes(true));
    find(".legend .calcium").hidden = !anatomy?.branches.some(({ calcium }) => calcium);
  }

  /** @param {Status} status */
  setStatus({ recording = false, tree, offer, problem, skipped }) {
    this.#recording = recording;
    press(this.recordButton, recording);
    find("#recording").hidden = !recording;
    find("#offer").hidden = !offer;
    write(find("#skipped"), String(skipped ?? 0));
    for (const button of find("#tree").querySelectorAll("button")) press(button, button.value === (tree ?? ""));
    if (problem && problem !== this.#problem) this.tell(problem, "problem");
    this.#problem = problem;
  }

  /**
   * @param {number} view
   * @param {Point2} point_px
   * @returns {boolean} whether the tap was wanted, as the starting point of a search
   */
  takeTap(view, point_px) {
    if (!this.#choosingStart) return false;
    this.tell("");
    this.#command("start_at", { point_px, view });
    return true;
  }

  /**
   * @param {string} text
   * @param {string} kind
   */
  tell(text, kind = "") {
    const toast = find("#toast");
    write(toast, text);
    toast.dataset.kind = kind;
    if (!text) this.#choosingStart = false;
    clearTimeout(this.#toast);
    if (text) this.#toast = setTimeout(() => this.tell(""), TOAST_MS);
  }

  async #askForLabel() {
    const field = /** @type {HTMLInputElement} */ (find("#label-text"));
    field.value = this.#label;
    field.select();
    if (await answer(dialog("#labelling"))) this.#command("label", { text: field.value.trim() });
  }

  /** @param {File[]} files */
  async #load(files) {
    if (files.length !== 1) return this.tell("Drop one file of centrelines", "problem");
    const [file] = files;
    const inUse = this.#anatomy?.branches.length;
    if (inUse && !(await this.#sure("Replace the patient?", `${file.name} takes the place of this case.`, "Replace"))) {
      return;
    }
    this.tell("Loading…");
    if (await this.#post(`patient?${new URLSearchParams({ name: file.name })}`, file, "application/octet-stream")) {
      this.tell("");
      this.#label = "";
      this.#askForLabel();
    }
  }

  /** @type {(question: string, consequence: string, verb: string) => Promise<boolean>} */
  #sure(question, consequence, verb) {
    find("#question .body").replaceChildren(make("h2", {}, question), make("p", {}, consequence));
    write(find("#question [value=yes]"), verb);
    return answer(dialog("#question"));
  }

  /** @param {string} command */
  #command(command, values = {}) {
    return this.#post("command", JSON.stringify({ command, ...values }), "application/json");
  }

  /** @type {(path: string, body: BodyInit, type: string) => Promise<boolean>} */
  async #post(path, body, type) {
    try {
      const { ok, error } = await (
        await fetch(path, { method: "POST", body, headers: { "Content-Type": type } })
      ).json();
      if (!ok) this.tell(error, "problem");
      return ok;
    } catch {
      this.tell("The server did not take that command", "problem");
      return false;
    }
  }
}

/** @param {string} selector */
function dialog(selector) {
  return /** @type {HTMLDialogElement} */ (find(selector));
}

/** @type {(box: HTMLDialogElement) => Promise<boolean>} */
function answer(box) {
  box.returnValue = "";
  box.showModal();
  return new Promise((resolve) => (box.onclose = () => resolve(box.returnValue === "yes")));
}

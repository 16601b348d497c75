// Decides what is on the screen: the newest frame while it is fresh, a frozen one, or the news that there is none.

import { SteadyTips } from "./catheter.js";
import { find, press, write } from "./dom.js";
import { clamp } from "./maths.js";
import { decode } from "./packet.js";
import { Readout } from "./readout.js";
import { Vitals } from "./vitals.js";

const HISTORY_FRAMES = 300;
const HELD_AFTER_MS = 400;

export class Monitor {
  /** @type {(instant: Instant | null) => void} */
  onShow = () => {};
  onThaw = () => {};
  #readout = new Readout();
  #vitals = new Vitals();
  #tips = new SteadyTips();
  /** @type {Instant[]} */
  #history = [];
  /** @type {{frames: Instant[], at: number} | null} */
  #frozen = null;
  /** @type {{instant: Instant, bitmaps: ImageBitmap[], arrived_ms: number} | null} */
  #waiting = null; // for the next paint
  /** @type {Instant | null} */
  #shown = null;
  #connected = false;
  #repeated = false;
  #withheld = false;
  #unsolved = false; // the newest frame came with no overlay, and the status does not count such frames
  #exposed_ms = 0;
  #expiry = 0;
  /** @type {number[]} */
  #latencies_ms = [];
  #counted_ms = performance.now();

  /**
   * @param {import("./stage.js").Stage} stage
   * @param {import("./toolbar.js").Toolbar} toolbar
   */
  constructor(stage, toolbar) {
    this.stage = stage;
    this.freezeButton = toolbar.group(
      { icon: "back", label: "Back", key: "ArrowLeft", act: () => this.#step(-1) },
      { icon: "pause", label: "Freeze", key: " ", toggle: (on) => (on ? this.freeze() : this.thaw()) },
      { icon: "forward", label: "Forward", key: "ArrowRight", act: () => this.#frozen && this.#step(1) },
    )[1];
    toolbar.keys({ Escape: () => this.thaw() });
    setInterval(() => this.#count(), 1000);
    this.#explain();
  }

  /** @param {boolean} connected */
  setConnected(connected) {
    this.#connected = connected;
    this.withdraw();
  }

  /** @param {Status} status */
  setStatus({ receiving, live, withheld = false }) {
    this.#withheld = withheld;
    if (receiving) this.#repeated = live === false;
    else if (!this.#unsolved) this.withdraw();
    if (this.#repeated) this.#vitals.blank();
    this.#explain();
  }

  /** @type {import("./link.js").Listener["instant"]} */
  take(arrival, bitmaps, arrived_ms) {
    const instant = { ...arrival, overlay: this.#tips.steadied(arrival.overlay) };
    if (instant.overlay.live) this.#exposed_ms = arrived_ms;
    this.#unsolved = instant.overlay.state === "unsolved";
    if (this.#unsolved) this.#repeated = arrived_ms - this.#exposed_ms > HELD_AFTER_MS;
    if (instant.overlay.live || !this.#history.length) {
      if (this.#history.push(instant) > HISTORY_FRAMES) this.#history.shift();
    }
    this.#discardWaiting();
    this.#waiting = { instant, bitmaps, arrived_ms };
    requestAnimationFrame(() => this.#paint());
  }

  withdraw() {
    this.#discardWaiting();
    this.#shown = null;
    if (!this.#frozen) {
      this.stage.withdraw();
      this.#vitals.blank();
      this.onShow(null);
    }
    this.#explain();
  }

  /** Nothing of the last patient may stay on the screen, or come back with a step. */
  forget() {
    [this.#history, this.#tips] = [[], new SteadyTips()];
    this.stage.clear();
    this.#vitals.clear();
    this.thaw();
    this.withdraw();
  }

  #discardWaiting() {
    for (const bitmap of this.#waiting?.bitmaps ?? []) bitmap.close();
    this.#waiting = null;
  }

  #paint() {
    if (!this.#waiting) return;
    const { instant, bitmaps, arrived_ms } = this.#waiting;
    const age_ms = performance.now() - arrived_ms;
    const left_ms = 1000 * instant.overlay.valid_for_s - age_ms;
    this.#latencies_ms.push(age_ms);
    if (left_ms <= 0) return this.withdraw();
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(() => this.#expire(), left_ms);
    if (this.#frozen) return this.#discardWaiting();
    this.#waiting = null;
    this.#show(instant, bitmaps);
    if (instant.overlay.live) this.#vitals.add(instant.overlay);
  }

  #expire() {
    if (this.#waiting) this.#paint();
    else this.withdraw();
  }

  /**
   * @param {Instant} instant
   * @param {ImageBitmap[]} bitmaps
   */
  #show(instant, bitmaps) {
    this.stage.show(instant, bitmaps);
    this.#shown = instant;
    this.onShow(instant);
    this.#explain();
  }

  /** @param {number} by frames; 0 only freezes */
  async #step(by) {
    press(this.freezeButton, this.#history.length > 0);
    if (!this.#history.length) return;
    const frozen = (this.#frozen ??= { frames: [...this.#history], at: this.#history.length - 1 });
    const at = (frozen.at = clamp(frozen.at + by, 0, frozen.frames.length - 1));
    const bitmaps = await decode(frozen.frames[at]);
    if (this.#frozen === frozen && frozen.at === at) this.#show(frozen.frames[at], bitmaps);
  }

  freeze() {
    this.#step(0);
  }

  thaw() {
    this.onThaw();
    if (!this.#frozen) return;
    this.#frozen = null;
    press(this.freezeButton, false);
    this.withdraw();
  }

  #explain() {
    let [kind, text] = ["", ""];
    if (this.#frozen) {
      const back = this.#frozen.frames.length - 1 - this.#frozen.at;
      [kind, text] = ["frozen", `Frozen, not live${back ? ` · ${back} back` : ""}`];
      if (this.#connected) this.#readout.hold("Frozen", this.#frozen.frames[this.#frozen.at].overlay);
      else text += " · no connection";
    } else if (!this.#connected) {
      [kind, text] = ["offline", this.stage.hasPicture ? "Overlay withdrawn: no connection" : "No connection"];
    } else if (!this.#shown && this.#withheld) {
      [kind, text] = ["idle", "Waiting for a new exposure"];
      this.#readout.say("idle", "No image", "The source still shows the last case’s picture");
    } else if (!this.#shown) {
      [kind, text] = ["idle", this.stage.hasPicture ? "Overlay withdrawn: no live image" : "Waiting for images"];
      // Never "no X-ray": the beam may well be on.
      this.#readout.say("idle", "No image", "No current frames are arriving");
    } else if (this.#repeated) {
      [kind, text] = ["frozen", "Held or replayed image, not live"];
      this.#readout.hold("Not live", this.#shown.overlay);
    } else {
      this.#readout.show(this.#shown);
      if (this.#shown.overlay.state === "unsolved")
        [kind, text] = ["unsolved", `No overlay: ${this.#shown.overlay.reason}`];
    }
    if (!this.#connected) this.#readout.say("offline", "Offline", "The server does not answer. Reconnecting…");
    find(".stage").dataset.notice = kind;
    write(find("#notice"), text);
  }

  #count() {
    const sorted = this.#latencies_ms.splice(0).sort((a, b) => a - b);
    const elapsed_s = (performance.now() - this.#counted_ms) / 1000;
    this.#counted_ms = performance.now();
    write(find("#latency"), sorted[sorted.length >> 1]?.toFixed(0) ?? "–");
    write(find("#rate"), sorted.length ? (sorted.length / elapsed_s).toFixed(0) : "–");
  }
}

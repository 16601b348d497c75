// Heartbeat and breathing as the tracker estimates them, over the last few seconds.

import { Surface, find, write } from "./dom.js";
import { COLOURS } from "./look.js";

const END_SYSTOLE = 0.4;
const REDRAW_S = 0.05; // the traces take every other frame of a fast stream

class Trace {
  /** @type {{time_s: number, value: number | null}[]} */
  #samples = [];

  /**
   * @param {HTMLElement} canvas
   * @param {number} span_s
   * @param {number} least_range so that stillness is not magnified into motion
   */
  constructor(canvas, span_s, least_range) {
    this.span_s = span_s;
    this.least_range = least_range;
    this.surface = new Surface(canvas, () => this.draw());
  }

  /**
   * @param {number} time_s
   * @param {number | null} value
   */
  add(time_s, value) {
    this.#samples = this.#samples.filter((sample) => sample.time_s < time_s && sample.time_s > time_s - this.span_s);
    this.#samples.push({ time_s, value });
  }

  clear() {
    this.#samples = [];
    this.draw();
  }

  draw() {
    const { width, height } = this.surface;
    const context = this.surface.cleared();
    context.fillStyle = COLOURS.rule;
    context.fillRect(0, height - 1, width, 1);
    const values = this.#samples.flatMap(({ value }) => value ?? []);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const gain = (height - 10) / Math.max(high - low, this.least_range);
    const now_s = this.#samples.at(-1)?.time_s ?? 0;
    let last_s = -Infinity;
    for (const { time_s, value } of this.#samples) {
      const x = (width - 3) * (1 - (now_s - time_s) / this.span_s);
      if (value !== null)
        context[time_s - last_s < 1 ? "lineTo" : "moveTo"](x, height / 2 - gain * (value - (low + high) / 2));
      last_s = value === null ? -Infinity : time_s;
    }
    Object.assign(context, { strokeStyle: COLOURS.searching, lineWidth: 2 }).stroke();
  }
}

/**
 * How far the heart has contracted at a phase: 0 at the R wave and 1 at end-systole. This is no ECG.
 * @param {number} phase
 */
function contraction(phase) {
  const progress = phase < END_SYSTOLE ? phase / END_SYSTOLE : Math.max(1 - (phase - END_SYSTOLE) / 0.4, 0);
  return (1 - Math.cos(Math.PI * progress)) / 2;
}

export class Vitals {
  #heartbeat = new Trace(find("#heartbeat"), 5, 1);
  #breathing = new Trace(find("#breathing"), 15, 6);

  /** @type {Overlay | null} */
  #last = null;
  #drawn_s = -Infinity;

  /** @param {Overlay} overlay */
  add(overlay) {
    const { time_s, cardiac_phase: phase, respiration_mm, heart_rate_bpm } = overlay;
    const [last_s, lastPhase] = [this.#last?.time_s ?? time_s, this.#last?.cardiac_phase ?? null];
    this.#last = overlay;
    // A beat has only a few frames, so fill in the phases between them.
    const advance = phase === null || lastPhase === null ? 0 : ((phase - lastPhase + 1.25) % 1) - 0.25;
    for (const before of advance > 0 && time_s > last_s ? [0.75, 0.5, 0.25, 0] : [0]) {
      const value = phase === null ? null : contraction((phase - before * advance + 1) % 1);
      this.#heartbeat.add(time_s - before * (time_s - last_s), value);
    }
    this.#breathing.add(time_s, respiration_mm ?? null);
    if (Math.abs(time_s - this.#drawn_s) < REDRAW_S) return;
    this.#drawn_s = time_s;
    this.#heartbeat.draw();
    this.#breathing.draw();
    write(find("#heart-rate"), heart_rate_bpm?.toFixed(0) ?? "–");
  }

  /** The samples are kept, so that the traces carry on after a short gap. */
  blank() {
    this.#heartbeat.surface.cleared();
    this.#breathing.surface.cleared();
    write(find("#heart-rate"), "–");
  }

  clear() {
    this.#last = null;
    this.#heartbeat.clear();
    this.#breathing.clear();
  }
}

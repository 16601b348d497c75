// The state and the reliabilities, by word, shape and colour.

import { kindOf } from "./anatomies.js";
import { capitalised, find, make, write } from "./dom.js";
import { icon } from "./icons.js";
import { RELIABLE, percent, toneOf } from "./look.js";

const WORDS = {
  searching: "Searching",
  tracking: "Tracking",
  coasting: "Coasting",
  lost: "Lost",
  unsolved: "X-ray only",
};

class Gauge {
  /** @param {string} name */
  constructor(name) {
    this.name = make("h2", {}, name);
    this.value = make("output");
    this.bar = make("i");
    this.verdict = make("span", { className: "verdict" });
    const meter = make("div", { className: "meter" }, this.bar);
    this.element = make("div", { className: "gauge" }, this.name, this.value, meter, this.verdict);
  }

  /** @param {number | null} probability */
  show(probability) {
    const grade = probability === null ? "none" : probability >= RELIABLE ? "high" : "low";
    this.element.dataset.grade = grade;
    write(this.value, probability === null ? "–" : String(percent(probability)));
    write(this.verdict, { none: "", high: "High", low: "▲ Low" }[grade]);
    this.bar.style.transform = `scaleX(${probability ?? 0})`;
  }
}

export class Readout {
  #element = find(".readout");
  #shape = make("span");
  #word = make("h1", { role: "status" });
  #reason = make("p", { className: "reason" });
  #visible = new Gauge("Reliability");
  #hidden = new Gauge("Hidden stretch");
  #bones = make("p", { className: "bones", hidden: true });

  constructor() {
    this.#hidden.element.classList.add("hidden-stretch");
    const meaning = make("p", { className: "meaning", hidden: true }, "The chance that a bone is placed within 2 mm");
    this.#hidden.element.dataset.part = "coronary";
    this.#bones.dataset.part = meaning.dataset.part = "bones";
    const headline = make("div", { className: "headline" }, this.#shape, this.#word);
    this.#element.append(
      make("div", { className: "state" }, headline, this.#reason),
      make("div", { className: "gauges" }, this.#visible.element, this.#hidden.element, this.#bones, meaning),
    );
  }

  /** @param {Instant} instant */
  show({ overlay, anatomy }) {
    const tone = toneOf(overlay);
    const meaning = kindOf(anatomy).meanings[overlay.state] ?? "";
    const reason = overlay.reason ?? (tone === "doubtful" ? "Low reliability" : meaning);
    this.say(tone, WORDS[overlay.state], reason, overlay);
  }

  /**
   * For a picture that is not live. Its reliabilities stay, since they belong to it.
   * @param {string} word
   * @param {Overlay} overlay
   */
  hold(word, overlay) {
    this.say("pause", word, `${WORDS[overlay.state]} when this image was taken`, overlay);
  }

  /**
   * @param {string} tone names an icon, and a colour in the style sheet
   * @param {string} word
   * @param {string} reason
   * @param {Overlay} [overlay]
   */
  say(tone, word, reason, overlay) {
    if (this.#element.dataset.tone !== tone) this.#shape.replaceChildren(icon(tone));
    this.#element.dataset.tone = tone;
    write(this.#word, word);
    write(this.#reason, capitalised(reason));
    const drawn = overlay?.views.length ? overlay : undefined;
    this.#visible.show(drawn?.reliability ?? null);
    this.#hidden.show(drawn?.hidden_reliability ?? null);
    const bones = drawn?.bones ?? [];
    write(this.#bones, bones.map(({ name, reliability }) => `${name} ${percent(reliability)}%`).join("\n"));
  }
}

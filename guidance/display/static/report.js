// The report: plays and scrubs the frames that guidance/exports/report.py embedded.

import { find, make, press, write } from "./dom.js";
import { keysTool } from "./keys.js";
import { clamp } from "./maths.js";
import { decode, unpack } from "./packet.js";
import { plotAll } from "./plots.js";
import { Readout } from "./readout.js";
import { Stage } from "./stage.js";
import { StentPlan, caveatOf } from "./stent.js";
import { Toolbar } from "./toolbar.js";
import { Wires } from "./wires.js";

const PAUSE_S = 0.5; // stands for the time between runs

/** @param {Element} element */
function inflate(element) {
  const text = atob(element.textContent ?? "");
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

const packets = document.querySelectorAll(".frame-data");
/** @type {StudyReport} */
const { facts, best, anatomies, frames, plan } = await inflate(find(".report-data")).json();
let elapsed_s = 0;
const times_s = frames.map(({ run, time_s }, index) => {
  const before = frames[Math.max(index - 1, 0)];
  return (elapsed_s += run === before.run ? time_s - before.time_s : PAUSE_S);
});

const toolbar = new Toolbar();
const stage = new Stage(toolbar);
const readout = new Readout();
const wires = new Wires();
const stent = new StentPlan();
const slider = /** @type {HTMLInputElement} */ (find("#scrub"));
const movePlayhead = plotAll(find(".plots"), frames, times_s, stopAt);
const [, playButton] = toolbar.group(
  { icon: "back", label: "Back", key: "ArrowLeft", act: () => stopAt(wanted - 1) },
  { icon: "play", label: "Play", key: " ", toggle: (on) => (on ? play() : stopAt(wanted)) },
  { icon: "forward", label: "Forward", key: "ArrowRight", act: () => stopAt(wanted + 1) },
);
toolbar.group(keysTool([["Space ← →", "Play, step back, step forward; or press on a plot"]]));
let wanted = 0;
let loading = false;
let animation = 0;

/** @param {number} index */
async function show(index) {
  slider.valueAsNumber = wanted = clamp(index, 0, frames.length - 1);
  if (loading) return;
  loading = true;
  const shown = wanted;
  const { overlay, pictures } = unpack(await inflate(packets[shown]).arrayBuffer());
  const instant = { overlay, pictures, anatomy: anatomies[overlay.anatomy ?? ""] ?? null };
  stage.show(instant, await decode(instant));
  stage.suit(instant.anatomy);
  readout.show(instant);
  wires.show(instant);
  if (plan) stent.show(plan.stent, plan.vessel, caveatOf(instant));
  movePlayhead(shown);
  write(find("#time"), `${times_s[shown].toFixed(2)} s${overlay.live ? "" : " · not live"}`);
  loading = false;
  if (wanted !== shown) show(wanted);
}

/** @param {number} index */
function stopAt(index) {
  cancelAnimationFrame(animation);
  press(playButton, false);
  show(index);
}

function play() {
  const began_ms = performance.now() - 1000 * times_s[wanted];
  const tick = () => {
    const now_s = ((performance.now() - began_ms) / 1000) % (elapsed_s + PAUSE_S);
    const index = times_s.findLastIndex((time_s) => time_s <= now_s);
    if (index !== wanted) show(index);
    animation = requestAnimationFrame(tick);
  };
  tick();
}

find("#facts").append(...facts.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
slider.max = String(frames.length - 1);
slider.oninput = () => stopAt(slider.valueAsNumber);
show(best);

// The report's plots, on one time axis. Pressing on any of them shows that frame.

import { make } from "./dom.js";
import { COLOURS, RELIABLE, percent } from "./look.js";

/**
 * @typedef {object} Line
 * @property {(frame: ReportFrame) => number | null | undefined} of
 * @property {string} colour
 * @property {(value: number) => string} say
 */

/** @type {(digits: number) => (value: number) => string} */
const fixed = (digits) => (value) => value.toFixed(digits);

/**
 * @param {HTMLElement} panel
 * @param {ReportFrame[]} frames
 * @param {number[]} times_s
 * @param {(index: number) => void} seek
 * @returns {(index: number) => void} moves the playhead
 */
export function plotAll(panel, frames, times_s, seek) {
  /** @type {(of: Line["of"], digits: number) => Line[]} */
  const plain = (of, digits) => [{ of, colour: COLOURS.searching, say: fixed(digits) }];
  // A frame that also loads compiled code runs off the top, or it would flatten all the others.
  const solves_ms = frames.map(({ solve_ms }) => solve_ms).sort((a, b) => a - b);
  const ceiling_ms = 1.1 * Math.min(solves_ms[frames.length - 1], 6 * solves_ms[frames.length >> 1]);
  const runStarts = frames.flatMap(({ run }, index) => (index && run !== frames[index - 1].run ? index : []));
  /** @type {(plot: any, line: number, first: number, last: number, unknown: number[][]) => number[][]} */
  const gaps = (plot, _line, _first, _last, unknown) => {
    const pauses = runStarts.map((at) => [at - 1, at].map((index) => plot.valToPos(times_s[index], "x", true)));
    return [...unknown, ...pauses].sort(([a], [b]) => a - b);
  };
  const named = new Set(frames.flatMap(({ series }) => Object.keys(series)));
  /** @type {{title: string, lines: Line[], range?: Point2, ticks?: number[], dots?: boolean}[]} */
  const plots = [
    {
      title: "Reliability",
      range: [0, 1.02],
      ticks: [0, 0.5, RELIABLE],
      lines: [
        {
          of: (frame) => frame.hidden_reliability,
          colour: COLOURS.unseen,
          say: (p) => `hidden stretch ${percent(p)}%`,
        },
        { of: (frame) => frame.reliability, colour: COLOURS.tracking, say: (p) => `${percent(p)}%` },
      ],
    },
    { title: "Cardiac phase", range: [0, 1], ticks: [0, 0.5, 1], dots: true, lines: plain((f) => f.cardiac_phase, 2) },
    { title: "Breathing (mm)", lines: plain((frame) => frame.respiration_mm, 1) },
    ...[...named].map((title) => ({ title, lines: plain((frame) => frame.series[title], 1) })),
    { title: "Time per frame (ms)", range: [0, ceiling_ms], lines: plain((frame) => frame.solve_ms, 1) },
  ];

  const movers = plots.flatMap(({ title, lines, range, ticks, dots }) => {
    const columns = lines.map(({ of }) => frames.map((frame) => of(frame) ?? null));
    if (columns.flat().every((value) => value === null)) return [];
    const [values, holder] = [make("output"), make("div", { className: "chart" })];
    panel.append(make("section", { className: "plot" }, make("h2", {}, title), values, holder));
    const axis = {
      stroke: COLOURS.quiet,
      font: "12px Inter",
      grid: { stroke: COLOURS.rule, width: 1 },
      ticks: { show: false },
    };
    const options = {
      width: 300,
      height: 100,
      legend: { show: false },
      cursor: { show: false },
      scales: { x: { time: false }, y: range ? { range } : {} },
      axes: [
        {
          ...axis,
          size: 28,
          values: (/** @type {unknown} */ _, /** @type {number[]} */ at) => at.map((s) => `${s} s`),
        },
        { ...axis, size: 42, space: 24, ...(ticks && { splits: () => ticks }) },
      ],
      series: [
        {},
        ...lines.map(({ colour }) => ({
          stroke: colour,
          gaps,
          width: dots ? 0 : 2,
          points: { show: !!dots, size: 4, fill: colour },
        })),
      ],
      hooks: { drawClear: [(/** @type {any} */ plot) => shadeStates(plot, frames, times_s)] },
    };
    const plot = new uPlot(options, [times_s, ...columns], holder);
    new ResizeObserver(([{ contentRect }]) => plot.setSize(contentRect)).observe(holder);
    plot.over.onpointerdown = plot.over.onpointermove = (/** @type {PointerEvent} */ event) => {
      if (event.buttons) seek(plot.posToIdx(event.offsetX));
    };
    const playhead = plot.over.appendChild(make("div", { className: "playhead" }));
    return (/** @type {number} */ index) => {
      playhead.style.left = `${(100 * times_s[index]) / (times_s.at(-1) || 1)}%`;
      values.replaceChildren();
      lines.forEach(({ colour, say }, line) => {
        const value = columns[line][index];
        if (value !== null) values.appendChild(make("span", {}, say(value))).style.color = colour;
      });
    };
  });
  return (index) => movers.forEach((move) => move(index));
}

/**
 * Tints the background by state, and rules a line where a run begins.
 * @param {any} plot
 * @param {ReportFrame[]} frames
 * @param {number[]} times_s
 */
function shadeStates({ ctx, bbox, valToPos }, frames, times_s) {
  const x = (/** @type {number} */ index) =>
    Math.round(valToPos(times_s[Math.min(index, frames.length - 1)], "x", true));
  ctx.save();
  frames.forEach(({ state, run }, index) => {
    ctx.fillStyle = `${COLOURS[state]}1c`;
    if (state !== "tracking") ctx.fillRect(x(index), bbox.top, x(index + 1) - x(index), bbox.height);
    ctx.fillStyle = COLOURS.quiet;
    if (index && run !== frames[index - 1].run) ctx.fillRect(x(index), bbox.top, 1, bbox.height);
  });
  ctx.restore();
}

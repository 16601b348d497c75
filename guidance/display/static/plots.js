// The report's plots, on one time axis. Pressing on any of them shows that frame.

import { capitalised, make } from "./dom.js";
import { measureOf } from "./kinematics.js";
import { COLOURS, RELIABLE, percent } from "./look.js";

/**
 * @typedef {object} Line
 * @property {(frame: ReportFrame) => number | null | undefined} of
 * @property {string} colour
 * @property {number} [doubtfulUnder] lower values take the colour of doubt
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
  const named = new Set(frames.flatMap(({ series }) => Object.keys(series)));
  /** @type {{title: string, lines: Line[], range?: Point2, ticks?: number[], dots?: boolean}[]} */
  const plots = [
    {
      title: "Reliability (%)",
      range: [0, 102],
      ticks: [0, 50, 100],
      lines: [
        {
          of: ({ hidden_reliability: hidden }) => hidden && percent(hidden),
          colour: COLOURS.unseen,
          say: (p) => `hidden stretch ${p}%`,
        },
        {
          of: (frame) => percent(frame.reliability),
          colour: COLOURS.tracking,
          doubtfulUnder: 100 * RELIABLE,
          say: (p) => `${p}%`,
        },
      ],
    },
    { title: "Cardiac phase", range: [0, 1], ticks: [0, 0.5, 1], dots: true, lines: plain((f) => f.cardiac_phase, 2) },
    { title: "Breathing (mm)", lines: plain((frame) => frame.respiration_mm, 1) },
    ...[...named].map((name) => ({ title: titleOf(name), lines: plain((frame) => frame.series[name], 1) })),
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
      series: [{}, ...lines.map(() => ({ paths: () => null, points: { show: false } }))],
      hooks: {
        drawClear: [(/** @type {any} */ plot) => shadeStates(plot, frames, times_s)],
        draw: lines.map((line, at) => (/** @type {any} */ plot) => trace(plot, line, columns[at], frames, dots)),
      },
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
      lines.forEach((line, at) => {
        const value = columns[at][index];
        if (value !== null) values.appendChild(make("span", {}, line.say(value))).style.color = colourOf(line, value);
      });
    };
  });
  return (index) => movers.forEach((move) => move(index));
}

/** @param {string} name of a series */
function titleOf(name) {
  const measure = measureOf(name);
  return measure ? `${capitalised(measure.bone)}: ${measure.words.toLowerCase()} (${measure.unit})` : name;
}

/** @type {(line: Line, value: number) => string} */
const colourOf = ({ colour, doubtfulUnder = -Infinity }, value) => (value < doubtfulUnder ? COLOURS.doubtful : colour);

/**
 * Joins only neighbours of one run that both have a value. uPlot would join them all and then mask the gaps, and its
 * masks can cancel where they overlap.
 * @param {any} plot
 * @param {Line} line
 * @param {(number | null)[]} values
 * @param {ReportFrame[]} frames
 * @param {boolean} [dots]
 */
function trace({ ctx, bbox, data, valToPos }, line, values, frames, dots) {
  /** @type {Record<string, Path2D>} */
  const paths = {};
  const place = (/** @type {number} */ at) =>
    /** @type {Point2} */ ([valToPos(data[0][at], "x", true), valToPos(values[at], "y", true)]);
  values.forEach((value, at) => {
    if (value === null) return;
    const joined = !dots && at > 0 && values[at - 1] !== null && frames[at - 1].run === frames[at].run;
    const [path, [x, y]] = [(paths[colourOf(line, value)] ??= new Path2D()), place(at)];
    path.moveTo(...(joined ? place(at - 1) : /** @type {Point2} */ ([x - 0.1, y])));
    path.lineTo(x, y);
  });
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left - 2, bbox.top - 2, bbox.width + 4, bbox.height + 4);
  ctx.clip();
  Object.assign(ctx, { lineWidth: (dots ? 4 : 2) * devicePixelRatio, lineCap: "round" });
  for (const [strokeStyle, path] of Object.entries(paths)) Object.assign(ctx, { strokeStyle }).stroke(path);
  ctx.restore();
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

"""Chains ridge centres into strokes: smooth lines that carry on through crossings and short gaps."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.imaging.ridges import Ridges

CELL_MM = 2.0
FINE_BIAS = 0.45  # two thin vessels side by side should beat the one wide line that they blur into
SEED_SALIENCE = 5.0
LONGEST_STEP_MM, DEAREST_STEP = 4.0, 6.5
NODE_STEP_MM, FEWEST_NODES = 1.0, 4


class Strokes(NamedTuple):
    """Nodes about a millimetre apart. Those of one stroke are consecutive."""

    stroke: Ints
    position_mm: Floats
    tangent: Floats  # towards the next node
    height: Floats
    salience: Floats  # low in the gaps that a stroke jumped
    scale_mm: Floats

    @property
    def bounds(self) -> Ints:
        """(strokes, 2): each one's first node, and the one after its last."""
        edges = np.flatnonzero(np.diff(self.stroke, prepend=-1, append=-1))
        return np.c_[edges[:-1], edges[1:]]

    def only(self, nodes: Mask) -> "Strokes":
        """A stroke that loses nodes from its middle becomes two."""
        kept = np.flatnonzero(nodes)
        breaks = (np.diff(kept, prepend=-2) > 1) | (np.diff(self.stroke[kept], prepend=-1) != 0)
        return Strokes(np.cumsum(breaks), *(values[kept] for values in self[1:]))

    def smoothed(self, values: Floats, reach: int) -> Floats:
        """The mean over the nodes within `reach` along the same stroke."""
        index = np.arange(len(values))
        first = np.maximum(index - reach, np.searchsorted(self.stroke, self.stroke))
        end = np.minimum(index + reach + 1, np.searchsorted(self.stroke, self.stroke, "right"))
        sums = np.r_[0, np.cumsum(values)]
        return (sums[end] - sums[first]) / (end - first)


def trace_strokes(ridges: Ridges) -> Strokes:
    strength = ridges.height / ridges.scale_mm**FINE_BIAS
    centres = np.c_[ridges.position_mm, ridges.normal, strength, ridges.scale_mm, ridges.height, ridges.salience]
    centres, starts = by_cell(centres)
    centres, starts = by_cell(centres[_at_best_scale(centres, starts)])
    seeds = np.flatnonzero(centres[:, 7] >= SEED_SALIENCE)
    nodes = _trace(centres, starts, seeds[np.argsort(-centres[seeds, 4])])
    parts = (slice(1, 3), slice(3, 5), 5, 6, 7)
    return Strokes(nodes[:, 0].astype(np.int64), *(np.ascontiguousarray(nodes[:, part]) for part in parts))


def by_cell(rows: Floats) -> tuple[Floats, Ints]:
    """Sorts rows that begin with a position by grid cell. `starts[j, i]` is the first row in or after that cell."""
    i, j = (np.maximum(rows[:, :2], 0) / CELL_MM).astype(np.int64).T
    shape = j.max(initial=0) + 1, i.max(initial=0) + 2
    cells = j * shape[1] + i
    counts = np.bincount(cells, minlength=shape[0] * shape[1])
    return rows[np.argsort(cells, kind="stable")], (np.cumsum(counts) - counts).reshape(shape)


@kernel
def gather(starts: Ints, x: float, y: float, reach_mm: float, out: Ints) -> Ints:
    """The rows in the cells within reach of a point, in the front of `out`."""
    last, count = starts.shape[1] - 1, 0
    left, right = min(max(int((x - reach_mm) / CELL_MM), 0), last), min(max(int((x + reach_mm) / CELL_MM) + 1, 0), last)
    for j in range(max(int((y - reach_mm) / CELL_MM), 0), min(int((y + reach_mm) / CELL_MM) + 1, len(starts))):
        for row in range(starts[j, left], starts[j, right]):
            out[count] = row
            count += 1
    return out[:count]


@kernel
def _at_best_scale(centres: Floats, starts: Ints) -> Mask:
    """Whether no stronger centre at another scale stands for the same piece of line.

    The winner inherits the higher salience.
    """
    salience = centres[:, 7].copy()
    best, near = np.ones(len(centres), np.bool_), np.empty(len(centres), np.int64)
    for wide in range(len(centres)):
        x, y, nx, ny, strength, scale = centres[wide, :6]
        for thin in gather(starts, x, y, 1.2 * scale, near):
            dx, dy = centres[thin, 0] - x, centres[thin, 1] - y
            parallel = abs(centres[thin, 2] * nx + centres[thin, 3] * ny) > 0.8
            beside = abs(dx * nx + dy * ny) < 1.2 * scale and abs(dx * ny - dy * nx) < 0.6
            if centres[thin, 5] < scale and parallel and beside:
                winner, loser = (wide, thin) if centres[thin, 4] < strength else (thin, wide)
                best[loser], salience[winner] = False, max(salience[winner], centres[loser, 7])
    centres[:, 7] = salience
    return best


@kernel
def _trace(centres: Floats, starts: Ints, seeds: Ints) -> Floats:
    owner, near = np.full(len(centres), -1), np.empty(len(centres), np.int64)
    path, middle = np.empty(2 * len(centres) + 1, np.int64), len(centres)
    nodes, count = np.empty((9 * len(centres), 8)), 0  # no step that `_walk` can see spans more nodes
    for seed in seeds:
        if owner[seed] >= 0:
            continue
        path[middle], owner[seed] = seed, seed
        first = _walk(centres, starts, owner, near, path, middle, -1)
        last = _walk(centres, starts, owner, near, path, middle, 1)
        added = _resample(centres, path[first : last + 1], nodes[count:])
        nodes[count : count + added, 0] = count
        count += added
    return nodes[:count]


@kernel
def _walk(centres: Floats, starts: Ints, owner: Ints, near: Ints, path: Ints, at: int, way: int) -> int:
    """Extends the path from `at` in one direction, until the line ends or runs into another. Returns its end."""
    seed = path[at]
    tx, ty, strength = -way * centres[seed, 3], way * centres[seed, 2], centres[seed, 4]
    while True:
        x, y, scale = centres[path[at], 0], centres[path[at], 1], centres[path[at], 5]
        best, lowest = -1, DEAREST_STEP
        around = gather(starts, x + 1.5 * tx, y + 1.5 * ty, LONGEST_STEP_MM - 1.5, near)
        for other in around:
            dx, dy, nx, ny = centres[other, 0] - x, centres[other, 1] - y, centres[other, 2], centres[other, 3]
            ahead = dx * tx + dy * ty
            if not 0.45 < ahead < LONGEST_STEP_MM or owner[other] == seed:
                continue
            aside = ((dx * ty - dy * tx) ** 2 + (dx * nx + dy * ny) ** 2) / (0.2 + 0.2 * scale + 0.2 * ahead) ** 2
            cost = 0.8 * ahead + aside + 4 * (nx * tx + ny * ty) ** 2
            if cost < lowest:
                cost += 1.2 * abs(np.log(centres[other, 4] / strength)) + 0.6 * abs(np.log(centres[other, 5] / scale))
                if cost < lowest:
                    best, lowest = other, cost
        if best < 0 or owner[best] >= 0:
            return at
        dx, dy = centres[best, 0] - x, centres[best, 1] - y
        length = np.sqrt(dx * dx + dy * dy)
        dx, dy, owner[best] = dx / length, dy / length, seed
        for other in around:  # the stroke takes every centre that lies along the step
            ox, oy = centres[other, 0] - x, centres[other, 1] - y
            along = -0.3 < ox * dx + oy * dy < length + 0.1 and abs(ox * dy - oy * dx) < 0.2 + 0.8 * scale
            if along and owner[other] < 0 and abs(centres[other, 2] * dx + centres[other, 3] * dy) < 0.7:
                owner[other] = seed
        sign = 1.0 if centres[best, 2] * dy - centres[best, 3] * dx > 0 else -1.0
        tx, ty = 0.6 * tx + 0.5 * dx - sign * centres[best, 3], 0.6 * ty + 0.5 * dy + sign * centres[best, 2]
        length = np.sqrt(tx * tx + ty * ty)
        tx, ty, strength = tx / length, ty / length, 0.7 * strength + 0.3 * centres[best, 4]
        at += way
        path[at] = best


@kernel
def _resample(centres: Floats, path: Ints, nodes: Floats) -> int:
    """Writes evenly spaced nodes along a path of centres, and returns how many; none if it is too short."""
    count, along = 0, 0.0
    for step in range(len(path) - 1):
        here, ahead = centres[path[step]], centres[path[step + 1]]
        length = np.hypot(ahead[0] - here[0], ahead[1] - here[1])
        while along <= length:
            node, share = nodes[count], along / length
            for target, source in ((1, 0), (2, 1), (5, 6), (6, 7), (7, 5)):
                node[target] = here[source] + share * (ahead[source] - here[source])
            if min(along, length - along) > 0.7:
                node[6] = min(node[6], 2.0)
            count, along = count + 1, along + NODE_STEP_MM
        along -= length
    if count < FEWEST_NODES:
        return 0
    for index in range(count):
        before, after = nodes[max(index - 2, 0)], nodes[min(index + 2, count - 1)]
        length = np.hypot(after[1] - before[1], after[2] - before[2]) + 1e-9
        nodes[index, 3], nodes[index, 4] = (after[1] - before[1]) / length, (after[2] - before[2]) / length
    return count

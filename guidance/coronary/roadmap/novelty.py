"""Tells the lines that came with the contrast from those that were there before it.

The earlier frame is not aligned. Bones and lungs stay near where the table put them, and the detector's marks do not
move at all, so each stretch of line first looks for its likeness there. Catheters, wires and leads move far with the
heart, so what is left then looks further, among the earlier lines that nothing has claimed.
"""

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.roadmap.strokes import Strokes
from guidance.imaging.ridges import Ridges

CELL_MM = 0.9
WIDTH_POWER = 0.5  # width counts beside height, or a wire's dark tip would pass for the vessel that fills around it
PAN_CELLS, STILL_CELLS, MOVING_CELLS = 50, 3, 15
MARGIN_CELLS = PAN_CELLS + MOVING_CELLS + 2
STRETCH = 28  # nodes; a shorter one would find a likeness by chance, so it may not look as far
STILL_LIKENESS, MOVING_LIKENESS = 0.42, 0.62


def earlier_lines(ridges: Ridges, size_mm: Floats) -> Floats:
    """(3, rows, columns), with a margin: the normal and the height of the highest line within a cell of each cell."""
    lines = np.zeros((3, *(size_mm[::-1] / CELL_MM + 2 * MARGIN_CELLS).astype(int)), np.float32)
    _draw(
        lines,
        (ridges.position_mm / CELL_MM + MARGIN_CELLS).astype(np.int64),
        ridges.normal,
        ridges.height * ridges.scale_mm**WIDTH_POWER,
    )
    return lines


def familiarity(strokes: Strokes, lines: Floats) -> Floats:
    """For each node, from 0 if its line is new to 1 if it was there before. This uses up `lines`."""
    cells = (strokes.position_mm / CELL_MM + MARGIN_CELLS + 0.5).astype(np.int64)
    nodes = np.c_[strokes.tangent, 1 / strokes.smoothed(strokes.height * strokes.scale_mm**WIDTH_POWER, 3)].astype(
        np.float32
    )
    votes = _mean_likeness(cells, nodes, np.arange(0, len(nodes), len(nodes) // 300 + 1), lines, 0, 0, PAN_CELLS)
    down, right = (int(index) - PAN_CELLS for index in np.unravel_index(votes.argmax(), votes.shape))

    familiar, unclaimed, bounds = np.zeros(len(nodes)), lines.copy(), strokes.bounds
    _match(cells, nodes, bounds, lines, unclaimed, familiar, right, down, STILL_CELLS, STILL_LIKENESS)
    _match(cells, nodes, bounds, lines, unclaimed, familiar, 0, 0, 1, STILL_LIKENESS)
    _match(cells, nodes, bounds, unclaimed, lines, familiar, right, down, MOVING_CELLS, MOVING_LIKENESS)
    return familiar


@kernel
def _draw(lines: Floats, cells: Ints, normal: Floats, height: Floats) -> None:
    for centre in range(len(height)):
        for j in range(cells[centre, 1], cells[centre, 1] + 2):
            for i in range(cells[centre, 0], cells[centre, 0] + 2):
                if height[centre] > lines[2, j, i]:
                    lines[0, j, i], lines[1, j, i] = normal[centre, 0], normal[centre, 1]
                    lines[2, j, i] = height[centre]


@kernel
def _likeness(sine: np.float32, ratio: np.float32) -> np.float32:
    """From the angle between two lines, and the earlier one's height over the present one's."""
    single = np.float32
    parallel, as_high = single(1.5) - single(6) * sine * sine, min(single(4) * ratio - single(1.4), single(3.2) - ratio)
    return max(min(single(1), parallel, as_high), single(0))


@kernel
def _mean_likeness(
    cells: Ints, nodes: Floats, chosen: Ints, lines: Floats, right: int, down: int, reach: int
) -> Floats:
    """The chosen nodes' mean likeness at every shift within reach of the given one."""
    side = 2 * reach + 1
    total = np.zeros((side, side), np.float32)
    for node in chosen:
        left, top = cells[node, 0] + right - reach, cells[node, 1] + down - reach
        tx, ty, over_height = nodes[node, 0], nodes[node, 1], nodes[node, 2]
        for j in range(side):
            nx, ny, height, out = lines[0, top + j, left:], lines[1, top + j, left:], lines[2, top + j, left:], total[j]
            for i in range(side):
                out[i] += _likeness(nx[i] * tx + ny[i] * ty, height[i] * over_height)
    return total / np.float32(len(chosen))


@kernel
def _match(
    cells: Ints,
    nodes: Floats,
    bounds: Ints,
    lines: Floats,
    unclaimed: Floats,
    familiar: Floats,
    right: int,
    down: int,
    furthest: int,
    enough: float,
) -> None:
    """Raises `familiar` along each stretch that finds a likeness, and wipes that line from `unclaimed`."""
    for first, end in bounds:
        count = min(end - first, STRETCH)
        reach = min(furthest, MOVING_CELLS * count * count // STRETCH**2 + 1)
        for nominal in range(first, end - count + STRETCH // 2, STRETCH // 2):
            start = min(nominal, end - count)
            scores = _mean_likeness(cells, nodes, np.arange(start, start + count), lines, right, down, reach)
            best = scores.argmax()
            belief = min((scores.ravel()[best] - enough) / 0.15, 1.0)
            for node in range(start, start + count * (belief > 0)):
                i, j = (
                    cells[node, 0] + right + best % len(scores) - reach,
                    cells[node, 1] + down + best // len(scores) - reach,
                )
                sine = lines[0, j, i] * nodes[node, 0] + lines[1, j, i] * nodes[node, 1]
                likeness = belief * _likeness(sine, lines[2, j, i] * nodes[node, 2])
                familiar[node] = max(familiar[node], likeness)
                if likeness > 0.5:
                    unclaimed[2, j - 1 : j + 2, i - 1 : i + 2] = 0

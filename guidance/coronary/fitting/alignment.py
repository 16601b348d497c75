"""The best coarse placement of a tree, by dynamic programming from its tips to the ostium.

It is exhaustive over a grid of shifts (Felzenszwalb and Huttenlocher, IJCV 61:55, 2005), so it cannot be caught by the
nearest wrong vessel as a local fit can. A small grid corrects a prediction, and one as large as the picture locks on.
"""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.candidates import count_above, likeness
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import X, Y

GAIN = 3.0  # of a node on a centreline that suits it
BENDING_PER_MM = 1.2  # for neighbouring nodes to move apart


class Alignment(NamedTuple):
    """For each node and shift, the best score of all that lies downstream."""

    scores: Floats  # (nodes, side, side)
    parent: Ints
    cell_mm: float

    def shifts_mm(self, root_cell: int = -1) -> Floats:
        """(nodes, 2), with the first root at this flat index of the grid; by default at its best."""
        flat = self.scores.reshape(len(self.parent), -1)
        return self.cell_mm * _chosen(flat, self.parent, self.scores.shape[1], BENDING_PER_MM * self.cell_mm, root_cell)


def align(
    centres: Floats, shape: Shape, nodes: Ints, weight: Floats, stiffness: Floats, cell_mm: float, reach: int
) -> Alignment:
    """Each of `nodes` gains `weight` on a centreline that suits it, and pays `stiffness` times its squared shift in mm.

    They are whole subtrees, in order, and the other arguments have a value for each of them.
    """
    part, clear = shape.part, np.where(shape.clear > 0, shape.clear, 0.5)  # a node may come into view
    place = np.full(len(clear) + 1, -1)
    place[nodes] = np.arange(len(nodes))
    parent = place[part.parent[nodes]]
    layout = shape.at_mm[nodes], shape.normal[nodes], shape.radius_mm[nodes], clear[nodes]
    gain = GAIN * weight * ~part.inferred[nodes]
    scores = _scores(centres, *layout, gain, stiffness, parent, cell_mm, reach, BENDING_PER_MM * cell_mm)
    return Alignment(scores.reshape(len(nodes), 2 * reach + 3, -1), parent, cell_mm)


@kernel
def _scores(
    centres: Floats,
    at_mm: Floats,
    normal: Floats,
    radius_mm: Floats,
    clear: Floats,
    weight: Floats,
    stiffness: Floats,
    parent: Ints,
    cell_mm: float,
    reach: int,
    bending: float,
) -> Floats:
    side = 2 * reach + 3  # with a border that nothing may use
    size, step, reach_mm = side * side, np.float32(bending), (reach - 0.01) * cell_mm
    squared, border = np.zeros(size, np.float32), np.full(size, np.float32(1e9))
    for y in range(1, side - 1):
        for x in range(1, side - 1):
            squared[y * side + x], border[y * side + x] = ((x - reach - 1) ** 2 + (y - reach - 1) ** 2) * cell_mm**2, 0
    scores, near = np.zeros((len(parent), size), np.float32), np.empty(len(centres) + 1, np.int64)
    own, passed = np.empty(size, np.float32), np.empty(size - 2, np.float32)
    for node in range(len(parent) - 1, -1, -1):
        own[:] = 0
        scale, count, x_mm, y_mm = weight[node] * clear[node], 0, at_mm[node, 0], at_mm[node, 1]
        for k in range(count_above(centres, y_mm - reach_mm), count_above(centres, y_mm + reach_mm) * (scale > 0)):
            near[count] = k
            count += abs(centres[k, X] - x_mm) < reach_mm
        for place in range(count):
            k = near[place]
            gain = likeness(centres, k, normal[node, 0], normal[node, 1], radius_mm[node], clear[node])
            if gain > 0.08:
                u, v = (centres[k, X] - x_mm) / cell_mm + reach + 1, (centres[k, Y] - y_mm) / cell_mm + reach + 1
                for y in range(int(v), int(v) + 2):
                    for x in range(int(u), int(u) + 2):
                        value = scale * gain * (1 - 0.45 * ((x - u) ** 2 + (y - v) ** 2))
                        own[y * side + x] = max(own[y * side + x], np.float32(value))
        total, cost = scores[node], np.float32(stiffness[node])
        for k in range(size):
            total[k] += own[k] - cost * squared[k] - border[k]
        if parent[node] >= 0:
            west, middle, east = total[:-2], total[1:-1], total[2:]
            for k in range(size - 2):
                passed[k] = max(middle[k], max(west[k], east[k]) - step)
            north, centre, south, target = passed, passed[side:], passed[2 * side :], scores[parent[node], side + 1 :]
            for k in range(size - 2 - 2 * side):
                target[k] += max(centre[k], max(north[k], south[k]) - step)
    return scores


@kernel
def _chosen(scores: Floats, parent: Ints, side: int, step: float, root_cell: int) -> Floats:
    chosen, shifts = np.empty(len(parent), np.int64), np.empty((len(parent), 2))
    for node in range(len(parent)):
        if parent[node] < 0:
            chosen[node] = root_cell if node == 0 and root_cell >= 0 else np.argmax(scores[node])
        else:
            best, chosen[node] = -1e8, chosen[parent[node]]
            for dy in (0, -1, 1):
                for dx in (0, -1, 1):
                    cell = chosen[parent[node]] + dy * side + dx
                    if scores[node, cell] - step * (abs(dx) + abs(dy)) > best:
                        best, chosen[node] = scores[node, cell] - step * (abs(dx) + abs(dy)), cell
        shifts[node, 0], shifts[node, 1] = chosen[node] % side - side // 2, chosen[node] // side - side // 2
    return shifts

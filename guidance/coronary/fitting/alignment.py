"""Coarse placement of a tree on a map of lines: rigidly anywhere in the image, or elastically nearby.

Both are exhaustive, so neither can be caught by the nearest wrong vessel as a local fit can.
"""

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel

STEP_COST = 0.8  # for neighbouring nodes to move a cell apart, in units of one node on a clear vessel


@kernel
def rigid_scores(lines: Floats, cells: Floats, direction: Ints, weight: Floats) -> Floats:
    """The summed evidence under each of some shapes, with its centre at each cell of the map.

    `cells` (shapes, nodes, 2) are about that centre, and `direction` is (shapes, nodes).
    """
    directions, rows, columns = lines.shape
    # With room beside each row, a node's part is one long sum over the flattened map, which vectorises well.
    stride = columns + min(int(np.abs(cells[:, :, 0]).max()) + 1, columns)
    padded, scores = np.zeros((directions, rows, stride), np.float32), np.zeros((len(cells), rows * stride), np.float32)
    padded[:, :, :columns] = lines
    flat = padded.reshape(directions, -1)
    for shape in range(len(cells)):
        for i in range(len(weight)):
            dx, dy = int(np.floor(cells[shape, i, 0] + 0.5)), int(np.floor(cells[shape, i, 1] + 0.5))
            if abs(dx) < columns and abs(dy) < rows:
                offset, scale = dy * stride + dx, np.float32(weight[i])
                target, source = scores[shape, max(-offset, 0) :], flat[direction[shape, i], max(offset, 0) :]
                for k in range(rows * stride - abs(offset)):
                    target[k] += scale * source[k]
    return scores.reshape(len(cells), rows, stride)[:, :, :columns].copy()


@kernel
def elastic_shifts(
    lines: Floats, cells: Floats, direction: Ints, weight: Floats, stiffness: Floats, parent: Ints, reach: int
) -> tuple[Floats, float]:
    """The best shift of every node, in cells, and its score: dynamic programming from the tips to the ostium.

    A node gains the evidence where it lands, and pays `stiffness` times its squared shift and STEP_COST for each cell
    by which its shift differs from its parent's.
    """
    _, rows, columns = lines.shape
    side = 2 * reach + 3  # with a border that nothing may use
    size, step = side * side, np.float32(STEP_COST)
    squared = np.full(size, np.float32(1e9))
    for y in range(1, side - 1):
        for x in range(1, side - 1):
            squared[y * side + x] = (x - reach - 1) ** 2 + (y - reach - 1) ** 2
    gain, passed = np.zeros((len(parent), size), np.float32), np.empty(size - 2, np.float32)
    for node in range(len(parent) - 1, -1, -1):
        own, scale, cost = gain[node], np.float32(weight[node]), np.float32(stiffness[node])
        for k in range(size):
            own[k] -= cost * squared[k]
        left, top = int(np.floor(cells[node, 0] + 0.5)) - reach - 1, int(np.floor(cells[node, 1] + 0.5)) - reach - 1
        first, last = max(-left, 1), min(columns - left, side - 1)
        for y in range(max(-top, 1), min(rows - top, side - 1) if last > first and scale > 0 else 0):
            target, source = own[y * side + first : y * side + last], lines[direction[node], top + y, left + first :]
            for x in range(last - first):
                target[x] += scale * source[x]
        if parent[node] >= 0:
            west, middle, east = own[:-2], own[1:-1], own[2:]
            for k in range(size - 2):
                passed[k] = max(middle[k], max(west[k], east[k]) - step)
            north, centre, south, target = passed, passed[side:], passed[2 * side :], gain[parent[node], side + 1 :]
            for k in range(size - 2 - 2 * side):
                target[k] += max(centre[k], max(north[k], south[k]) - step)

    chosen, shifts, total = np.empty(len(parent), np.int64), np.empty((len(parent), 2)), 0.0
    for node in range(len(parent)):
        if parent[node] < 0:
            chosen[node] = np.argmax(gain[node])
            total += gain[node, chosen[node]]
        else:
            best, chosen[node] = -np.inf, chosen[parent[node]]
            for dy in (0, -1, 1):
                for dx in (0, -1, 1):
                    label = chosen[parent[node]] + dy * side + dx
                    value = gain[node, label] - step * (abs(dx) + abs(dy))
                    if value > best and squared[label] < 1e8:
                        best, chosen[node] = value, label
        shifts[node, 0], shifts[node, 1] = chosen[node] % side - reach - 1, chosen[node] // side - reach - 1
    return shifts, total

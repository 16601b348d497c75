"""Joins strokes into trees, and keeps the parts whose evidence pays for the gaps that lead to them.

This is a prize-collecting Steiner forest, solved by pruning the minimum spanning forest.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from guidance.arrays import Floats, Ints, Pixels
from guidance.compiled import kernel
from guidance.coronary.roadmap.strokes import Strokes, by_cell, gather
from guidance.imaging.ridges import Level, bilinear

LONGEST_LINK_MM = 10.0
WIDEST_MM = 11.0  # anything dark and narrower than this may be a vessel, a fork or a knot of them
LINKS_PER_END = 3


class Forest(NamedTuple):
    edges: csr_array  # (nodes, nodes); each edge once
    tree: Ints  # for each node, the index of its tree
    worth: Floats  # for each tree, its prizes less its links


def link(strokes: Strokes, radius_mm: Floats, prize: Floats, level: Level) -> Forest:
    side = 2 * round(WIDEST_MM / level.pixel_mm / 2) + 1
    darkness: Pixels = cv2.morphologyEx(level.smooth, cv2.MORPH_TOPHAT, np.ones((side, side), np.uint8))
    count = len(prize)
    nodes = np.c_[strokes.position_mm, strokes.tangent, radius_mm, strokes.smoothed(strokes.height, 2), strokes.stroke]
    links = _links(nodes, strokes.bounds, *by_cell(np.c_[nodes[:, :2], np.arange(count)]), darkness, level.pixel_mm)

    # Node `count` is joined dearly to every stroke, which makes the forest one tree that a single pass can prune.
    along, firsts = np.flatnonzero(np.diff(strokes.stroke) == 0), strokes.bounds[:, 0]
    doubt = 1e-3 + 3 * np.maximum(-strokes.smoothed(prize, 3)[along], 0)
    ends = np.r_[links[:, 0], along, firsts].astype(int), np.r_[links[:, 1], along + 1, 0 * firsts + count].astype(int)
    costs = np.r_[links[:, 2], doubt, np.full(len(firsts), 1e6)]
    spanning = minimum_spanning_tree(csr_array((costs, ends), (count + 1, count + 1))).tocoo()
    order, parent = breadth_first_order(spanning, count, directed=False)
    child = np.where(parent[spanning.row] == spanning.col, spanning.row, spanning.col)
    toll = np.zeros(count + 1)
    toll[child] = spanning.data
    stroke = np.r_[strokes.stroke, -1]
    toll[child[stroke[child] == stroke[parent[child]]]] = 0

    gain = _gains(order, parent, toll, np.r_[prize, 0])
    kept = np.flatnonzero(gain[:count] > toll[:count])
    edges = csr_array((np.ones(len(kept)), (kept, parent[kept])), (count, count))
    trees, tree = connected_components(edges, directed=False)
    worth = np.bincount(tree, prize, trees) - np.bincount(tree[kept], toll[kept], trees)
    return Forest(edges, tree, worth.astype(float))


@kernel
def _gains(order: Ints, parent: Ints, toll: Floats, prize: Floats) -> Floats:
    """The most that each node and those below it can be worth."""
    gain = prize.copy()
    for node in order[:0:-1]:
        gain[parent[node]] += max(gain[node] - toll[node], 0.0)
    return gain


@kernel
def _links(nodes: Floats, bounds: Ints, cells: Floats, starts: Ints, darkness: Floats, pixel_mm: float) -> Floats:
    """Rows of (node, node, cost): the cheapest ways from each end of each stroke to a few other strokes."""
    links, count = np.empty((2 * LINKS_PER_END * len(bounds), 3)), 0
    near, costs = np.empty(len(nodes), np.int64), np.empty(len(nodes))
    for first, last in bounds:
        for end, way in ((first, -1.0), (last - 1, 1.0)):
            around = gather(starts, nodes[end, 0], nodes[end, 1], LONGEST_LINK_MM, near)
            for k in range(len(around)):
                around[k] = int(cells[around[k], 2])
                costs[k] = _link_cost(nodes, end, way, around[k], darkness, pixel_mm)
            for _ in range(min(LINKS_PER_END, len(around))):
                best = np.argmin(costs[: len(around)])
                if costs[best] == np.inf:
                    break
                links[count, 0], links[count, 1], links[count, 2] = end, around[best], costs[best]
                count += 1
                for k in range(len(around)):
                    if nodes[around[k], 6] == nodes[around[best], 6]:
                        costs[k] = np.inf
    return links[:count]


@kernel
def _link_cost(nodes: Floats, end: int, way: float, other: int, darkness: Floats, pixel_mm: float) -> float:
    """A gap is cheap where it runs straight on and stays dark, as it does inside a fork."""
    x, y = nodes[end, 0], nodes[end, 1]
    dx, dy = nodes[other, 0] - x, nodes[other, 1] - y
    length = np.sqrt(dx * dx + dy * dy) + 1e-6
    ahead = way * (dx * nodes[end, 2] + dy * nodes[end, 3])
    if nodes[other, 6] == nodes[end, 6] or length > LONGEST_LINK_MM or length - ahead > 3.5 + nodes[end, 4]:
        return np.inf
    # A line's height is about 0.55 of its darkness.
    enough, steps, pale = 1.5 * min(nodes[end, 5], nodes[other, 5]), int(length) + 1, 0.0
    for step in range(steps):
        share = (step + 0.5) / steps
        pale += max(1 - bilinear(darkness, (x + share * dx) / pixel_mm, (y + share * dy) / pixel_mm) / enough, 0.0)
    clear = max(length - nodes[other, 4] - nodes[end, 4], 0.0)
    return 0.8 + 0.1 * length + 0.45 * clear + 0.7 * (length - ahead) + 2.2 * pale * length / steps

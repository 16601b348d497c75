"""The centreline points that each node may lie on, and the neighbours that may hide its own."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import Presence
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import (
    DIRECTED,
    PROBABILITY,
    RADIUS,
    TANGENT_X,
    TANGENT_Y,
    Observation,
    X,
    Y,
)

OWN_ODDS = 9.0  # for a node on a centreline of its own direction and calibre, over that being chance
MISSED = ((0.4, 1.2), (0.6, 0.2))  # by radius in mm: the chance that a filled vessel shows nothing
COVERED = 0.8  # the same in a lumen or under a device, where its own centreline is often lost
TURN = 0.09  # half width, in one less the cosine
THINNER, WIDER = 0.48, 0.75  # the same in the radii's difference over their mean; an overlap only widens a vessel
SLAB_MM = 1.15  # along the vessel, to either side of a node
ONE_LINE_MM = 0.6  # across it, for two points to be of one centreline
CLEARANCE_MM = 0.4  # between two vessels' walls, for each to have its own centreline


class Candidates(NamedTuple):
    """By node, of the centreline that suits it best."""

    offset_mm: Floats  # across the vessel
    likeness: Floats
    share: Floats  # of that and the next best
    odds: Floats  # the log odds of contrast by this alone
    usable: Floats  # how far the node counts
    device: Floats  # the chance that one lies on it, outside any lumen
    owners: Ints  # (centres, 2): the two nodes of different branches that suit each centreline point best, or -1
    claims: Floats  # and how well


def candidates(view: Observation, shape: Shape, sought_mm: Floats, tolerance_mm: float) -> Candidates:
    """Within about `tolerance_mm` of where each node is sought."""
    maps, part = view.features.maps, shape.part
    nodes = shape.normal, shape.radius_mm, shape.clear, part.inferred
    found, owners, claims = _nearest(view.centres, shape.at_mm, sought_mm, *nodes, part.branch, tolerance_mm)
    _odds(found, maps.lumen, maps.catheter, maps.wire, view.cell_from_mm, sought_mm, *nodes[1:])
    return Candidates(*found, owners, claims)  # type: ignore[call-arg]


def covering(shape: Shape, sought_mm: Floats, presence: Presence) -> Floats:
    """From 0 to 1, how far another filled vessel, or a foreshortened turn of its own, hides each node's centreline."""
    part, there = shape.part, (1 - presence.starved) * ~shape.part.inferred
    order = sought_mm[:, 0].argsort()
    return _covering(sought_mm, order, part.in_space_mm, shape.normal, shape.radius_mm, part.branch, there)


@kernel
def likeness(centres: Floats, k: int, nx: float, ny: float, radius_mm: float, clear: float) -> float:
    """From 0 to 1: how well a centreline point suits a node by direction, flow and calibre, wherever it lies."""
    cosine = centres[k, TANGENT_X] * ny - centres[k, TANGENT_Y] * nx
    turn = (1 - abs(cosine)) * clear / TURN
    calibre = 2 * (centres[k, RADIUS] - radius_mm) / (centres[k, RADIUS] + radius_mm)
    calibre *= 1 / WIDER if calibre > 0 else 1 / THINNER
    flow = 1 - 0.9 * clear * centres[k, DIRECTED] ** 2 * (cosine <= 0)
    return centres[k, PROBABILITY] * flow / ((1 + turn * turn) * (1 + calibre * calibre))


@kernel
def count_above(centres: Floats, y_mm: float) -> int:
    """A binary search with no branch to mispredict."""
    low, size = 0, len(centres)
    while size > 1:
        half = size // 2
        low, size = low + half * (centres[low + half - 1, Y] < y_mm), size - half
    return low + (size > 0 and centres[low, Y] < y_mm)


@kernel
def _nearest(
    centres: Floats,
    at_mm: Floats,
    sought_mm: Floats,
    normal: Floats,
    radius_mm: Floats,
    clear: Floats,
    inferred: Mask,
    branch: Ints,
    tolerance_mm: float,
) -> tuple[Floats, Ints, Floats]:
    """The first three rows of `Candidates`, with room for the next three; and its owners and claims."""
    owners, claims = np.full((len(centres), 2), -1), np.zeros((len(centres), 2))
    found, near, weights = np.zeros((6, len(at_mm))), np.empty(len(centres) + 1, np.int64), np.empty((len(centres), 2))
    for node in range(len(at_mm)):
        x, y, nx, ny = sought_mm[node, 0], sought_mm[node, 1], normal[node, 0], normal[node, 1]
        found[0, node] = (x - at_mm[node, 0]) * nx + (y - at_mm[node, 1]) * ny
        if inferred[node] or not clear[node] > 0:
            continue
        spread_mm = tolerance_mm + 0.15 * radius_mm[node]
        reach_mm, count, best = 3 * spread_mm + 0.3, 0, 0
        height_mm = min(reach_mm, reach_mm * abs(ny) + SLAB_MM * abs(nx))
        for k in range(count_above(centres, y - height_mm), count_above(centres, y + height_mm)):
            dx, dy, near[count] = centres[k, X] - x, centres[k, Y] - y, k
            count += (abs(dx * ny - dy * nx) < SLAB_MM) & (abs(dx * nx + dy * ny) < reach_mm)
        for place in range(count):
            k = near[place]
            across = (centres[k, X] - x) * nx + (centres[k, Y] - y) * ny
            weight = likeness(centres, k, nx, ny, radius_mm[node], clear[node])
            weight /= (1 + (across / spread_mm) ** 2 / 3) ** 2
            claim, first = min(1.6 * weight / centres[k, PROBABILITY], 1.0) + 0.01 * weight, owners[k, 0]
            other = first >= 0 and branch[first] != branch[node]
            if claim > claims[k, 0]:
                if other:
                    owners[k, 1], claims[k, 1] = first, claims[k, 0]
                owners[k, 0], claims[k, 0] = node, claim
            elif other and claim > claims[k, 1]:
                owners[k, 1], claims[k, 1] = node, claim
            weights[place, 0], weights[place, 1] = across, weight
            best = place if weight > weights[best, 1] else best
        if count:
            own = offset = rival = 0.0
            for place in range(count):
                weight = weights[place, 1] * (abs(weights[place, 0] - weights[best, 0]) < ONE_LINE_MM)
                own, offset = own + weight, offset + weight * weights[place, 0]
                rival = max(rival, weights[place, 1] - weight)
            found[0, node] += offset / (own + 1e-12)
            found[1, node], found[2, node] = weights[best, 1], weights[best, 1] / (weights[best, 1] + rival + 1e-12)
    return found, owners, claims


@kernel
def _odds(
    found: Floats,
    lumen: Floats,
    catheter: Floats,
    wire: Floats,
    cell_from_mm: Floats,
    at_mm: Floats,
    radius_mm: Floats,
    clear: Floats,
    inferred: Mask,
) -> None:
    """Fills in the odds, usable and device rows."""
    (thin_mm, wide_mm), (if_thin, if_wide) = MISSED
    for node in range(len(at_mm)):
        x = at_mm[node, 0] * cell_from_mm[0, 0] + cell_from_mm[1, 0] + 0.5
        y = at_mm[node, 1] * cell_from_mm[0, 1] + cell_from_mm[1, 1] + 0.5
        inside = device = 0.0
        if 0 <= x < lumen.shape[1] and 0 <= y < lumen.shape[0]:
            inside, device = lumen[int(y), int(x)], max(catheter[int(y), int(x)], wire[int(y), int(x)])
        missed = if_thin + (if_wide - if_thin) * min(max((radius_mm[node] - thin_mm) / (wide_mm - thin_mm), 0.0), 1.0)
        missed += max(inside, 0.5 * device) * (COVERED - missed)
        usable = 0.3 + 0.7 * clear[node] if clear[node] > 0 and not inferred[node] else 0.0
        found[3, node], found[4, node] = usable * np.log(missed + OWN_ODDS * found[1, node]), usable
        found[5, node] = device * (1 - inside)


@kernel
def _covering(
    at_mm: Floats, order: Ints, in_space_mm: Floats, normal: Floats, radius_mm: Floats, branch: Ints, there: Floats
) -> Floats:
    """`order` is that of the nodes from left to right."""
    covered, placed, near = np.zeros(len(order)), np.empty((3, len(order))), np.empty(len(order) + 1, np.int64)
    farthest_mm, end = 0.0, 0
    for a in range(len(order)):
        placed[0, a], placed[1, a] = at_mm[order[a], 0], at_mm[order[a], 1]
        placed[2, a] = radius_mm[order[a]] + CLEARANCE_MM + SLAB_MM
        farthest_mm = max(farthest_mm, placed[2, a])
    for a in range(len(order)):
        i, x, y, count = order[a], placed[0, a], placed[1, a], 0
        while end < len(order) and placed[0, end] - x <= farthest_mm:
            end += 1
        for b in range(a + 1, end):
            near[count] = b
            count += (placed[0, b] - x) ** 2 + (placed[1, b] - y) ** 2 < max(placed[2, a], placed[2, b]) ** 2
        for place in range(count):
            b = near[place]
            j, gap = order[b], np.sqrt((placed[0, b] - x) ** 2 + (placed[1, b] - y) ** 2)
            apart = (in_space_mm[i, 0] - in_space_mm[j, 0]) ** 2 + (in_space_mm[i, 1] - in_space_mm[j, 1]) ** 2
            if branch[i] != branch[j] or apart + (in_space_mm[i, 2] - in_space_mm[j, 2]) ** 2 > (2 * gap + 2) ** 2:
                parallel = (normal[i, 0] * normal[j, 0] + normal[i, 1] * normal[j, 1]) ** 2
                overlap = min(max(placed[2, a], placed[2, b]) - gap, 1.0) * (0.2 + 0.8 * parallel)
                larger = (radius_mm[j] / radius_mm[i]) ** 2
                covered[i] = max(covered[i], there[j] * overlap * min(max(larger, 0.5), 1.0))
                covered[j] = max(covered[j], there[i] * overlap * min(max(1 / larger, 0.5), 1.0))
    return covered

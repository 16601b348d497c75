"""Which of a frame's centreline points each node lies on, and which nodes contrast has reached.

At a node the image shows its own vessel, a neighbour that covers it, a device, some vessel that the tree lacks, or
nothing. One likelihood weighs these, and serves the search, the fit and the score alike.
"""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import Presence
from guidance.coronary.fitting.profiles import compare, odds_of_contrast
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import (
    DIRECTED,
    PROBABILITY,
    RADIUS,
    TANGENT_X,
    TANGENT_Y,
    WORTH,
    Observation,
    X,
    Y,
)

OWN_ODDS = 9.0  # for a node on a centreline of its own direction and calibre, over that being chance
MISSED = ((0.4, 1.2), (0.6, 0.2))  # by radius in mm: the chance that a filled vessel shows nothing
COVERED = 0.8  # the same in a lumen or under a device, where its own centreline is often lost
TURN = 0.09  # half width, in one less the cosine
THINNER, WIDER = 0.48, 0.75  # the same in the radii's difference over their mean; an overlap only widens a vessel
CENTRE_MM, CENTRE_PER_RADIUS = 0.22, 0.08  # the error of a centreline point, with what the basis cannot express
SLAB_MM = 1.15  # along the vessel, to either side of a node
MAY_STOP = 0.02  # the chance that contrast ends between one node and the next
SHARED = 0.7  # centreline and profile come from one image, so neither's log odds count in full
NODE_WEIGHT = 0.6  # of the evidence that the nodes are filled, beside that of the arteries explained
PROFILE_MM = 0.35  # the error of a profile's offset that neighbouring nodes share
FRONT = 0.9  # how much less the last filled nodes count
DARKEST = 2.5  # times the tree's usual contrast: a darker line is a device
CLEARANCE_MM = 0.4  # between two vessels' walls, for each to have its own centreline


class Association(NamedTuple):
    """By node."""

    offset_mm: Floats  # across the vessel, to where the image has it
    precision: Floats  # of that offset, as a measurement
    likeness: Floats  # from 0 to 1: how well the nearest centreline suits the node
    covered: Floats  # by a neighbour of the same tree
    filled: Floats  # the chance that contrast has reached the node
    matched: Floats  # and that the node lies on its own vessel
    owners: Ints  # (centres, 2): the two nodes of different branches that suit each centreline point best, or -1
    explained: Floats  # by centreline point: how far a filled node accounts for it
    evidence: float  # log odds of the image, with and without the tree here


def associate(
    view: Observation, shape: Shape, shifts_mm: Floats, tolerance_mm: float, presence: Presence, covered: Floats
) -> Association:
    """By the centrelines within about `tolerance_mm` of where `shifts_mm` takes each node."""
    (offset_mm, likeness, share), odds, usable, _, claims = _centrelines(view, shape, shifts_mm, tolerance_mm)
    odds = _discounted(odds, covered)
    filled, explained, evidence = _conclude(view.centres, *claims, odds, usable, shape.part.parent, *presence)
    matched = filled * np.minimum(likeness / 0.3, 1) * (usable > 0)
    spread_mm = CENTRE_MM + CENTRE_PER_RADIUS * shape.radius_mm + covered * (0.3 + 0.5 * shape.radius_mm)
    precision = usable * filled ** (1 + 3 * covered) * likeness / (likeness + 0.1) * share**2 / spread_mm**2
    offset_mm = offset_mm + np.einsum("ij,ij->i", shifts_mm, shape.normal)
    return Association(offset_mm, precision, likeness, covered, filled, matched, claims[0], explained, evidence)


def associate_finely(
    view: Observation, shape: Shape, tolerance_mm: float, presence: Presence, last: Association
) -> Association:
    """By the profiles too, for a shape within a millimetre. `last` says which vessels to render."""
    covered = last.covered
    (_, likeness, _), odds, usable, device, claims = _centrelines(view, shape, np.zeros_like(shape.at_mm), 0.5)
    profiles = compare(view, shape, last.filled * (usable > 0))
    sure = last.matched * (1 - covered) * (profiles.strength > 0) + 1e-9
    usual = np.exp(sure @ np.log(np.maximum(profiles.strength, 1e-4)) / sure.sum())
    alike = (usable > 0) * (1 - device) * odds_of_contrast(profiles.strength, profiles.strength_variance, usual)
    odds = SHARED * (_discounted(odds, covered) + _discounted(alike, covered))
    filled, explained, evidence = _conclude(view.centres, *claims, odds, usable, shape.part.parent, *presence)
    variance, strength = 2 * profiles.offset_variance + PROFILE_MM**2, profiles.strength / usual
    belief = usable * filled ** (1 + 2 * covered) * (1 - 0.9 * device)
    # Where contrast ends short of a vessel's end, its last few nodes are the likeliest to be on something else.
    empty, lit = (upstream_of(each, shape.part.parent) for each in ((1 - filled) * (usable > 0), filled * likeness))
    belief *= 1 - FRONT * empty * (1 - lit)
    belief /= (1 + (strength / DARKEST) ** 4) * (1 + np.minimum(alike, 0) ** 2)
    precision = belief / variance / (1 + profiles.offset_mm**2 / (3 * (variance + tolerance_mm**2)))
    shown = np.maximum(np.minimum(likeness / 0.3, 1), np.clip(alike, 0, 1) * (np.abs(profiles.offset_mm) < 0.7))
    return Association(
        profiles.offset_mm,
        precision,
        likeness,
        covered,
        filled,
        filled * shown * (usable > 0),
        claims[0],
        explained,
        evidence,
    )


def _discounted(odds: Floats, covered: Floats) -> Floats:
    """Under a neighbour nothing is a sign of contrast, or an occluded branch would gain by lying on a filled one."""
    return np.minimum(odds, odds * (1 - covered))


def _centrelines(
    view: Observation, shape: Shape, shifts_mm: Floats, tolerance_mm: float
) -> tuple[Floats, Floats, Floats, Floats, tuple[Ints, Floats]]:
    """Each node's best candidate, the log odds of contrast by that, how far it counts, any device on it; and claims."""
    maps, at_mm = view.features.maps, shape.at_mm + shifts_mm
    found, owners, claims = _candidates(
        view.centres,
        at_mm,
        shape.normal,
        shape.radius_mm,
        shape.clear * ~shape.part.inferred,
        shape.part.branch,
        tolerance_mm,
    )
    lumen, device = _looked_up(maps.lumen, maps.catheter, maps.wire, view.cells(at_mm) + 0.5)
    usable = (shape.clear > 0) * ~shape.part.inferred * (0.3 + 0.7 * shape.clear)
    missed = np.interp(shape.radius_mm, *MISSED)
    missed += np.maximum(lumen, 0.5 * device) * (COVERED - missed)
    return found, usable * np.log(missed + OWN_ODDS * found[1]), usable, device * (1 - lumen), (owners, claims)


def covering(shape: Shape, shifts_mm: Floats, presence: Presence) -> Floats:
    """From 0 to 1, how far another filled vessel, or a foreshortened turn of its own, hides each node's centreline."""
    part = shape.part
    there = (1 - presence.starved) * ~part.inferred
    return _covering(shape.at_mm + shifts_mm, part.in_space_mm, shape.normal, shape.radius_mm, part.branch, there)


@kernel
def likeness(centre: Floats, nx: float, ny: float, radius_mm: float, clear: float) -> float:
    """From 0 to 1: how well a centreline point suits a node by direction, flow and calibre, wherever it lies."""
    cosine = centre[TANGENT_X] * ny - centre[TANGENT_Y] * nx
    turn = (1 - abs(cosine)) * clear / TURN
    calibre = 2 * (centre[RADIUS] - radius_mm) / (centre[RADIUS] + radius_mm)
    calibre /= WIDER if calibre > 0 else THINNER
    flow = 1.0 if cosine > 0 else 1 - 0.9 * clear * centre[DIRECTED] ** 2
    return centre[PROBABILITY] * flow / ((1 + turn * turn) * (1 + calibre * calibre))


@kernel
def first_from(centres: Floats, y_mm: float) -> int:
    low, high = 0, len(centres)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if centres[middle, Y] < y_mm else (low, middle)
    return low


@kernel
def _candidates(
    centres: Floats, at_mm: Floats, normal: Floats, radius_mm: Floats, clear: Floats, branch: Ints, tolerance_mm: float
) -> tuple[Floats, Ints, Floats]:
    """By node: its best centreline's offset, likeness and share. By point: its two best nodes, and their claims."""
    owners, claims = np.full((len(centres), 2), -1), np.zeros((len(centres), 2))
    found, near = np.zeros((3, len(at_mm))), np.empty((64, 2))
    for node in range(len(at_mm)):
        x, y, nx, ny = at_mm[node, 0], at_mm[node, 1], normal[node, 0], normal[node, 1]
        spread_mm = tolerance_mm + 0.15 * radius_mm[node]
        reach_mm, count, best = 3 * spread_mm + 0.3, 0, 0
        for k in range(first_from(centres, y - reach_mm), len(centres) * (clear[node] > 0)):
            dx, dy = centres[k, X] - x, centres[k, Y] - y
            if dy > reach_mm or count == len(near):
                break
            across, along = dx * nx + dy * ny, dx * ny - dy * nx
            if abs(along) < SLAB_MM and abs(across) < reach_mm:
                weight = likeness(centres[k], nx, ny, radius_mm[node], clear[node])
                weight /= (1 + (across / spread_mm) ** 2 / 3) ** 2
                claim, first = min(1.6 * weight / centres[k, PROBABILITY], 1.0) + 0.01 * weight, owners[k, 0]
                other = first >= 0 and branch[first] != branch[node]
                if claim > claims[k, 0]:
                    if other:
                        owners[k, 1], claims[k, 1] = first, claims[k, 0]
                    owners[k, 0], claims[k, 0] = node, claim
                elif other and claim > claims[k, 1]:
                    owners[k, 1], claims[k, 1] = node, claim
                near[count, 0], near[count, 1] = across, weight
                best, count = count if weight > near[best, 1] else best, count + 1
        if count:
            own = offset = rival = 0.0
            for k in range(count):
                if abs(near[k, 0] - near[best, 0]) < 0.6:
                    own, offset = own + near[k, 1], offset + near[k, 1] * near[k, 0]
                else:
                    rival = max(rival, near[k, 1])
            found[0, node], found[1, node] = offset / (own + 1e-12), near[best, 1]
            found[2, node] = near[best, 1] / (near[best, 1] + rival + 1e-12)
    return found, owners, claims


@kernel
def _looked_up(lumen: Floats, catheter: Floats, wire: Floats, cells: Floats) -> Floats:
    found = np.zeros((2, len(cells)))
    for node in range(len(cells)):
        if 0 <= cells[node, 0] < lumen.shape[1] and 0 <= cells[node, 1] < lumen.shape[0]:
            row, column = int(cells[node, 1]), int(cells[node, 0])
            found[0, node], found[1, node] = lumen[row, column], max(catheter[row, column], wire[row, column])
    return found


@kernel
def _conclude(
    centres: Floats,
    owners: Ints,
    claims: Floats,
    odds: Floats,
    usable: Floats,
    parent: Ints,
    starved: Floats,
    may_start: Floats,
) -> tuple[Floats, Floats, float]:
    """Each node's chance of contrast, how far each point is explained, and the evidence. A point counts only once."""
    filled, explained = filled_chance(odds - usable * starved, parent, may_start)[0], np.zeros(len(centres))
    evidence = NODE_WEIGHT * filled_chance(odds, parent, 1e-3 + (0.5 - 1e-3) * (parent < 0))[1]
    for k in range(len(centres)):
        for rank in range(2):
            owners[k, rank] = owners[k, rank] if claims[k, rank] > 0.1 + 0.2 * rank else -1
            explained[k] = max(explained[k], claims[k, rank] * filled[owners[k, rank]] * (owners[k, rank] >= 0))
        evidence += centres[k, WORTH] * explained[k]
    return filled, explained, evidence


@kernel
def filled_chance(odds: Floats, parent: Ints, may_start: Floats) -> tuple[Floats, float]:
    """The chance that contrast fills each node, and the log evidence for the tree: a Markov chain down the branches.

    Contrast runs on from a filled parent unless it stops; under an empty parent it can only start anew.
    """
    count = len(parent)
    below, message = odds.copy(), np.zeros(count)
    evidence, chance = 0.0, np.empty(count)
    for node in range(count - 1, -1, -1):
        top = max(below[node], 0.0)
        on, off = np.exp(below[node] - top), np.exp(-top)
        if_empty = may_start[node] * on + (1 - may_start[node]) * off
        if_filled = (1 - MAY_STOP) * on + MAY_STOP * off
        evidence += top + np.log(if_empty)
        message[node], chance[node] = (1 - MAY_STOP) * on / if_filled, may_start[node] * on / if_empty
        if parent[node] >= 0:
            below[parent[node]] += np.log(if_filled / if_empty)
    for node in range(count):
        if parent[node] >= 0:
            chance[node] += chance[parent[node]] * (message[node] - chance[node])
    return chance, evidence


@kernel
def _covering(
    at_mm: Floats, in_space_mm: Floats, normal: Floats, radius_mm: Floats, branch: Ints, there: Floats
) -> Floats:
    covered, order, widest = np.zeros(len(branch)), np.argsort(at_mm[:, 0]), radius_mm.max()
    xs, ys, radii = at_mm[order, 0], at_mm[order, 1], radius_mm[order]
    for a in range(len(order)):
        for b in range(a + 1, len(order)):
            if xs[b] - xs[a] > widest + CLEARANCE_MM + SLAB_MM:
                break
            reach, squared = (
                max(radii[a], radii[b]) + CLEARANCE_MM + SLAB_MM,
                (xs[b] - xs[a]) ** 2 + (ys[b] - ys[a]) ** 2,
            )
            if squared >= reach**2:
                continue
            i, j, gap = order[a], order[b], np.sqrt(squared)
            apart = (in_space_mm[i, 0] - in_space_mm[j, 0]) ** 2 + (in_space_mm[i, 1] - in_space_mm[j, 1]) ** 2
            if branch[i] != branch[j] or apart + (in_space_mm[i, 2] - in_space_mm[j, 2]) ** 2 > (2 * gap + 2) ** 2:
                parallel = (normal[i, 0] * normal[j, 0] + normal[i, 1] * normal[j, 1]) ** 2
                overlap, larger = min(reach - gap, 1.0) * (0.2 + 0.8 * parallel), (radii[b] / radii[a]) ** 2
                covered[i] = max(covered[i], there[j] * overlap * min(max(larger, 0.5), 1.0))
                covered[j] = max(covered[j], there[i] * overlap * min(max(1 / larger, 0.5), 1.0))
    return covered


@kernel
def upstream_of(found: Floats, parent: Ints) -> Floats:
    """How surely something downstream of each node is matched; it takes several nodes to be sure."""
    beyond = np.zeros(len(found))
    for node in range(len(found) - 1, -1, -1):
        if parent[node] >= 0:
            beyond[parent[node]] += beyond[node] + found[node]
    return np.minimum(beyond / 4, 1.0)

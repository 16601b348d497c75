"""Which of a frame's centreline points each node lies on, and which nodes contrast has reached.

At a node the image shows its own vessel, a neighbour that covers it, a device, some vessel that the tree lacks, or
nothing. One likelihood weighs these, and serves the search, the fit and the score alike.
"""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.candidates import candidates
from guidance.coronary.fitting.filling import Presence, filled_chance, upstream_of
from guidance.coronary.fitting.profiles import compare, odds_of_contrast
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import WORTH, Observation

CENTRE_MM, CENTRE_PER_RADIUS = 0.22, 0.08  # the error of a centreline point, with what the basis cannot express
MATCHED = 0.3  # the likeness at which a node is surely on its centreline
SHARED = 0.7  # centreline and profile come from one image, so neither's log odds count in full
NODE_WEIGHT = 0.6  # of the evidence that the nodes are filled, beside that of the arteries explained
PROFILE_MM = 0.35  # the error of a profile's offset that neighbouring nodes share
FRONT = 0.9  # how much less the last filled nodes count
DARKEST = 2.5  # times the tree's usual contrast: a darker line is a device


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
    view: Observation, shape: Shape, sought_mm: Floats, tolerance_mm: float, presence: Presence, covered: Floats
) -> Association:
    """By the centrelines within about `tolerance_mm` of where each node is sought."""
    near = candidates(view, shape, sought_mm, tolerance_mm)
    odds = _discounted(near.odds, covered)
    filled, explained, evidence = _conclude(view.centres, *near[-2:], odds, near.usable, shape.part.parent, *presence)
    precision, matched = _weigh(near.likeness, near.share, near.usable, filled, covered, shape.radius_mm)
    return Association(
        near.offset_mm, precision, near.likeness, covered, filled, matched, near.owners, explained, evidence
    )


def associate_finely(
    view: Observation, shape: Shape, tolerance_mm: float, presence: Presence, last: Association
) -> Association:
    """By the profiles too, for a shape within a millimetre. `last` says which vessels to render."""
    near, covered, parent = candidates(view, shape, shape.at_mm, 0.5), last.covered, shape.part.parent
    profiles = compare(view, shape, last.filled * (near.usable > 0))
    odds, alike, strength = _with_profiles(near.odds, near.usable, near.device, *profiles[2:], last.matched, covered)
    filled, explained, evidence = _conclude(view.centres, *near[-2:], odds, near.usable, parent, *presence)
    precision, matched = _weigh_profiles(
        near.likeness, near.usable, near.device, *profiles[:2], strength, alike, filled, covered, parent, tolerance_mm
    )
    return Association(
        profiles.offset_mm, precision, near.likeness, covered, filled, matched, near.owners, explained, evidence
    )


@kernel
def _discounted(odds: Floats, covered: Floats) -> Floats:
    """Under a neighbour nothing is a sign of contrast, or an occluded branch would gain by lying on a filled one."""
    less = np.empty(len(odds))
    for node in range(len(odds)):
        less[node] = min(odds[node], odds[node] * (1 - covered[node]))
    return less


@kernel
def _with_profiles(
    odds: Floats, usable: Floats, device: Floats, strength: Floats, variance: Floats, matched: Floats, covered: Floats
) -> tuple[Floats, Floats, Floats]:
    """The log odds of contrast by centrelines and profiles, and by profiles alone; the strength over the usual."""
    logs = total = 0.0
    for node in range(len(odds)):
        sure = matched[node] * (1 - covered[node]) * (strength[node] > 0) + 1e-9
        logs, total = logs + sure * np.log(max(strength[node], 1e-4)), total + sure
    usual, alike, relative = np.exp(logs / total), np.zeros(len(odds)), np.empty(len(odds))
    for node in range(len(odds)):
        relative[node] = strength[node] / usual
        if usable[node] > 0:
            alike[node] = (1 - device[node]) * odds_of_contrast(relative[node], variance[node] / usual**2)
    both, more = _discounted(odds, covered), _discounted(alike, covered)
    for node in range(len(odds)):
        both[node] = SHARED * (both[node] + more[node])
    return both, alike, relative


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
    remembered, afresh, explained = np.empty(len(odds)), np.empty(len(odds)), np.zeros(len(centres))
    for node in range(len(odds)):
        remembered[node], afresh[node] = odds[node] - usable[node] * starved[node], 0.5 if parent[node] < 0 else 1e-3
    filled, evidence = filled_chance(remembered, parent, may_start)[0], filled_chance(odds, parent, afresh)[1]
    evidence *= NODE_WEIGHT
    for k in range(len(centres)):
        for rank in range(2):
            owners[k, rank] = owners[k, rank] if claims[k, rank] > 0.1 + 0.2 * rank else -1
            explained[k] = max(explained[k], claims[k, rank] * filled[owners[k, rank]] * (owners[k, rank] >= 0))
        evidence += centres[k, WORTH] * explained[k]
    return filled, explained, evidence


@kernel
def _weigh(
    likeness: Floats, share: Floats, usable: Floats, filled: Floats, covered: Floats, radius_mm: Floats
) -> tuple[Floats, Floats]:
    """The precision of each centreline's offset, and the chance that it is the node's own."""
    precision, matched = np.zeros(len(filled)), np.zeros(len(filled))
    for node in range(len(filled)):
        if likeness[node] > 0:
            spread_mm = CENTRE_MM + CENTRE_PER_RADIUS * radius_mm[node] + covered[node] * (0.3 + 0.5 * radius_mm[node])
            belief = usable[node] * filled[node] ** (1 + 3 * covered[node]) * likeness[node] / (likeness[node] + 0.1)
            precision[node] = belief * (share[node] / spread_mm) ** 2
            matched[node] = filled[node] * min(likeness[node] / MATCHED, 1.0)
    return precision, matched


@kernel
def _weigh_profiles(
    likeness: Floats,
    usable: Floats,
    device: Floats,
    offset_mm: Floats,
    offset_variance: Floats,
    strength: Floats,
    alike: Floats,
    filled: Floats,
    covered: Floats,
    parent: Ints,
    tolerance_mm: float,
) -> tuple[Floats, Floats]:
    """The same of each profile's offset."""
    empty, lit = np.empty(len(filled)), np.empty(len(filled))
    for node in range(len(filled)):
        empty[node], lit[node] = (1 - filled[node]) * (usable[node] > 0), filled[node] * likeness[node]
    empty, lit = upstream_of(empty, parent), upstream_of(lit, parent)
    precision, matched = np.zeros(len(filled)), np.zeros(len(filled))
    for node in range(len(filled)):
        if usable[node] > 0:
            belief = usable[node] * filled[node] ** (1 + 2 * covered[node]) * (1 - 0.9 * device[node])
            # Where contrast ends short of a vessel's end, its last few nodes are the likeliest to be on something else.
            belief *= 1 - FRONT * empty[node] * (1 - lit[node])
            belief /= (1 + (strength[node] / DARKEST) ** 4) * (1 + min(alike[node], 0.0) ** 2)
            variance = 2 * offset_variance[node] + PROFILE_MM**2
            precision[node] = belief / variance / (1 + offset_mm[node] ** 2 / (3 * (variance + tolerance_mm**2)))
            shown = max(likeness[node] / MATCHED, alike[node] * (abs(offset_mm[node]) < 0.7))
            matched[node] = filled[node] * min(shown, 1.0)
    return precision, matched

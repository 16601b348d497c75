"""Hangs strands on one another as one rooted tree, by the links that stay on arteries in every view."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from guidance.arrays import Floats
from guidance.coronary.reconstruction.growing import POINT_STEP_MM, Strand
from guidance.coronary.reconstruction.reading import SHOWN_MM, Reading
from guidance.coronary.reconstruction.views import Sight
from guidance.geometry.curves import distances, resample, unit
from guidance.geometry.tree import Branch

LONGEST_LINK_MM = 25.0
# Prices are in a strand's gain. A link must be paid for by all that hangs on it.
LINK_PRICE, OFF_ARTERY_PRICE = 0.4, 2.0  # for each millimetre
TURN_PRICE, WIDENING_PRICE = 4.0, 8.0  # for a right angle, and for a child that is e times as wide as its parent


class _Link(NamedTuple):
    cost: float
    child: int
    parent: int
    line_mm: Floats  # from the parent up to the child's start


def link(strands: Sequence[Strand], sights: Sequence[Sight]) -> list[Branch]:
    """The connected tree that gains most: parents first, each branch starting on a point of its parent."""
    radii_mm = [Reading.of(strand.points_mm, sights).radius_mm for strand in strands]
    hung: dict[int, _Link] = {}

    def root_of(strand: int) -> int:
        return root_of(hung[strand].parent) if strand in hung else strand

    def paying(strand: int) -> tuple[float, list[int]]:
        gain, members = strands[strand].gain, [strand]
        for each in hung.values():
            if each.parent == strand and (below := paying(each.child))[0] > each.cost:
                gain, members = gain + below[0] - each.cost, members + below[1]
        return gain, members

    links = [each for child in range(len(strands)) for each in _links(child, strands, radii_mm, sights)]
    for each in sorted(links, key=lambda each: each.cost):
        if each.child not in hung and root_of(each.parent) != each.child:
            hung[each.child] = each
    root, *members = max(map(paying, range(len(strands))))[1]
    branches = [Branch("", strands[root].points_mm)]
    for member in members:
        line = resample(np.vstack([hung[member].line_mm, strands[member].points_mm]), POINT_STEP_MM)
        gaps_mm = [cdist(line, branch.points_mm) for branch in branches]
        # What runs inside a branch that is already there would draw that artery twice.
        inside = int(np.cumprod(np.hstack(gaps_mm).min(axis=1) < SHOWN_MM).sum())
        if len(line) - inside > 3:
            fork = max(inside - 2, 0)
            parent = int(np.argmin([gaps[fork].min() for gaps in gaps_mm]))
            line = np.vstack([branches[parent].points_mm[gaps_mm[parent][fork].argmin()], line[max(inside, 1) :]])
            branches.append(Branch("", line, parent).resampled(POINT_STEP_MM))
    return branches


def _links(child: int, strands: Sequence[Strand], radii_mm: Sequence[Floats], sights: Sequence[Sight]) -> list[_Link]:
    """The cheapest from each other strand, as a parabola that arrives in the child's own direction."""
    start_mm, heading = strands[child].points_mm[0], unit(strands[child].tangents[:4].sum(axis=0))
    along, found = np.linspace(0, 1, 10, endpoint=False)[:, None, None], []
    for parent, other in enumerate(strands):
        gaps_mm = distances(other.points_mm, start_mm)
        near = gaps_mm < LONGEST_LINK_MM
        if parent == child or not near.any():
            continue
        forks_mm, gaps_mm = other.points_mm[near], gaps_mm[near]
        lines_mm = (
            (1 - along) ** 2 * forks_mm
            + along * (2 - along) * start_mm
            - 0.6 * along * (1 - along) * gaps_mm[:, None] * heading
        )
        outside_mm = [sight.outside_lumen_mm(sight.camera.project(lines_mm)) for sight in sights]
        off, chords = np.clip(outside_mm, 0, 1).mean(axis=(0, 1)), unit(start_mm - forks_mm)
        turns = 1 - chords @ heading + 0.5 * (1 - (chords * other.tangents[near]).sum(axis=1))
        turns *= np.minimum(gaps_mm / 6, 1)
        widening = np.maximum(np.log(np.median(radii_mm[child][:12]) / radii_mm[parent][near]) - 0.1, 0)
        costs = gaps_mm * (LINK_PRICE + OFF_ARTERY_PRICE * off) + TURN_PRICE * turns + WIDENING_PRICE * widening
        found.append(_Link(costs.min(), child, parent, lines_mm[:, costs.argmin()]))
    return found

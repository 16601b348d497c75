"""Keeps the arteries that several pairs of frames agree on, since a pairing that a poor trace caused seldom recurs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import product
from operator import itemgetter

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.coronary.reconstruction.aligning import Solution
from guidance.coronary.reconstruction.growing import LEAST_GAIN, POINT_STEP_MM, Strand, smoothed
from guidance.coronary.reconstruction.matching import FINE, MEDIUM
from guidance.coronary.reconstruction.placing import placed
from guidance.coronary.reconstruction.views import BEND, Sight
from guidance.coronary.reconstruction.wall import FIRST_DOUBT
from guidance.geometry.curves import resample

OTHER_PAIRS = 8
SAME_MM, TAKEN_MM = 2.0, 1.5  # from a line: for a point to vote for it, and to be part of it
LEAST_SHARE, LEAST_VOTES = 0.25, 1.3  # a point pays with more than both
GAIN = 2.0  # of a millimetre that all agree on
STRAIN = 0.01  # of one pair's tree towards another's, in one step


def voted(found: Solution, runs: Sequence[Sequence[Sight]]) -> Solution:
    """For two runs, which no third can check. Further pairs of their frames are each matched on their own."""
    ballots = [found, *(each for each in _other_pairs(found, runs) if each.strands)]
    if len(ballots) < 3:
        return found
    if runs[0][0].view.simultaneous_with(runs[1][0].view):  # all are in phase, so the fullest gives the shape
        ballots.sort(key=lambda each: -each.gain)
    strands = _agreed([each.strands for each in ballots])
    return ballots[0].adjusted(strands, FINE) if strands else found


def _other_pairs(found: Solution, runs: Sequence[Sequence[Sight]]) -> Iterator[Solution]:
    """Those whose frames lie best on the tree so far, and so are most nearly in phase."""
    chosen = [found.sights[run] for run in range(len(runs))]
    offers = [[_beside(sight, own, found.strands) for sight in run] for run, own in zip(runs, chosen, strict=True)]
    biplane = chosen[0].view.simultaneous_with(chosen[1].view)
    pairs = [
        (first_mm + second_mm, first, second)
        for (first_mm, first), (second_mm, second) in product(*offers)
        if first.view.simultaneous_with(second.view) == biplane
        and (first.view.frame, second.view.frame) != (chosen[0].view.frame, chosen[1].view.frame)
    ]
    wall = replace(found.wall, doubt=FIRST_DOUBT)  # a wrong pairing has drawn it to itself
    for _, *sights in nlargest(OTHER_PAIRS, pairs, key=itemgetter(0)):
        yield Solution(dict(enumerate(sights)), wall).improved(MEDIUM).finished()


def _beside(sight: Sight, other: Sight, strands: Sequence[Strand]) -> tuple[float, Sight]:
    """Placed with the angles found for another frame of its run, but not that frame's bend."""
    return placed(sight.corrected(slice(BEND.start), other.correction[: BEND.start]), strands)


def _agreed(ballots: Sequence[Sequence[Strand]]) -> list[Strand]:
    """The stretch of any strand that has most votes, then the best of what is left, each at its voters' mean."""
    clouds_mm = [np.vstack([strand.points_mm for strand in strands]) for strands in ballots]
    trees = [KDTree(_laid_on(cloud_mm, clouds_mm[0])) for cloud_mm in clouds_mm]
    points_mm = np.vstack([tree.data for tree in trees])
    nearest_mm = np.array([tree.data[tree.query(points_mm)[1]] for tree in trees])
    votes = np.linalg.norm(nearest_mm - points_mm, axis=2) < SAME_MM
    points_mm = (votes[..., None] * nearest_mm).sum(axis=0) / votes.sum(axis=0)[:, None]
    gains = GAIN * (votes.mean(axis=0) - max(LEAST_SHARE, LEAST_VOTES / len(ballots)))
    starts = np.cumsum([0] + [len(strand.points_mm) for strands in ballots for strand in strands])[:-1]
    gains[starts] = -GAIN * len(gains)  # no stretch runs on from one strand into the next
    kept: list[Strand] = []
    while True:
        running = gains.cumsum()
        rise = running - np.minimum.accumulate(running)
        if rise[end := rise.argmax()] < LEAST_GAIN:
            return kept
        line_mm = points_mm[running[:end].argmin() : end + 1]
        kept.append(Strand(smoothed(resample(line_mm, POINT_STEP_MM), 1.0), rise[end]))
        np.minimum(gains, -GAIN, out=gains, where=KDTree(line_mm).query(points_mm)[0] < TAKEN_MM)


def _laid_on(points_mm: Floats, target_mm: Floats) -> Floats:
    """By an affine map, since no two frames catch the heart in quite one shape."""
    basis, target = np.c_[points_mm, np.ones(len(points_mm))], KDTree(target_mm)
    for reach_mm in np.geomspace(5, 1.5, 8):
        gaps_mm, index = target.query(points_mm)
        weighted = basis.T / (1 + (gaps_mm / reach_mm) ** 2) ** 2
        normal = weighted @ basis + np.diag([STRAIN**-2] * 3 + [1])
        points_mm = points_mm + basis @ np.linalg.solve(normal, weighted @ (target_mm[index] - points_mm))
    return points_mm

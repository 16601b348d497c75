"""Keeps the arteries that several pairs of frames agree on, since a pairing that a poor trace caused seldom recurs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.coronary.reconstruction.aligning import Solution
from guidance.coronary.reconstruction.growing import LEAST_GAIN, POINT_STEP_MM, Strand, smoothed
from guidance.coronary.reconstruction.matching import FINE, MEDIUM
from guidance.coronary.reconstruction.placing import placed
from guidance.coronary.reconstruction.views import BEND, Sight
from guidance.geometry.curves import resample

SAME_MM, TAKEN_MM = 2.0, 1.5  # from a line: for a point to vote for it, and to be part of it
LEAST_SHARE = 0.16  # of the other pairs, for a point to pay
GAIN = 2.0  # of a millimetre that all agree on
STRAIN = 0.01  # of one pair's tree towards another's, in one step
WALL_DOUBT = 1.9  # each pair fits the wall again, since a wrong pairing draws it to itself


def voted(found: Solution, runs: Sequence[Sequence[Sight]]) -> Solution:
    """For two runs, which no third can check. Each pair of the frames that they offer is matched on its own."""
    ballots, chosen = [found], [sight.view for sight in found.sights.values()]
    for pair in zip(*runs, strict=False):
        if [sight.view for sight in pair] != chosen:
            sights = {run: _beside(pair[run], own, found.strands) for run, own in found.sights.items()}
            ballots.append(Solution(sights, replace(found.wall, doubt=WALL_DOUBT)).improved(MEDIUM).finished())
    if len(ballots := [each for each in ballots if each.strands]) < 3:
        return found
    if chosen[0].simultaneous_with(chosen[1]):  # then every pair is in phase, and the fullest gives the shape
        ballots.sort(key=lambda each: -each.gain)
    strands = _agreed([each.strands for each in ballots])
    return ballots[0].adjusted(strands, FINE) if strands else found


def _beside(sight: Sight, other: Sight, strands: Sequence[Strand]) -> Sight:
    """With the angles found for another frame of its run, but not that frame's bend."""
    return placed(sight.corrected(slice(BEND.start), other.correction[: BEND.start]), strands)[1]


def _agreed(ballots: Sequence[Sequence[Strand]]) -> list[Strand]:
    """The stretch of any strand that has most votes, then the best of what is left, each at its voters' mean."""
    clouds_mm = [np.vstack([strand.points_mm for strand in strands]) for strands in ballots]
    trees = [KDTree(_laid_on(cloud_mm, clouds_mm[0])) for cloud_mm in clouds_mm]
    points_mm = np.vstack([tree.data for tree in trees])
    nearest_mm = np.array([tree.data[tree.query(points_mm)[1]] for tree in trees])
    votes = np.linalg.norm(nearest_mm - points_mm, axis=2) < SAME_MM
    points_mm = (votes[..., None] * nearest_mm).sum(axis=0) / votes.sum(axis=0)[:, None]
    gains = GAIN * ((votes.sum(axis=0) - 1) / (len(ballots) - 1) - LEAST_SHARE)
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

"""Bundle adjustment on curves: corrects every view's angles, table and bend, with the points in space eliminated."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from guidance.arrays import Floats
from guidance.coronary.reconstruction.growing import Strand, smoothed
from guidance.coronary.reconstruction.views import BEND, KNOTS, Match, Sight

# Standard deviations.
# The first three are of a turn in degrees, a shift and a bend.
OF_VIEW = 1.0, 2.0, 0.6  # a good header, and the gap between a biplane system's isocentres
OF_INSTANT = 2.3, 12.0, 0.0  # the table, the breath and the patient's settling, between runs
OF_STUDY = 0.0, 100.0, 0.0  # the tree's place about the isocentre
TRACE_MM = 1.0  # far more than a trace's error, since its neighbours' errors are the same
SLIDE_MM = 3.0  # of a point's move in one step
STRAIN = 0.1  # of the whole tree in one step


def adjust(
    sights: Sequence[Sight], strands: Sequence[Strand], tolerances_mm: Sequence[float]
) -> tuple[list[Sight], list[Strand]]:
    """One Gauss-Newton step for each tolerance, with the matches found anew."""
    sights, strands = list(sights), list(strands)
    prior = _prior_information(sights)
    for tolerance_mm in tolerances_mm:
        points_mm, tangents = np.vstack([s.points_mm for s in strands]), np.vstack([s.tangents for s in strands])
        matches = [sight.match(points_mm, tangents) for sight in sights]
        roots = np.sqrt(np.stack([match.weight(tolerance_mm) for match in matches], axis=1)) / TRACE_MM
        gaps = roots * np.stack([match.across_mm for match in matches], axis=1)  # (points, views)
        by_point = roots[..., None] * np.stack([match.slopes for match in matches], axis=1)
        # The tree's strain as a whole has unknowns of its own, so that the points do not hold the cameras back.
        by_strain = np.einsum("nvi,nj->nvij", by_point, np.c_[points_mm, np.ones(len(points_mm))])
        by_view = np.zeros((*gaps.shape, len(sights), BEND.stop))
        for view, (sight, match) in enumerate(zip(sights, matches, strict=True)):
            by_view[:, view, view] = roots[:, view, None] * _derivatives(sight, match, points_mm)
        design = np.concatenate([by_view.reshape(*gaps.shape, -1), by_strain.reshape(*gaps.shape, 12)], axis=2)
        information = np.linalg.inv(np.eye(len(sights)) + SLIDE_MM**2 * by_point @ by_point.transpose(0, 2, 1))
        weighted = (information @ design).reshape(gaps.size, -1).T
        now = np.concatenate([*(sight.correction for sight in sights), np.zeros(12)])
        step = np.linalg.solve(weighted @ design.reshape(gaps.size, -1) + prior, weighted @ gaps.ravel() - prior @ now)
        corrections, strain = step[:-12].reshape(len(sights), -1), step[-12:].reshape(3, 4)
        sights = [sight.corrected(slice(None), by) for sight, by in zip(sights, corrections, strict=True)]
        slides_mm = SLIDE_MM**2 * np.einsum("nvi,nvw,nw->ni", by_point, information, gaps - design @ step)
        moves_mm = slides_mm + points_mm @ strain[:, :3].T + strain[:, 3]
        moves = np.split(moves_mm, np.cumsum([len(s.points_mm) for s in strands])[:-1])
        strands = [Strand(s.points_mm + smoothed(move, 2.0), s.gain) for s, move in zip(strands, moves, strict=True)]
    return sights, strands


def _derivatives(sight: Sight, match: Match, points_mm: Floats) -> Floats:
    """(points, correction): how each part of the correction closes the gap across a traced line."""
    rotation = sight.stated_from_tree[:3, :3]
    slopes = match.slopes @ rotation.T
    bend = -sight.bend_basis(sight.traced[match.index])[:, :, None] * match.normals[:, None]
    return np.c_[np.cross(points_mm @ rotation.T, slopes), slopes, bend.reshape(len(bend), -1)]


def _prior_information(sights: Sequence[Sight]) -> Floats:
    instants = np.array([[one.view.simultaneous_with(other.view) for other in sights] for one in sights])
    shared = (np.eye(len(sights)), OF_VIEW), (instants, OF_INSTANT), (np.ones(instants.shape), OF_STUDY)
    covariance = sum(
        np.kron(sharing, np.diag(np.repeat([np.radians(turn_deg), shift_mm, bend_mm], [3, 3, 2 * KNOTS**2]) ** 2))
        for sharing, (turn_deg, shift_mm, bend_mm) in shared
    )
    return block_diag(np.linalg.inv(covariance), np.diag(np.tile([STRAIN, STRAIN, STRAIN, OF_INSTANT[1]], 3) ** -2))

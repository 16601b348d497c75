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
        by_view = [_derivatives(sight, match, points_mm) for sight, match in zip(sights, matches, strict=True)]
        design = np.dstack([roots[..., None] * np.stack(by_view, axis=1), by_strain.reshape(*gaps.shape, 12)])
        information = np.linalg.inv(np.eye(len(sights)) + SLIDE_MM**2 * by_point @ by_point.transpose(0, 2, 1))
        steps = _solved(design, information, gaps, prior, np.concatenate([sight.correction for sight in sights]))
        sights = [sight.corrected(slice(None), step[:-12]) for sight, step in zip(sights, steps, strict=True)]
        strain, left = steps[0, -12:].reshape(3, 4), gaps - np.einsum("nvi,vi->nv", design, steps)
        slides_mm = SLIDE_MM**2 * np.einsum("nvi,nvw,nw->ni", by_point, information, left)
        moves_mm = slides_mm + points_mm @ strain[:, :3].T + strain[:, 3]
        moves = np.split(moves_mm, np.cumsum([len(s.points_mm) for s in strands])[:-1])
        strands = [Strand(s.points_mm + smoothed(move, 2.0), s.gain) for s, move in zip(strands, moves, strict=True)]
    return sights, strands


def _solved(design: Floats, information: Floats, gaps: Floats, prior: Floats, corrections: Floats) -> Floats:
    """(views, unknowns): for each, the step in its own correction and then in the strain, which all share.

    `design` is (points, views, unknowns). A view's gaps depend on no other's correction, so those zeros are not stored.
    """
    views, own = range(gaps.shape[1]), np.arange(len(corrections)).reshape(-1, BEND.stop)
    normal, pull = prior.copy(), -prior @ np.r_[corrections, np.zeros(12)]
    columns = [np.r_[own[view], -12:0] for view in views]
    for view in views:
        for other in views:
            weighted = design[:, view].T * information[:, view, other]
            normal[np.ix_(columns[view], columns[other])] += weighted @ design[:, other]
            pull[columns[view]] += weighted @ gaps[:, other]
    return np.linalg.solve(normal, pull)[np.array(columns)]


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

"""Finds where the table was in each view, with no first guess: for a pair, and then for each further view."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.reconstruction.growing import Strand
from guidance.coronary.reconstruction.matching import COARSE, Lead
from guidance.coronary.reconstruction.views import SHIFT, STEP_MM, Sight
from guidance.coronary.reconstruction.wall import Wall
from guidance.geometry.curves import unit

FARTHEST_MM = 36.0  # between the middles of what two views show, when each shows only a part
ISOCENTRES_MM = 8.0  # the most that a biplane system's two are apart
SEARCH_STEP_MM = 2.0


def centred(sights: Sequence[Sight]) -> list[Sight]:
    """Each shifted so that the origin lies amid its arteries, at the depth where the views' rays most nearly meet."""
    rays = [unit(s.stated.unproject(s.middle[None], 1.0)[0] - s.stated.source_mm) for s in sights]
    across = [np.eye(3) - np.outer(ray, ray) for ray in rays]
    pulls = np.sum([each @ s.stated.source_mm for each, s in zip(across, sights, strict=True)], axis=0)
    middle_mm = np.linalg.solve(np.sum(across, axis=0) + 0.05 * np.eye(3), pulls)
    return [centred_at(sight, middle_mm) for sight in sights]


def centred_at(sight: Sight, near_mm: Floats) -> Sight:
    middle_mm = sight.stated.unproject(sight.middle[None], sight.stated.depth_mm(near_mm))[0]
    return sight.corrected(SHIFT, middle_mm - sight.correction[SHIFT])


def pairings(lead: Sight, other: Sight, wall: Wall) -> list[tuple[float, Sight]]:
    """The places of `other` that gain more than their neighbours, with their gains.

    Only its shift across the epipolar lines matters, since one along them just moves the tree in depth.
    """
    across = unit(np.cross(lead.camera.beam, other.camera.beam))
    farthest_mm = FARTHEST_MM
    if lead.view.simultaneous_with(other.view):  # then the table was in one place
        other = other.corrected(SHIFT, lead.correction[SHIFT] - other.correction[SHIFT])
        farthest_mm = ISOCENTRES_MM
    shifts_mm = np.arange(-farthest_mm, farthest_mm + 1, SEARCH_STEP_MM)[:, None] * across
    gains = _gains(lead, other, wall, shifts_mm) + _gains(other, lead, wall, -shifts_mm)
    peaks = np.flatnonzero(gains == maximum_filter1d(gains, 3))
    return [(gains[peak], other.corrected(SHIFT, shifts_mm[peak])) for peak in peaks]


def _gains(sight: Sight, other: Sight, wall: Wall, shifts_mm: Floats) -> Floats:
    lead, worth, others = Lead(sight, wall, COARSE), np.ones(len(sight.points)), [(other, np.ones(len(other.points)))]
    return np.array([lead.whole_gain(lead.gains(worth, others, shift_mm)) for shift_mm in shifts_mm])


def placed(sight: Sight, strands: Sequence[Strand]) -> tuple[float, Sight]:
    """Shifted to where its lines lie best on the picture of the strands, and the length of them that it then shows."""
    points_mm, tangents = np.vstack([s.points_mm[::3] for s in strands]), np.vstack([s.tangents[::3] for s in strands])
    camera, ticks = sight.camera, np.arange(-FARTHEST_MM, FARTHEST_MM + 1, 0.75 * SEARCH_STEP_MM)
    shifts = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    headings = np.einsum("nij,nj->ni", camera.jacobian(points_mm), tangents)
    shown_mm = 3 * _overlaps(camera.project(points_mm), headings, shifts, sight.points, sight.tangents, sight.nearest)
    origin = np.zeros((1, 3))
    shift_mm = camera.unproject(camera.project(origin) + shifts[shown_mm.argmax()], camera.depth_mm(origin))[0]
    return float(shown_mm.max()), sight.corrected(SHIFT, shift_mm)


@kernel
def _overlaps(at: Floats, headings: Floats, shifts: Floats, points: Floats, tangents: Floats, nearest: Ints) -> Floats:
    overlaps = np.zeros(len(shifts))
    for point in range(len(at)):
        size = np.hypot(headings[point, 0], headings[point, 1]) + 1e-9
        for shift in range(len(shifts)):
            x, y = at[point, 0] + shifts[shift, 0], at[point, 1] + shifts[shift, 1]
            if 0 <= x / STEP_MM < nearest.shape[1] and 0 <= y / STEP_MM < nearest.shape[0]:
                near = nearest[int(y / STEP_MM), int(x / STEP_MM)]
                squared = (x - points[near, 0]) ** 2 + (y - points[near, 1]) ** 2
                cosine = (headings[point, 0] * tangents[near, 0] + headings[point, 1] * tangents[near, 1]) / size
                overlaps[shift] += size * max(cosine, 0) ** 6 / (1 + (squared / 3) ** 2)
    return overlaps

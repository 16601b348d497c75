"""Takes the best path that any view leads, then the best of what is left to explain, until nothing pays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.reconstruction.matching import Grain, Lead
from guidance.coronary.reconstruction.views import STEP_MM, Sight
from guidance.coronary.reconstruction.wall import Wall
from guidance.geometry.curves import resample, tangents_of

POINT_STEP_MM = 1.0
EXPLAINED = 0.33  # what is left of a traced point's worth once a path covers it: vessels do overlap
GAP_PRICE, LOOSE_PRICE = 1.0, 24.0  # for each millimetre from a path's start to an earlier path, and at most
LEAST_GAIN = 2.5
INSISTENCE = ((0.5, 0.7), (0.0, 1.0))  # added to the worth of an unexplained point, by its radius


@dataclass(frozen=True, eq=False)
class Strand:
    """A stretch of artery in space, running downstream."""

    points_mm: Floats
    gain: float

    @property
    def tangents(self) -> Floats:
        return tangents_of(self.points_mm)


def grow(sights: Sequence[Sight], wall: Wall, grain: Grain, most: int, insistent: bool = False) -> list[Strand]:
    """An `insistent` search then goes on, with a wide artery that is still unexplained worth more.

    Such an artery is somewhere in space, although it may be off the wall, as a septal branch is, or seen end on.
    """
    leads = [Lead(sight, wall, grain) for sight in sights]
    worths = [np.ones(len(sight.points)) for sight in sights]
    start_costs = [np.full((len(lead.point), len(lead.depths_mm)), LOOSE_PRICE, np.float32) for lead in leads]
    strands = list(islice(_paying(leads, worths, start_costs), most))
    if insistent:
        for sight, worth in zip(sights, worths, strict=True):
            worth += (worth > 0.9) * np.interp(sight.radius_mm, *INSISTENCE)
        strands += islice(_paying(leads, worths, start_costs), most - len(strands))
    return strands


def _paying(leads: Sequence[Lead], worths: Sequence[Floats], start_costs: Sequence[Floats]) -> Iterator[Strand]:
    """Each lowers the worths of the points that it explains, and the costs of starting near it."""
    # A lead's best gain seldom rises as others are taken, so it is found anew only when it would be the best.
    hopes, fresh = np.full(len(leads), np.inf), dict[int, Floats]()
    while True:
        index = int(hopes.argmax())
        if hopes[index] < LEAST_GAIN:
            if len(fresh) == len(leads):
                return
            index = next(other for other in range(len(leads)) if other not in fresh)
        if index not in fresh:
            others = [(lead.sight, worths[other]) for other, lead in enumerate(leads) if other != index]
            hopes[index], *path = leads[index].best_path(leads[index].gains(worths[index], others), start_costs[index])
            fresh[index] = leads[index].points_mm(*path)
            continue
        points_mm = smoothed(resample(fresh[index], POINT_STEP_MM), 1.0)
        yield Strand(points_mm, hopes[index])
        fresh.clear()
        for lead, worth, costs in zip(leads, worths, start_costs, strict=True):
            cover = covered(lead.sight, points_mm, lead.grain.tolerance_mm)
            np.minimum(worth, 1 - (1 - EXPLAINED) * cover, out=worth, where=cover > 0)
            _cheapen(costs, lead.rays, lead.depths_mm, points_mm - lead.sight.camera.source_mm)


def smoothed(points: Floats, sigma: float) -> Floats:
    """The ends stay where they are."""
    pad = int(4 * sigma) + 1
    padded = np.pad(points, ((pad, pad), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma, axis=0)[pad:-pad]


def covered(sight: Sight, line_mm: Floats, tolerance_mm: float) -> Floats:
    """For each traced point, from 0 to 1: how well a line in space accounts for it."""
    line = resample(sight.camera.project(line_mm), STEP_MM)
    gaps_mm = KDTree(line).query(sight.points, distance_upper_bound=4 * tolerance_mm)[0]
    return np.clip(2.4 - gaps_mm / np.maximum(tolerance_mm, 0.8 * sight.radius_mm), 0, 1)


@kernel
def _cheapen(start_costs: Floats, rays: Floats, depths_mm: Floats, from_source_mm: Floats) -> None:
    """Makes it cheap to start near a new strand."""
    for node in range(len(rays)):
        across, down, ahead = rays[node]
        size = across * across + down * down + ahead * ahead
        for x, y, z in from_source_mm:
            closest_mm = (x * across + y * down + z * ahead) / size
            squared_mm = abs(x * x + y * y + z * z - size * closest_mm**2)
            if squared_mm < (LOOSE_PRICE / GAP_PRICE) ** 2:
                for depth in range(len(depths_mm)):
                    gap_mm = np.sqrt(squared_mm + (depths_mm[depth] - closest_mm) ** 2)
                    start_costs[node, depth] = min(start_costs[node, depth], GAP_PRICE * gap_mm)

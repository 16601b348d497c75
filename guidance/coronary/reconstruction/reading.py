"""What the views say of a line in space: how wide it is, what it is called, and how many of them show it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.spatial.distance import cdist

from guidance.arrays import Floats
from guidance.coronary.reconstruction.views import Sight
from guidance.geometry.curves import tangents_of
from guidance.geometry.tree import Tree
from guidance.vessels.channels import ARTERIES

SHOWN_MM = 1.0  # how near a traced line a point must be
FORK_MM = 5.0  # nearer to one another than this, two lines may be one vessel
SMOOTHING_POINTS = 1.2


class Reading(NamedTuple):
    radius_mm: Floats
    views: Floats
    arteries: Floats  # (n, len(ARTERIES)): each name's share of the votes

    @classmethod
    def of(cls, line_mm: Floats, sights: Sequence[Sight], earlier_mm: Sequence[Floats] = ()) -> "Reading":
        """A view does not show the line where it lies behind one of the earlier ones."""
        tangents, count, others_mm = tangents_of(line_mm), len(line_mm), np.vstack([np.empty((0, 3)), *earlier_mm])
        views, weights, log_radii = np.zeros((3, count))
        votes, apart = np.zeros((count, len(ARTERIES))), cdist(line_mm, others_mm) > FORK_MM
        for sight in sights:
            match = sight.match(line_mm, tangents)
            radius_mm = sight.radius_mm[match.index] * sight.camera.pixel_mm(line_mm)
            crossing = cdist(sight.camera.project(line_mm), sight.camera.project(others_mm)) < SHOWN_MM
            behind = (apart & crossing).any(axis=1)
            shown = (match.apart_mm < np.maximum(1.5 * SHOWN_MM, radius_mm)) & ~behind
            views += median_filter(shown, 7, mode="nearest")
            weight = match.weight(SHOWN_MM) * match.facing**2 * np.where(behind, 0.05, 1) + 1e-6
            votes[np.arange(count), sight.artery[match.index]] += weight
            weight /= radius_mm  # overlap and foreshortening only ever widen a vessel
            weights, log_radii = weights + weight, log_radii + weight * np.log(radius_mm)
        log_radii, weights = gaussian_filter1d([log_radii, weights], SMOOTHING_POINTS)
        return cls(np.exp(log_radii / weights), views, votes / votes.sum(axis=1, keepdims=True))

    @classmethod
    def of_tree(cls, tree: Tree, sights: Sequence[Sight]) -> "Reading":
        lines = [branch.points_mm for branch in tree.branches]
        readings = [cls.of(line, sights, lines[:index]) for index, line in enumerate(lines)]
        return cls(*map(np.concatenate, zip(*readings, strict=True)))

"""The cheapest paths through a contrast CT, on 3D vesselness.

The cost is the inverse of a multi-scale tubular measure from the Hessian's eigenvalues, after Frangi et al. (MICCAI
1998) and Metz et al. (Med Phys 36:5568, 2009). Its floor lets a path cross an occlusion. Vesselness is worked out only
for the voxels that the search reaches.
"""

import heapq
from itertools import pairwise

import numpy as np
from scipy import ndimage

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.geometry.pose import compose
from guidance.geometry.volume import Volume

GRID_MM = 0.6
SCALES_MM = (0.7, 1.2, 2.0)
FULL_RESPONSE = 0.2  # of the lumen's contrast; an ideal cylinder at its best scale gives 0.37
FLOOR = 0.02
SNAP_MM = 1.5


class PathFinder:
    """For one box of a CT, in which the lumen and its surroundings have the given values."""

    def __init__(self, ct: Volume, background: float, lumen: float) -> None:
        # Calcium is part of the vessel, and no more like one than the lumen is. Lung is no darker than fat.
        values = (ct.values.astype(np.float32) - np.float32(background)) / np.float32(lumen - background)
        values = values.clip(-0.25, 1.1, out=values)
        finer = np.sqrt(np.maximum((0.5 * GRID_MM) ** 2 - (0.5 * ct.spacing_mm) ** 2, 0))
        zoom = GRID_MM / ct.spacing_mm
        shape = np.maximum((np.array(values.shape) - 1) / zoom + 1, 2).astype(int)
        values = ndimage.gaussian_filter(values, finer / ct.spacing_mm, truncate=2.5)
        for axis in np.argsort(-zoom):
            at = np.arange(shape[axis]) * zoom[axis]
            below = np.minimum(at.astype(int), values.shape[axis] - 2)
            share = np.expand_dims((at - below).astype(np.float32), [other for other in range(3) if other != axis])
            values = values.take(below, axis) * (1 - share) + values.take(below + 1, axis) * share
        self._scales = np.empty((len(SCALES_MM), *shape + 2), np.float32)
        values = np.pad(values, 1, mode="edge")
        for level, (before, after) in zip(self._scales, pairwise((0.5 * GRID_MM, *SCALES_MM)), strict=True):
            ndimage.gaussian_filter(values, np.sqrt(after**2 - before**2) / GRID_MM, output=level, truncate=3)
            values = level
        ct_from_grid = compose(np.diag(zoom), -zoom)
        self._grid = Volume(np.zeros(shape + 2, np.float32), ct.lps_from_voxel @ ct_from_grid)  # costs; 0 is unknown
        self._gains = (np.array(SCALES_MM) / GRID_MM) ** 2 / FULL_RESPONSE

    def through(self, points_mm: Floats) -> Floats:
        """The cheapest path that visits each point in turn, or the best voxel near it."""
        costs = self._grid.values
        stops = [self._snapped(voxel) for voxel in self._grid.voxels(points_mm)]
        legs = [_cheapest(self._scales, self._gains, costs, first, second)[1:] for first, second in pairwise(stops)]
        path = np.concatenate([stops[:1], *legs])
        return self._grid.points_mm(np.column_stack(np.unravel_index(path, costs.shape)))

    def _snapped(self, voxel: Floats) -> int:
        shape, reach = np.array(self._grid.values.shape), round(SNAP_MM / GRID_MM)
        near = np.clip(np.rint(voxel) + np.argwhere(np.ones([2 * reach + 1] * 3)) - reach, 1, shape - 2).astype(int)
        costs = np.array([_cost(self._scales, self._gains, *index) for index in near])
        best = near[(costs * (1 + (np.linalg.norm(near - voxel, axis=1) / reach) ** 2)).argmin()]
        return int(np.ravel_multi_index(best, shape))


@kernel
def _cost(scales: Floats, gains: Floats, i: int, j: int, k: int) -> float:
    best = 0.0
    for level in range(len(gains)):
        v = scales[level]
        xx = v[i + 1, j, k] + v[i - 1, j, k] - 2 * v[i, j, k]
        yy = v[i, j + 1, k] + v[i, j - 1, k] - 2 * v[i, j, k]
        zz = v[i, j, k + 1] + v[i, j, k - 1] - 2 * v[i, j, k]
        mean = (xx + yy + zz) / 3
        if mean >= 0:
            continue
        xy = (v[i + 1, j + 1, k] - v[i + 1, j - 1, k] - v[i - 1, j + 1, k] + v[i - 1, j - 1, k]) / 4
        xz = (v[i + 1, j, k + 1] - v[i + 1, j, k - 1] - v[i - 1, j, k + 1] + v[i - 1, j, k - 1]) / 4
        yz = (v[i, j + 1, k + 1] - v[i, j + 1, k - 1] - v[i, j - 1, k + 1] + v[i, j - 1, k - 1]) / 4
        # The eigenvalues of a symmetric 3 x 3 matrix, in closed form.
        a, b, c = xx - mean, yy - mean, zz - mean
        spread = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-12
        determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
        angle = np.arccos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3
        along = mean + 2 * spread * np.cos(angle)
        across = mean + 2 * spread * np.cos(angle - 2 * np.pi / 3)  # the gentler of the two curvatures across a tube
        best = max(best, gains[level] * (-across - 0.25 * abs(along)))
    return 1 / (FLOOR + best * best / (1 + best * best))


@kernel
def _cheapest(scales: Floats, gains: Floats, costs: Floats, start: int, goal: int) -> Ints:
    """Dijkstra's search over 26 neighbours, between flat indices. It fills in `costs` as it goes."""
    ni, nj, nk = costs.shape
    total = np.zeros(costs.size, np.float32)  # zeros cost nothing until they are touched; 0 is "not reached"
    came_from = np.zeros(costs.size, np.int32)
    total[start] = 1.0
    waiting = [(1.0, start)]
    while True:
        so_far, at = heapq.heappop(waiting)
        if at == goal:
            break
        if so_far > total[at]:
            continue
        i, j, k = at // (nj * nk), at // nk % nj, at % nk
        for p in range(max(i - 1, 1), min(i + 2, ni - 1)):
            for q in range(max(j - 1, 1), min(j + 2, nj - 1)):
                for r in range(max(k - 1, 1), min(k + 2, nk - 1)):
                    other = (p * nj + q) * nk + r
                    if 0 < total[other] <= so_far:
                        continue
                    if costs[p, q, r] == 0:
                        costs[p, q, r] = _cost(scales, gains, p, q, r)
                    reached = np.float32(so_far + costs[p, q, r] * np.sqrt((p - i) ** 2 + (q - j) ** 2 + (r - k) ** 2))
                    if total[other] == 0 or reached < total[other]:
                        total[other], came_from[other] = reached, at
                        heapq.heappush(waiting, (np.float64(reached), other))
    path = [goal]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return np.array(path[::-1])

"""Values on a grid of voxels that is placed in the patient."""

from dataclasses import dataclass, field, replace
from itertools import permutations, product

import numpy as np

from guidance.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Volume:
    values: np.ndarray  # [i, j, k]; Hounsfield units for a CT
    lps_from_voxel: Floats  # (4, 4), from (i, j, k) of a voxel's centre to LPS millimetres
    patient_hash: str | None = None
    label_names: dict[int, str] = field(default_factory=dict)

    @property
    def spacing_mm(self) -> Floats:
        return np.linalg.norm(self.lps_from_voxel[:3, :3], axis=0)

    def points_mm(self, voxels: np.ndarray) -> Floats:
        return voxels @ self.lps_from_voxel[:3, :3].T + self.lps_from_voxel[:3, 3]

    def voxels(self, points_mm: Floats) -> Floats:
        """(..., 3) fractional indices."""
        return (points_mm - self.lps_from_voxel[:3, 3]) @ np.linalg.inv(self.lps_from_voxel[:3, :3]).T

    def filled(self) -> Ints:
        """(n, 3): the voxels that are not zero. It is ten times as fast as `np.argwhere`, when they are few."""
        return np.column_stack(np.unravel_index(np.flatnonzero(self.values), self.values.shape))

    def sample(self, points_mm: Floats, order: int = 1) -> Floats:
        """Values at (..., 3) points, linear or (order 0) nearest. Beyond the edge, the edge's."""
        from scipy.ndimage import map_coordinates

        at = np.moveaxis(self.voxels(points_mm), -1, 0)
        return map_coordinates(self.values, at, output=np.float32, order=order, mode="nearest")

    def sliced(self, *slices: slice) -> "Volume":
        """A view, which may step or run backwards, that stays where it was in the patient."""
        starts, _, steps = np.array([part.indices(n) for part, n in zip(slices, self.values.shape, strict=True)]).T
        old_from_new = np.diag([*steps, 1.0])
        old_from_new[:3, 3] = starts
        return replace(self, values=self.values[slices], lps_from_voxel=self.lps_from_voxel @ old_from_new)

    def around(self, points_mm: Floats, margin_mm: float) -> "Volume":
        """The box that holds these points and a margin."""
        bounds = zip(points_mm.min(axis=0) - margin_mm, points_mm.max(axis=0) + margin_mm, strict=True)
        corners = self.voxels(np.array(list(product(*bounds))))
        ends = zip(corners.min(axis=0), corners.max(axis=0), strict=True)
        return self.sliced(*(slice(max(int(low), 0), max(int(high) + 2, 1)) for low, high in ends))

    def upright(self) -> "Volume":
        """With i, j and k running as nearly as they can to left, posterior and head, so storage order has no effect."""
        directions = self.lps_from_voxel[:3, :3] / self.spacing_mm
        order = max(permutations(range(3)), key=lambda axes: np.abs(directions[[0, 1, 2], axes]).sum())
        turned = replace(self, values=self.values.transpose(order), lps_from_voxel=self.lps_from_voxel[:, [*order, 3]])
        return turned.sliced(
            *(slice(None, None, 1 if step > 0 else -1) for step in turned.lps_from_voxel.diagonal()[:3])
        )

"""The pinhole camera that DICOM angles and calibrated matrices both become."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guidance.arrays import Floats


@dataclass(frozen=True, eq=False)
class Camera:
    """Maps world millimetres to pixels as (column, row); (0, 0) is the first pixel's centre.

    The last row of `projection` (3, 4) gives the distance from the source along the beam, in millimetres.
    """

    projection: Floats
    rows: int
    columns: int

    @cached_property
    def source_mm(self) -> Floats:
        return -np.linalg.solve(self.projection[:, :3], self.projection[:, 3])

    @property
    def beam(self) -> Floats:
        """Unit vector from the source towards the detector."""
        return self.projection[2, :3]

    @cached_property
    def focal_px(self) -> float:
        """Source-to-detector distance over the pixel pitch (the geometric mean, if pixels are not square)."""
        return float(np.sqrt(abs(np.linalg.det(self.projection[:, :3]))))

    def depth_mm(self, points_mm: Floats) -> Floats:
        return points_mm @ self.beam + self.projection[2, 3]

    def pixel_mm(self, points_mm: Floats) -> Floats:
        """The size of a pixel at each point's depth."""
        return self.depth_mm(points_mm) / self.focal_px

    def project(self, points_mm: Floats) -> Floats:
        """(..., 3) world points to (..., 2) pixels."""
        homogeneous = points_mm @ self.projection[:, :3].T + self.projection[:, 3]
        return homogeneous[..., :2] / homogeneous[..., 2:]

    def jacobian(self, points_mm: Floats) -> Floats:
        """(n, 2, 3): pixels moved for each millimetre that a point moves."""
        slopes = self.projection[:2, :3] - self.project(points_mm)[:, :, None] * self.beam
        return slopes / self.depth_mm(points_mm)[:, None, None]

    def unproject(self, points_px: Floats, depth_mm: Floats | float) -> Floats:
        """(n, 2) pixels to the (n, 3) world points at the given depth."""
        rays = np.c_[points_px, np.ones(len(points_px))] @ np.linalg.inv(self.projection[:, :3]).T
        return self.source_mm + rays * np.reshape(depth_mm, (-1, 1))

    def resized(self, rows: int, columns: int) -> "Camera":
        """The camera of the same image resampled to another size."""
        across, down = columns / self.columns, rows / self.rows
        new_from_old = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
        return Camera(new_from_old @ self.projection, rows, columns)

"""Four chambers inside a heart's outline, at the R wave.

Each is an ellipsoid in a unit heart: x towards the lateral wall, y towards the anterior wall, z from base to apex.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from guidance.arrays import Floats, Ints
from guidance.geometry.pose import spread_directions
from simulators.coronary.heart import Heart

ATRIAL_HEIGHT = 0.6
APEX_LEAN = 0.25
# Left and right ventricle, then left and right atrium.
CENTRES = np.array([[0.26, 0, 0.35], [-0.62, 0, 0.25], [0.38, 0, -0.32], [-0.42, 0, -0.31]])
RADII = np.array([[0.48, 0.64, 0.45], [0.22, 0.52, 0.33], [0.32, 0.48, 0.14], [0.31, 0.48, 0.14]])
LANDMARK_SHARES = (0.5, 0.2, 0.12, 0.09, 0.09)  # the outline, then the chambers


@dataclass(frozen=True, eq=False)
class Waves:
    """A smooth random displacement with an RMS length of about `size_mm`, defined everywhere."""

    numbers: Floats  # (3, waves), radians a millimetre
    shifts: Floats
    amplitudes_mm: Floats  # (waves, 3)

    @classmethod
    def random(cls, rng: Generator, size_mm: float, wavelength_mm: float, count: int = 10) -> "Waves":
        numbers = rng.normal(0, 2 * np.pi / wavelength_mm / np.sqrt(3), (3, count))
        return cls(numbers, rng.uniform(0, 2 * np.pi, count), rng.normal(0, size_mm / np.sqrt(1.5 * count), (count, 3)))

    def __call__(self, points_mm: Floats) -> Floats:
        return np.sin(points_mm @ self.numbers + self.shifts) @ self.amplitudes_mm


@dataclass(frozen=True, eq=False)
class Anatomy:
    heart: Heart
    radii: Floats  # as RADII
    dents: Waves  # what no few numbers describe

    def surfaces(self, landmarks: int) -> tuple[Floats, Ints]:
        """About this many points in LPS millimetres, the same ones in every heart, and their triangles."""
        spheres = [spread_directions(round(share * landmarks)) for share in LANDMARK_SHARES]
        starts = np.cumsum([0] + [len(sphere) for sphere in spheres])
        faces = np.vstack([start + _triangles(sphere) for start, sphere in zip(starts, spheres, strict=False)])
        outline = spheres[0] * np.where(spheres[0][:, 2:] < 0, [1, 1, ATRIAL_HEIGHT], 1)
        chambers = [c + radii * sphere for c, radii, sphere in zip(CENTRES, self.radii, spheres[1:], strict=True)]
        x, y, z = np.vstack([outline, *chambers]).T
        girth, lean = self._section(z)
        points_mm = (np.c_[x * girth + lean, y * girth, z] * self.heart.size_mm) @ self.heart.axes
        mirrored = np.linalg.det(self.heart.axes) < 0
        return points_mm + self.dents(points_mm), faces[:, ::-1] if mirrored else faces

    def levels(self, points_mm: Floats) -> Floats:
        """(5, points): below 1 inside the outline, and inside each chamber."""
        smooth_mm = points_mm
        for _ in range(3):
            smooth_mm = points_mm - self.dents(smooth_mm)
        x, y, z = (smooth_mm @ np.linalg.inv(self.heart.axes) / self.heart.size_mm).T
        girth, lean = self._section(z)
        unit = np.c_[(x - lean) / girth, y / girth, z]
        outline = unit / np.where(unit[:, 2:] < 0, [1, 1, ATRIAL_HEIGHT], 1)
        return np.linalg.norm([outline, *((unit - CENTRES[:, None]) / self.radii[:, None])], axis=2)

    def _section(self, z: Floats) -> tuple[Floats, Floats]:
        """How much wider than a sphere's the heart's cross-section is at each height, and how far to the side."""
        return np.clip(1 - z**2, 0.02, 1) ** ((self.heart.fullness - 1) / 2), APEX_LEAN * z**2


def _triangles(sphere: Floats) -> Ints:
    faces = ConvexHull(sphere).simplices
    return np.where(np.linalg.det(sphere[faces])[:, None] > 0, faces, faces[:, ::-1])

"""The outer surface of the ventricles, lying as in a chest. The origin is the middle of their base; axes are LPS."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats

# Rows: towards the lateral wall, towards the anterior wall, and from base to apex.
USUAL_AXES = np.array([[0.664, 0.748, 0.0], [0.412, -0.366, 0.835], [0.624, -0.554, -0.551]])


@dataclass(frozen=True, eq=False)
class Heart:
    axes: Floats  # (3, 3), as USUAL_AXES
    size_mm: Floats  # half the width, half the height, and the length from base to apex
    fullness: float  # below 1 for a blunt apex, above for a pointed one

    @classmethod
    def random(cls, rng: Generator) -> "Heart":
        axes = Rotation.from_rotvec(rng.normal(0, 8, 3), degrees=True).apply(USUAL_AXES)
        size_mm = np.array([48, 37, 78]) * rng.uniform(0.88, 1.12) * rng.uniform(0.93, 1.07, 3)
        return cls(axes, size_mm, rng.uniform(0.75, 1.1))

    def surface(self, places_deg: Floats) -> Floats:
        """Points for (n, 2) pairs of angles, round the heart and down it.

        Round: 0 is the lateral wall, 95 the anterior groove, 180 the right ventricle and 268 the inferior groove.
        Down: 0 is the base and 90 the apex; beyond that a line comes up the other side.
        """
        around, down = np.radians(places_deg).T
        girth = np.sign(np.cos(down)) * np.abs(np.cos(down)) ** self.fullness
        lean = 0.25 * np.sin(down) ** 2  # the apex belongs to the left ventricle
        local = np.c_[girth * np.cos(around) + lean, girth * np.sin(around), np.sin(down)]
        return (local * self.size_mm) @ self.axes

    @property
    def centre_mm(self) -> Floats:
        return 0.25 * self.size_mm[2] * self.axes[2]

"""The heart's wall as a spheroid. Coronaries lie on it, and vessels paired wrongly between two views seldom do."""

from dataclasses import dataclass, replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.model.contraction import APEX_DIRECTION
from guidance.geometry.tree import Side

RADIUS_MM, LOG_ELONGATION = 45.0, 0.3
SPREADS = np.array([12, 12, 12, 5, 0.12])  # between hearts: of the centre, the radius and the log of the elongation
# The left tree lies on the upper left wall. The right leaves the ventricles' common outline by more.
CENTRE_FROM_TREE_MM: dict[Side, Floats] = {"left": np.array([-15.0, 0, -20]), "right": np.array([25.0, 0, 5])}
TOLERANCE_MM: dict[Side, float] = {"left": 5.5, "right": 10.0}
FIRST_DOUBT = 3.5
INDEPENDENT_MM = 8.0  # of artery, for each independent measure of the wall


@dataclass(frozen=True, eq=False)
class Wall:
    side: Side
    shape: Floats  # as SPREADS
    doubt: float  # times the side's tolerance

    @classmethod
    def usual(cls, side: Side, middle_mm: Floats) -> "Wall":
        """For a tree whose middle is here."""
        return cls(side, np.r_[middle_mm + CENTRE_FROM_TREE_MM[side], RADIUS_MM, LOG_ELONGATION], FIRST_DOUBT)

    def off(self, points_mm: Floats) -> Floats:
        """From 0 on the wall to 1 far from it."""
        height = _height_mm(self.shape, points_mm) / (self.doubt * TOLERANCE_MM[self.side])
        return 1 - 1 / (1 + np.square(np.square(height)))

    def fitted(self, points_mm: Floats) -> "Wall":
        """To those of these points, a millimetre apart, that are near it. Each fit leaves less doubt."""
        shape, usual = self.shape, Wall.usual(self.side, points_mm.mean(axis=0)).shape
        spread_mm, nudges = self.doubt * TOLERANCE_MM[self.side] / 2, 1e-4 * np.eye(len(shape))
        for _ in range(6):
            heights_mm = _height_mm(shape, points_mm)
            slopes = np.array([_height_mm(shape + nudge, points_mm) - heights_mm for nudge in nudges]) / 1e-4
            weighted = slopes / (INDEPENDENT_MM * (spread_mm**2 + heights_mm**2))
            pull = weighted @ heights_mm + (shape - usual) / SPREADS**2
            shape = shape - np.linalg.solve(weighted @ slopes.T + np.diag(SPREADS**-2.0), pull)
        return replace(self, shape=shape, doubt=max(self.doubt / 1.9, 1))


def _height_mm(shape: Floats, points_mm: Floats) -> Floats:
    outward = points_mm - shape[:3]
    along = outward @ (APEX_DIRECTION / np.linalg.norm(APEX_DIRECTION))
    return np.sqrt(np.square(outward).sum(axis=-1) - along**2 * (1 - np.exp(-2 * shape[4]))) - shape[3]

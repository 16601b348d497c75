"""The centrelines that the thesis's method registers to. It is given the product's, which are better than its own."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints, Pixels
from guidance.vessels.features import find_features

LEAST_VESSELNESS = 0.3
SPACING_MM = 1.5
PAINT_FROM_MM = 4.0


@dataclass(frozen=True, eq=False)
class Centrelines:
    points_px: Floats
    tangents: Floats
    vesselness: Floats

    def only(self, kept: Ints) -> "Centrelines":
        return Centrelines(self.points_px[kept], self.tangents[kept], self.vesselness[kept])

    def painted_out(self, true_px: Floats, pixel_mm: float) -> "Centrelines":
        """The thesis had catheters and stitches painted out by hand. Here the truth removes all that is not vessel."""
        return self.only(np.flatnonzero(KDTree(true_px).query(self.points_px)[0] * pixel_mm < PAINT_FROM_MM))


def detect(pixels: Pixels, pixel_mm: float) -> Centrelines:
    centres = find_features(pixels, pixel_mm).centres
    found = Centrelines(centres.points_px, centres.tangents, centres.probability)
    found = found.only(np.flatnonzero(found.vesselness > LEAST_VESSELNESS))
    return found.only(np.unique(np.floor(found.points_px * pixel_mm / SPACING_MM), axis=0, return_index=True)[1])

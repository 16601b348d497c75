"""The centrelines that the thesis registers to: vesselness, hysteresis and thinning, on the product's ridges."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from guidance.arrays import Floats, Ints, Pixels
from guidance.imaging.attenuation import attenuation
from guidance.imaging.ridges import find_ridges, scale_space

HIGH, LOW = 0.45, 0.1
SPACING_MM = 1.5
JOINED_MM = 1.4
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
    image = attenuation(pixels, pixel_mm)
    ridges = find_ridges(scale_space(image))
    # Frangi's term for structure, whose constant is half the strongest response.
    vesselness = -np.expm1(-0.5 * (ridges.height / (0.5 * np.quantile(ridges.height, 0.98))) ** 2)
    weak = np.flatnonzero(vesselness > LOW)
    weak = weak[np.argsort(-vesselness[weak])]
    pairs = KDTree(ridges.position_mm[weak]).query_pairs(JOINED_MM, output_type="ndarray")
    line = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (len(weak),) * 2), directed=False)[1]
    found = Centrelines(
        image.px_from_mm(ridges.position_mm[weak]), ridges.normal[weak, ::-1] * [1, -1], vesselness[weak]
    )
    strong = np.flatnonzero(np.isin(line, line[found.vesselness > HIGH]) & (np.bincount(line)[line] > 1))
    cells = np.floor(ridges.position_mm[weak[strong]] / SPACING_MM)
    return found.only(strong[np.unique(cells, axis=0, return_index=True)[1]])

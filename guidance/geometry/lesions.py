"""Narrowings in a vessel's diameter curve, measured as in quantitative coronary angiography.

A curve is a diameter at each of some rising distances along one vessel, downstream. NaN is a diameter that could not
be measured, and 0 an occlusion. Where the scale is unknown, millimetres that are right to a factor of two will do.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from guidance.arrays import Floats

LEAST_PERCENT = 25.0
STEP_MM = 0.25
LONGEST_MM = 50.0  # a narrowing that is longer is taken for the vessel's own calibre
BULGE_MM = 5.0  # a widening that is shorter, as at a fork, is not the vessel's calibre
SHOULDER_MM = 10.0  # of healthy vessel, over which its calibre is taken
FOOT_MM = 4.0  # of a lesion's flank, which is shallow enough to pass for healthy
DIP_PERCENT = 20.0  # below the calibre on both sides: a healthy artery varies by less
MOST_TAPER = 1.15  # from the middle of a lesion to the vessel beyond it; more is a step down at a fork


@dataclass(frozen=True)
class Lesion:
    from_mm: float  # shoulder to shoulder
    to_mm: float
    at_mm: float  # the tightest place, where the two diameters are taken
    minimum_mm: float
    reference_mm: float

    @property
    def length_mm(self) -> float:
        return self.to_mm - self.from_mm

    @property
    def stenosis_percent(self) -> float:
        return 100 * (1 - self.minimum_mm / self.reference_mm)


def reference_diameter(along_mm: Floats, diameter_mm: Floats) -> Floats:
    """What the diameter would be without disease: that of the healthy stretches, interpolated across the others.

    An artery only tapers, so a stretch is narrowed if the vessel is wider again beyond it. A step down at a fork and a
    tip that fades away are therefore healthy.
    """
    is_open = diameter_mm > 0
    if not is_open.any():
        return np.full(len(along_mm), np.nan)
    grid_mm = np.arange(along_mm[is_open][0], along_mm[is_open][-1] + STEP_MM / 2, STEP_MM)
    curve_mm = np.interp(grid_mm, along_mm[is_open], diameter_mm[is_open])
    bulge, longest, shoulder = (round(mm / STEP_MM) | 1 for mm in (BULGE_MM, LONGEST_MM, SHOULDER_MM))
    plain_mm = ndimage.grey_opening(curve_mm, bulge, mode="mirror")
    # The vessel comes from something wider, so it can be narrowed at its very start, and it leads to nothing.
    padded_mm = np.pad(plain_mm, longest, constant_values=(plain_mm.max(), 0))
    filled_mm = ndimage.grey_closing(padded_mm, longest)[longest:-longest]
    healthy = np.interp(grid_mm, along_mm, is_open) > 0.5
    for dip in _narrowings(grid_mm, curve_mm, filled_mm, DIP_PERCENT):
        healthy &= (grid_mm < dip.from_mm - FOOT_MM) | (grid_mm > dip.to_mm + FOOT_MM)
    if not healthy.any():
        return np.interp(along_mm, grid_mm, filled_mm)
    calibre_mm = ndimage.median_filter(curve_mm[healthy], shoulder, mode="nearest")
    across_mm = np.interp(grid_mm, grid_mm[healthy], calibre_mm)
    return np.interp(along_mm, grid_mm, np.minimum(across_mm, MOST_TAPER * filled_mm))


def find_lesions(along_mm: Floats, diameter_mm: Floats, least_percent: float = LEAST_PERCENT) -> list[Lesion]:
    """In order along the vessel."""
    known = np.isfinite(diameter_mm)
    if not (diameter_mm > 0).any():
        return []
    reference_mm = reference_diameter(along_mm, diameter_mm)
    return _narrowings(along_mm[known], diameter_mm[known], reference_mm[known], least_percent)


def _narrowings(along_mm: Floats, diameter_mm: Floats, reference_mm: Floats, least_percent: float) -> list[Lesion]:
    loss = 1 - diameter_mm / reference_mm
    found = []
    while 100 * loss[at := int(loss.argmax())] >= least_percent:
        from_mm, to_mm = _shoulder(along_mm[at::-1], loss[at::-1]), _shoulder(along_mm[at:], loss[at:])
        found.append(Lesion(from_mm, to_mm, float(along_mm[at]), float(diameter_mm[at]), float(reference_mm[at])))
        loss[(along_mm >= from_mm) & (along_mm <= to_mm)] = 0
    return sorted(found, key=lambda lesion: lesion.from_mm)


def _shoulder(along_mm: Floats, loss: Floats) -> float:
    """Where a lesion ends, going outwards from its tightest point.

    The foot of a flank is lost in noise, so the flank is continued from half and a fifth of its height as a raised
    cosine would run, but hardly further than where the vessel is back at its reference.
    """

    def below(share: float, beyond: int) -> float:
        if beyond == len(loss):
            return float(along_mm[-1])
        return float(np.interp(share * loss[0], loss[[beyond, beyond - 1]], along_mm[[beyond, beyond - 1]]))

    low, back = (int(np.r_[loss <= share * loss[0], True].argmax()) for share in (0.2, 0.025))
    half_mm = below(0.5, int(np.flatnonzero(loss[:low] > 0.5 * loss[0])[-1]) + 1)
    low_mm = below(0.2, low)
    foot_mm = min(1.44 * abs(low_mm - half_mm), abs(below(0.025, back) - low_mm) + 0.5, abs(along_mm[-1] - low_mm))
    return float(low_mm + np.sign(along_mm[-1] - along_mm[0]) * foot_mm)

"""The radius of a stroke, from its width at half its height."""

import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.roadmap.strokes import Strokes
from guidance.imaging.ridges import Level, bilinear

THINNEST_MM = 0.3


def radii_mm(strokes: Strokes, finest: Level) -> Floats:
    half_mm = _half_widths_mm(finest.smooth, finest.pixel_mm, strokes.position_mm, strokes.tangent, strokes.scale_mm)
    # Once blurred, and measured against the ground close by, a cylinder's shadow falls to half at about these shares.
    own_mm2 = strokes.smoothed(half_mm, 2) ** 2 - (1.08 * finest.sigma_px * finest.pixel_mm) ** 2
    return np.sqrt(np.maximum(own_mm2 / 0.77**2, THINNEST_MM**2))


@kernel
def _half_widths_mm(image: Floats, pixel_mm: float, position_mm: Floats, tangent: Floats, scale_mm: Floats) -> Floats:
    """The narrower side counts for more, since a neighbour or a branch can only widen the other."""
    half_mm, profile, sides = np.empty(len(scale_mm)), np.empty(13), np.empty(2)
    for node in range(len(half_mm)):
        x, y = position_mm[node, 0] / pixel_mm, position_mm[node, 1] / pixel_mm
        step_mm = (1.3 + 1.6 * scale_mm[node]) / 12
        for side in range(2):
            step = (2 * side - 1) * step_mm / pixel_mm
            for k in range(13):
                profile[k] = bilinear(image, x - k * step * tangent[node, 1], y + k * step * tangent[node, 0])
            level, k = (profile[0] + profile.min()) / 2, 1
            while k < 12 and profile[k] > level:
                k += 1
            share = (profile[k - 1] - level) / max(profile[k - 1] - profile[k], 1e-9)
            sides[side] = (k - 1 + min(share, 1.0)) * step_mm
        half_mm[node] = 0.7 * sides.min() + 0.3 * sides.max()
    return half_mm

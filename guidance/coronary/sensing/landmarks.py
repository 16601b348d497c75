"""Patches of the background, followed for minutes, and the table's moves as the stillest of them show them."""

import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.imaging.field import Field
from guidance.imaging.patches import Patches, Readings

# How many patches, and how many pixels apart: on the whole picture, where catheters win, and on what lies behind lines.
LAYERS = ((28, 8), (24, 14))
PATIENCE_S = 8.0
UNREST_MEMORY_S, FIRST_UNREST_MM2 = 3.0, 0.1
DRIFT_TRUST_MM = 0.3  # how far the patches may be expected to correct one frame's drift


class Landmarks:
    def __init__(self, pixel_mm: float) -> None:
        self._layers = [Patches(count, apart_px, pixel_mm) for count, apart_px in LAYERS]
        self._unrest_mm2 = np.full(sum(count for count, _ in LAYERS), FIRST_UNREST_MM2)

    def forget(self, pixel_mm: float) -> None:
        for patches in self._layers:
            patches.pixel_mm, patches.unseen_s[:] = pixel_mm, np.inf
        self._unrest_mm2[:] = FIRST_UNREST_MM2

    def read(
        self, bands: tuple[Floats, Floats], field: Field, drift_mm: Floats, step_s: float, dry: bool
    ) -> tuple[Readings, Floats]:
        """Where each patch is, and what to add to `drift_mm` for the table's move since the last frame.

        `drift_mm` is that move as the whole background shows it. It holds some of the breath, and its errors add up,
        so it is corrected to keep the patches that have moved least, which are bones, at their homes.
        """
        for patches, band in zip(self._layers, bands, strict=True):
            patches.carry(drift_mm)
            stale = patches.unseen_s > PATIENCE_S
            if stale.all() or (stale.sum() > 4 and dry):
                patches.renew(band, field, stale)
        each = (patches.read(band, step_s) for patches, band in zip(self._layers, bands, strict=True))
        readings = Readings(*map(np.concatenate, zip(*each, strict=True)))
        away_mm = readings.position_mm - np.concatenate([patches.home_mm for patches in self._layers])
        correction_mm = _stillest_shift(away_mm, readings.information, self._unrest_mm2, step_s / UNREST_MEMORY_S)
        for patches in self._layers:
            patches.home_mm += correction_mm
        return readings, correction_mm


@kernel
def _stillest_shift(away_mm: Floats, information: Floats, unrest_mm2: Floats, memory: float) -> Floats:
    """The shift that brings the patches home, each heard by how little it strays. Updates `unrest_mm2`."""
    x = y = 0.0
    for last in (False, False, True):
        xx, xy, yy, pull_x, pull_y = DRIFT_TRUST_MM**-2, 0.0, DRIFT_TRUST_MM**-2, 0.0, 0.0
        for patch in range(len(away_mm)):
            total = information[patch, 0, 0] + information[patch, 1, 1]
            if total > 0:  # only across an edge does a patch know where it is
                a, b, c = (
                    information[patch, 0, 0] / total,
                    information[patch, 0, 1] / total,
                    information[patch, 1, 1] / total,
                )
                u, v = away_mm[patch, 0], away_mm[patch, 1]
                strayed_mm2 = a * (u - x) ** 2 + 2 * b * (u - x) * (v - y) + c * (v - y) ** 2
                say = 1 / (0.7 * unrest_mm2[patch] + 0.3 * strayed_mm2 + 1 / total + 0.02)
                xx, xy, yy = xx + say * a, xy + say * b, yy + say * c
                pull_x, pull_y = pull_x + say * (a * u + b * v), pull_y + say * (b * u + c * v)
                unrest_mm2[patch] += last * min(memory, 1.0) * (strayed_mm2 - unrest_mm2[patch])
        x, y = (yy * pull_x - xy * pull_y) / (xx * yy - xy * xy), (xx * pull_y - xy * pull_x) / (xx * yy - xy * xy)
    return np.array([x, y])

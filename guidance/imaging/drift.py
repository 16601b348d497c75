"""Follows the background as a whole, which the table carries and the breath drags along.

The picture is cut into tiles. Each has a say in the common shift by how well such shifts have explained it of late, so
a beating heart counts for little and a spine for much (Lucas and Kanade, IJCAI 1981, with learnt weights).
"""

from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.imaging.correlation import correlations
from guidance.imaging.field import PENUMBRA_PX, Field

TILE_PX = 4  # of the halved image
LEAP_LIKENESS = 0.62  # a wide search finds matches nearly this good by chance
UNREST_MEMORY = 0.1  # the share of each tile's unrest that one frame replaces


class Shift(NamedTuple):
    by_px: Floats
    likeness: float  # the correlation once shifted


def without_lines(image: Floats) -> Floats:
    """What lies behind the vessels and catheters."""
    return cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))


class Drift:
    def __init__(self) -> None:
        self._last: Floats | None = None
        self._unrest = np.zeros((0, 0))

    def follow(self, band: Floats, field: Field, reach_px: int, expected_px: Floats) -> Shift:
        """The shift since the last image, both being band-passed and without lines."""
        before, after = self._last, cv2.pyrDown(band)
        self._last = after
        if before is None:
            self._unrest = np.zeros(np.array(after.shape) // TILE_PX)
            return Shift(np.zeros(2), 0.0)
        clearance = field.clearance_px[::2, ::2] / 2 - (PENUMBRA_PX + 3) / 2
        by_px, likeness, unrest = _refine(before, after, clearance, self._unrest, expected_px / 2)
        if likeness < 0.8 or np.abs(by_px - expected_px / 2).max() > 0.7:
            leap = _refine(before, after, clearance, self._unrest, _best_whole_shift(before, after, reach_px // 2 + 1))
            if leap[1] > max(likeness, LEAP_LIKENESS):
                by_px, likeness, unrest = leap
        self._unrest = self._unrest + UNREST_MEMORY * (unrest - self._unrest)
        return Shift(2 * by_px, likeness)


def _best_whole_shift(before: Floats, after: Floats, reach_px: int) -> Floats:
    reach_px = min(reach_px, min(before.shape) // 4)
    limit = 2 * float(np.abs(before).mean())  # so that area counts for more than contrast
    piece = before[reach_px:-reach_px, reach_px:-reach_px].clip(-limit, limit)
    scores = correlations(after.clip(-limit, limit), piece - piece.mean())
    return np.array(np.unravel_index(scores.argmax(), scores.shape)[::-1], float) - reach_px


@kernel
def _refine(
    before: Floats, after: Floats, clearance: Floats, usual: Floats, start_px: Floats
) -> tuple[Floats, float, Floats]:
    """Gauss-Newton from a shift that is right to a pixel. Also returns the correlation and each tile's residual."""
    by_px, likeness, unrest = start_px.copy(), 0.0, np.zeros(usual.shape)
    for _ in range(3):
        sums = _tile_sums(before, after, clearance, by_px).reshape(-1, 8)
        counted = sums[:, 7] > 0
        if not counted.any():
            return np.zeros(2), 0.0, unrest
        unrest = (sums[:, 5] / np.maximum(sums[:, 7], 1)).reshape(usual.shape)
        spread = (0.3 * unrest + 0.7 * usual).ravel()
        xx, xy, yy, pull_x, pull_y, residual, energy, _ = (
            1 / (spread + 0.3 * np.median(spread[counted]) + 1e-12)
        ) @ sums
        xx, yy = xx + 1e-3 * (xx + yy) + 1e-9, yy + 1e-3 * (xx + yy) + 1e-9
        step_px = np.array([yy * pull_x - xy * pull_y, xx * pull_y - xy * pull_x]) / (xx * yy - xy * xy)
        by_px += np.clip(step_px, -1.0, 1.0)
        likeness = 1 - residual / (energy + 1e-12)
        if np.abs(step_px).max() < 0.1:
            break
    return by_px, likeness, unrest


@kernel
def _tile_sums(before: Floats, after: Floats, clearance: Floats, by_px: Floats) -> Floats:
    """By tile: the gradient's products with itself and the residual, the squared residual, the energy, the count."""
    rows, columns = after.shape
    sums = np.zeros((rows // TILE_PX, columns // TILE_PX, 8))
    right, down = int(np.floor(by_px[0])), int(np.floor(by_px[1]))
    u, v = np.float32(by_px[0] - right), np.float32(by_px[1] - down)
    moved = np.zeros((rows, columns), np.float32)
    top, bottom, left, end = (
        max(-down, 0),
        min(rows - down - 1, rows),
        max(-right, 0),
        min(columns - right - 1, columns),
    )
    for y in range(top, bottom):
        upper, lower = after[y + down], after[y + down + 1]
        for x in range(left, end):
            above = upper[x + right] + u * (upper[x + right + 1] - upper[x + right])
            moved[y, x] = above + v * (lower[x + right] + u * (lower[x + right + 1] - lower[x + right]) - above)
    for y in range(top + 1, min(bottom - 1, len(sums) * TILE_PX)):
        for x in range(left + 1, min(end - 1, sums.shape[1] * TILE_PX)):
            if min(clearance[y, x], clearance[y + down, x + right]) > 0:
                gx = (moved[y, x + 1] - moved[y, x - 1] + before[y, x + 1] - before[y, x - 1]) / 4
                gy = (moved[y + 1, x] - moved[y - 1, x] + before[y + 1, x] - before[y - 1, x]) / 4
                miss, tile = before[y, x] - moved[y, x], sums[y // TILE_PX, x // TILE_PX]
                tile[0], tile[1], tile[2] = tile[0] + gx * gx, tile[1] + gx * gy, tile[2] + gy * gy
                tile[3], tile[4], tile[5] = tile[3] + gx * miss, tile[4] + gy * miss, tile[5] + miss * miss
                tile[6], tile[7] = tile[6] + before[y, x] ** 2 + moved[y, x] ** 2, tile[7] + 1
    return sums

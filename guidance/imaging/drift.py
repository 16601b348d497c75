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


def _refine(
    before: Floats, after: Floats, clearance: Floats, usual: Floats, start_px: Floats
) -> tuple[Floats, float, Floats]:
    """Gauss-Newton from a shift that is right to a pixel. Also returns the correlation and each tile's residual."""
    x, y = start_px.tolist()
    for _ in range(3):
        sums = _tile_sums(before, after, clearance, x, y)
        unrest = sums[..., 5] / np.maximum(sums[..., 7], 1)
        spread = 0.3 * unrest + 0.7 * usual
        if not len(counted := np.sort(spread[sums[..., 7] > 0])):
            return np.zeros(2), 0.0, unrest
        weights = 1 / (spread + (0.3 * counted[len(counted) // 2] + 1e-12))
        xx, xy, yy, pull_x, pull_y, residual, energy, _ = (weights.ravel() @ sums.reshape(-1, 8)).tolist()
        xx, yy = xx + 1e-3 * (xx + yy) + 1e-9, yy + 1e-3 * (xx + yy) + 1e-9
        dx, dy = (yy * pull_x - xy * pull_y) / (xx * yy - xy * xy), (xx * pull_y - xy * pull_x) / (xx * yy - xy * xy)
        x, y = x + min(max(dx, -1.0), 1.0), y + min(max(dy, -1.0), 1.0)
        if max(abs(dx), abs(dy)) < 0.1:
            break
    return np.array([x, y]), 1 - residual / (energy + 1e-12), unrest


@kernel
def _tile_sums(before: Floats, after: Floats, clearance: Floats, x_px: float, y_px: float) -> Floats:
    """By tile: the gradient's products with itself and the residual, the squared residual, the energy, the count."""
    rows, columns = after.shape
    sums = np.zeros((rows // TILE_PX, columns // TILE_PX, 8))
    right, down = int(np.floor(x_px)), int(np.floor(y_px))
    u, v = np.float32(x_px - right), np.float32(y_px - down)
    moved = np.zeros((rows, columns), np.float32)
    top, bottom = max(-down, 0), min(rows - down - 1, rows)
    left, end = max(-right, 0), min(columns - right - 1, columns)
    for y in range(top, bottom):
        upper, lower = after[y + down], after[y + down + 1]
        for x in range(left, end):
            above = upper[x + right] + u * (upper[x + right + 1] - upper[x + right])
            moved[y, x] = above + v * (lower[x + right] + u * (lower[x + right + 1] - lower[x + right]) - above)
    for y in range(top + 1, min(bottom - 1, len(sums) * TILE_PX)):
        for x in range(left + 1, min(end - 1, sums.shape[1] * TILE_PX)):
            if min(clearance[y, x], clearance[y + down, x + right]) > 0:
                gx = (moved[y, x + 1] - moved[y, x - 1] + before[y, x + 1] - before[y, x - 1]) / np.float32(4)
                gy = (moved[y + 1, x] - moved[y - 1, x] + before[y + 1, x] - before[y - 1, x]) / np.float32(4)
                miss, energy = before[y, x] - moved[y, x], before[y, x] ** 2 + moved[y, x] ** 2
                terms = gx * gx, gx * gy, gy * gy, gx * miss, gy * miss, miss * miss, energy, np.float32(1)
                for k in range(8):
                    sums[y // TILE_PX, x // TILE_PX, k] += terms[k]
    return sums

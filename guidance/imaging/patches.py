"""Follows pieces of the background from frame to frame."""

from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.imaging.correlation import correlations, summit
from guidance.imaging.field import Field

EDGE_WORTH = 0.15  # beside a corner of the same contrast
HALF_PX = 8
SEARCH_PX = 8
LOST_EVERY = 3  # frames
LEAST_CORRELATION = 0.55


class Readings(NamedTuple):
    position_mm: Floats  # (patches, 2)
    information: Floats  # (patches, 2, 2): small along an edge, and zero for a patch that was not found
    generation: Ints  # rises when a patch is replaced; 0 before its first picture

    @property
    def found(self) -> Mask:
        return self.information[..., 0, 0] > 0


class Patches:
    """Each patch is compared with its first picture, so that errors do not add up."""

    def __init__(self, count: int, apart_px: int, pixel_mm: float) -> None:
        self._apart_px, self.pixel_mm = apart_px, pixel_mm
        self.home_mm, self._at_px = np.zeros((2, count, 2))
        self._pictures = np.zeros((count, 2 * HALF_PX + 1, 2 * HALF_PX + 1), np.float32)
        self._generation = np.zeros(count, int)
        self._likeness, self._reads = np.ones(count), 0
        self.unseen_s = np.full(count, np.inf)

    def renew(self, band: Floats, field: Field, which: Mask) -> None:
        """Take new pictures, at the most corner-like places that are not yet taken."""
        values = cv2.cornerEigenValsAndVecs(band, HALF_PX + 1, 3)
        worth = np.minimum(values[..., 0], values[..., 1]) + EDGE_WORTH * np.maximum(values[..., 0], values[..., 1])
        worth *= field.clearance_px > HALF_PX + 2
        for index in np.argsort(which, kind="stable"):
            if which[index] and worth.max() > 0:
                y, x = np.unravel_index(worth.argmax(), worth.shape)
                picture = band[y - HALF_PX : y + HALF_PX + 1, x - HALF_PX : x + HALF_PX + 1]
                self._pictures[index] = picture - picture.mean()
                self._at_px[index], self.home_mm[index] = (x, y), (x * self.pixel_mm, y * self.pixel_mm)
                self._generation[index] += 1
            cv2.circle(worth, self._at_px[index].astype(int).tolist(), self._apart_px, 0.0, cv2.FILLED)
        self.unseen_s[which] = 0

    def carry(self, pan_mm: Floats) -> None:
        self.home_mm += pan_mm
        self._at_px += pan_mm / self.pixel_mm

    def read(self, band: Floats, step_s: float) -> Readings:
        # Contrast hides many patches for seconds on end, so the lost ones take turns to be searched for.
        self._reads += 1
        waiting = (self.unseen_s > 0.15) & ((np.arange(len(self.unseen_s)) + self._reads) % LOST_EVERY > 0)
        reach_px = np.where(waiting, 0, SEARCH_PX + 3 * (step_s > 0.1))
        information = _follow(band, self._pictures, self._at_px, self.home_mm / self.pixel_mm, self._likeness, reach_px)
        self.unseen_s = np.where(information[:, 0, 0] > 0, 0, self.unseen_s + step_s)
        return Readings(self._at_px * self.pixel_mm, information / self.pixel_mm**2, self._generation.copy())


@kernel
def _follow(band: Floats, pictures: Floats, at_px: Floats, home_px: Floats, likeness: Floats, reach_px: Ints) -> Floats:
    """Updates `at_px` and `likeness` to where each picture is now and how well it fits; returns the information."""
    information = np.zeros((len(pictures), 2, 2))
    for index in range(len(pictures)):
        score, place, curvature = _find(band, pictures[index], at_px[index], home_px[index], 2)
        if reach_px[index] and score < max(likeness[index] - 0.04, LEAST_CORRELATION):  # most patches hardly move
            score, place, curvature = _find(band, pictures[index], at_px[index], home_px[index], reach_px[index])
        likeness[index] += 0.3 * (max(score, 0.0) - likeness[index])
        if score >= LEAST_CORRELATION:
            at_px[index] = place
            information[index] = 12 * score * curvature / (1.02 - score**2)  # a patch holds a dozen independent values
        else:
            at_px[index] += 0.5 * (home_px[index] - at_px[index])
    return information


@kernel
def _find(band: Floats, picture: Floats, at_px: Floats, home_px: Floats, reach: int) -> tuple[float, Floats, Floats]:
    """The best correlation within reach, its place and its curvature; -1 if there is no peak."""
    x, y = round(at_px[0]), round(at_px[1])
    left, top = max(x - HALF_PX - reach, 0), max(y - HALF_PX - reach, 0)
    whole = band[top : max(y + HALF_PX + reach + 1, 0), left : max(x + HALF_PX + reach + 1, 0)].copy()
    if min(whole.shape) < 2 * HALF_PX + 3:
        return -1.0, at_px, np.zeros((2, 2))
    scores, best, row, column = correlations(whole, picture), -np.inf, 0, 0
    for j in range(scores.shape[0]):
        for i in range(scores.shape[1]):
            # Along an edge every place is as good as the next; the pull of home keeps the patch from wandering.
            away = (left + i + HALF_PX - home_px[0]) ** 2 + (top + j + HALF_PX - home_px[1]) ** 2
            if scores[j, i] - 6e-4 * away > best:
                best, row, column = scores[j, i] - 6e-4 * away, j, i
    if not (0 < row < scores.shape[0] - 1 and 0 < column < scores.shape[1] - 1):
        return -1.0, at_px, np.zeros((2, 2))
    offset, curvature = summit(scores, row, column)
    return scores[row, column], offset + np.array([left + column + HALF_PX, top + row + HALF_PX]), curvature

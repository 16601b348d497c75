"""Recognises an image that has been seen before: a repeat, a held last image, or part of a replayed loop.

Two captures of one exposure differ only by the capture's own noise. That is a grey level or two, and since video is
scanned line by line, it is independent from one row to the next. Two exposures differ by more, or else in a way that
neighbouring rows share: motion does, and so does quantum noise once it has been smoothed down to that size.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

import cv2
import numpy as np

from guidance.arrays import Floats, Ints, Pixels

GRID, STRIP_PX = 32, 8  # an image is sampled in short upright strips
NEIGHBOUR_PX = 3  # beyond the reach of a vendor's smoothing
GLANCE_EVERY = 15  # strips; so few find the likely candidates
REMEMBERED = 450  # half a minute of exposures, at 15 a second
CAPTURE_NOISE = 2.2  # the largest standard deviation, in grey levels of 255
MEAN_PER_DEVIATION = math.sqrt(2 / math.pi)  # a normal variable's mean size
# In units of the difference between neighbours. On real runs, successive exposures differ by at least 0.37.
# Images that differ by nearly as much as their own pixels do have no grain in common.
SURELY_SAME, SURELY_OTHER = 0.2, 0.9
ROWS_ALIKE = 1.5  # the variance of a strip's mean, over what it would be with independent rows
STRAY_STRIPS = 2  # a mouse pointer may cross these

Note = TypeVar("Note")


@dataclass(frozen=True, eq=False)
class Fingerprint:
    samples: Floats  # (STRIP_PX, strips), of mean 0 and mean size 1, since a monitor's brightness and contrast drift
    grain: float  # the mean difference between neighbours, on that scale
    grey_level: float  # one of 255, on that scale

    @classmethod
    def of(cls, pixels: Pixels) -> "Fingerprint":
        samples = pixels.reshape(-1).take(_places(*pixels.shape)).astype(np.float32)
        # OpenCV's reductions take a third of the time of NumPy's, on so few values.
        (darkest, brightest, *_), mean = cv2.minMaxLoc(samples), cv2.mean(samples)[0]
        samples -= mean
        contrast = max(cv2.norm(samples, cv2.NORM_L1) / samples.size, 1.0)
        samples /= contrast
        grain = _mean_difference(samples[NEIGHBOUR_PX:], samples[:-NEIGHBOUR_PX])
        return cls(samples, grain, max((brightest - darkest) / 255, 1.0) / contrast)

    @property
    def blank(self) -> bool:
        """No X-ray is as even as a capture's noise: the beam is off, or the detector is saturated."""
        noise = CAPTURE_NOISE * self.grey_level
        if MEAN_PER_DEVIATION * noise < 1:  # the samples' mean size
            return False
        return bool(np.count_nonzero(np.abs(self.samples).max(axis=0) > 5 * noise) <= STRAY_STRIPS)

    @cached_property
    def glance(self) -> Floats:
        return np.asarray(self.samples[:, ::GLANCE_EVERY].sum(axis=0, keepdims=True))

    def matches(self, samples: Floats) -> bool:
        size, slight = _mean_difference(self.samples, samples), SURELY_SAME * self.grain
        two_captures = MEAN_PER_DEVIATION * math.sqrt(2) * CAPTURE_NOISE * self.grey_level
        if size > max(slight, min(two_captures, SURELY_OTHER * self.grain)):
            return False
        differences = self.samples - samples
        stray = np.abs(differences).max(axis=0) > 7 * max(size, slight)
        if np.count_nonzero(stray) > STRAY_STRIPS:
            return False
        rest = differences[:, ~stray]
        shared, apart = STRIP_PX * rest.mean(axis=0).var(), rest.var(axis=0, ddof=1).mean()
        return bool(size <= slight or shared <= ROWS_ALIKE * apart)


class Seen(Generic[Note]):
    """The last images of one view, each with a note."""

    def __init__(self) -> None:
        self._samples: list[Floats] = []
        self._notes: list[Note] = []
        self._glances = np.empty((REMEMBERED, len(range(0, GRID**2, GLANCE_EVERY))), np.float32)
        self._added = 0

    def add(self, image: Fingerprint, note: Note) -> None:
        slot = self._added % REMEMBERED
        self._samples[slot : slot + 1], self._notes[slot : slot + 1] = [image.samples], [note]
        self._glances[slot] = image.glance
        self._added += 1

    def replace_notes(self, note: Note) -> None:
        self._notes = [note] * len(self._notes)

    def find(self, image: Fingerprint) -> Note | None:
        if not self._notes:
            return None
        _, nearest = cv2.batchDistance(image.glance, self._glances[: len(self._notes)], -1, normType=cv2.NORM_L1, K=2)
        candidates = dict.fromkeys([*nearest[0].tolist(), (self._added - 1) % REMEMBERED])
        return next((self._notes[slot] for slot in candidates if image.matches(self._samples[slot])), None)


def _mean_difference(some: Floats, others: Floats) -> float:
    return cv2.norm(some, others, cv2.NORM_L1) / some.size


@lru_cache(maxsize=8)
def _places(rows: int, columns: int) -> Ints:
    """Flat indices (STRIP_PX, strips), clear of the margins where text changes.

    Each strip of a row begins a little lower than the last, so that noise along one line touches few of them.
    """
    across = np.linspace(0.1, 0.9, GRID)
    down = np.linspace(0.1, 0.9, GRID**2).reshape(GRID, GRID)
    tops = (down * (rows - STRIP_PX)).astype(int) * columns + (across * columns).astype(int)
    return np.asarray(tops.ravel() + columns * np.arange(STRIP_PX)[:, None])

"""Recognises an image that has been seen before: a repeat, a held last image, or part of a replayed loop.

Two exposures never share their quantum noise, however still the patient. Two captures of one exposure differ only by
the capture's own noise, which is far smaller than the difference between neighbouring pixels.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np

from guidance.arrays import Floats, Ints, Pixels

GRID = 48
NEIGHBOUR_PX = 3  # beyond the reach of a vendor's smoothing
GLANCE = 32  # samples that rule out nearly every candidate
REMEMBERED = 450  # half a minute of exposures, at 15 a second
# In units of the difference between neighbours. On real runs, successive exposures differ by at least 0.24 on
# average, and by 1.5 in places.
SAME_ON_AVERAGE, SAME_EVERYWHERE = 0.22, 1.3
STRAY_SAMPLES = 2  # a mouse pointer may cross these

Note = TypeVar("Note")


@dataclass(frozen=True, eq=False)
class Fingerprint:
    samples: Floats
    grain: float  # the mean difference between neighbours

    @classmethod
    def of(cls, pixels: Pixels) -> "Fingerprint":
        samples, neighbours = pixels.reshape(-1)[_places(*pixels.shape)].astype(np.float32)
        return cls(samples, float(np.abs(samples - neighbours).mean()))

    @property
    def blank(self) -> bool:
        """No X-ray is this even: the beam is off, or the detector is saturated."""
        return bool(np.ptp(self.samples) <= 2)

    def matches(self, samples: Floats) -> bool:
        differences = np.abs(self.samples - samples)
        return bool(
            differences.mean() <= SAME_ON_AVERAGE * self.grain
            and np.count_nonzero(differences > SAME_EVERYWHERE * self.grain) <= STRAY_SAMPLES
        )


class Seen(Generic[Note]):
    """The last images of one view, each with a note."""

    def __init__(self) -> None:
        self._samples: list[Floats] = []
        self._notes: list[Note] = []
        self._glances = np.empty((REMEMBERED, GLANCE), np.float32)
        self._added = 0

    def add(self, image: Fingerprint, note: Note) -> None:
        slot = self._added % REMEMBERED
        self._samples[slot : slot + 1], self._notes[slot : slot + 1] = [image.samples], [note]
        self._glances[slot] = image.samples[:GLANCE]
        self._added += 1

    def find(self, image: Fingerprint) -> Note | None:
        if not self._notes:
            return None
        distances = np.abs(self._glances[: len(self._notes)] - image.samples[:GLANCE]).sum(axis=1)
        near = np.flatnonzero(distances <= 2 * SAME_ON_AVERAGE * GLANCE * image.grain)
        candidates = [*near[np.argsort(distances[near])[:3]], (self._added - 1) % REMEMBERED]
        return next((self._notes[slot] for slot in candidates if image.matches(self._samples[slot])), None)


@lru_cache(maxsize=8)
def _places(rows: int, columns: int) -> Ints:
    """Flat indices (2, n) of the samples and their neighbours, clear of the margins where text changes."""
    shares = np.linspace(0.1, 0.9, GRID)
    places = ((shares * rows).astype(int)[:, None] * columns + (shares * columns).astype(int)).ravel()
    glance = np.linspace(0, len(places) - 1, GLANCE + 2).astype(int)[1:-1]
    places = np.r_[places[glance], np.delete(places, glance)]
    return np.stack([places, places + NEIGHBOUR_PX * (columns + 1)])

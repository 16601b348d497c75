"""The respiration signal as a measurement of the breath, in whatever unit, sign and range it comes."""

from dataclasses import dataclass, field

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.catheter import Measurement
from guidance.coronary.model.state import BREATH

MEMORY_S, LEAST_S = 20.0, 2.0
LEAST_CORRELATION = 0.6


@dataclass(frozen=True, eq=False)
class Breathing:
    """A running regression between the signal and the breath that the images showed."""

    zero: float | None = None  # the signal's first value, since a large offset would spoil the sums
    moments: Floats = field(default_factory=lambda: np.zeros((3, 3)))  # of 1, signal and breath

    def taught(self, signal: float, breath_mm: float, step_s: float) -> "Breathing":
        zero = signal if self.zero is None else self.zero
        sample = np.array([1, signal - zero, breath_mm])
        return Breathing(zero, np.exp(-step_s / MEMORY_S) * self.moments + step_s * np.outer(sample, sample))

    def measurements(self, signal: float | None, size: int) -> list[Measurement]:
        """One, over `size` unknowns, once the signal has been seen to tell of the breath."""
        if signal is None or self.zero is None or self.moments[0, 0] < LEAST_S:
            return []
        mean = self.moments[0, 1:] / self.moments[0, 0]
        (of_signal, both), (_, of_breath) = self.moments[1:, 1:] / self.moments[0, 0] - np.outer(mean, mean)
        if both**2 <= LEAST_CORRELATION**2 * of_signal * of_breath:
            return []
        away = signal - self.zero - mean[0]
        unexplained = of_breath - both**2 / of_signal + 0.3**2
        breath_mm, variance = mean[1] + both / of_signal * away, 4 * unexplained * (1 + away**2 / of_signal)
        return [Measurement(np.eye(size)[[BREATH]], np.array([breath_mm]), np.array([[variance]]), np.zeros((1, 1)))]

"""Finds R waves in an ECG as it arrives: any lead, unit, rate and size of chunk."""

import math
from collections import deque

import numpy as np

from guidance.arrays import Floats

STEP_S = 0.004
# In steps. A mean over 20 ms removes 50 Hz hum and most of 60 Hz; a peak is measured against both of its sides.
MEAN, BEFORE, AFTER = 5, 9, 5
LAG_S = (MEAN / 2 + AFTER + 1) * STEP_S
BLOCK, BLOCKS, RELEARN_EVERY = 375, 3, 75  # a block of 1.5 s holds a beat at any rate above 40 a minute
MIN_PEAK_OVER_TYPICAL = 7.5  # noise alone gives about 5
THRESHOLD, EARLY_THRESHOLD = 0.42, 0.65  # of the usual peak; the higher one holds while a T wave is due
REFRACTORY_S, T_WAVE_S = 0.24, 0.42
MAX_GAP_S = 0.2


class RWaveDetector:
    """Reports each R wave about 35 ms after its peak. Those of the first 1.5 s come together at its end.

    A flat or noisy trace gives none. After a gap, or a step back in time, it carries on with what it had learnt.
    """

    def __init__(self) -> None:
        self._usual_peak = 0.0  # negative if the QRS points down; 0 while no beats stand out
        self._sharpness: deque[float] = deque(maxlen=BLOCK * BLOCKS)
        self._total_steps = 0
        self._time_s = self._integral = 0.0
        self._restart(-math.inf, 0.0)

    def feed(self, times_s: Floats, values: Floats) -> list[float]:
        """The times of the R waves that these samples complete."""
        found: list[float] = []
        for time_s, value in zip(times_s.tolist(), values.tolist(), strict=True):
            span_s = time_s - self._time_s
            if not math.isfinite(time_s + value):
                continue
            if abs(span_s) > MAX_GAP_S:
                self._restart(time_s, value)
            elif span_s > 0:
                # The running integral, read on a fixed grid, resamples fast and slow traces alike.
                level = value - self._zero
                self._time_s, self._integral = time_s, self._integral + level * span_s
                while (grid_s := self._start_s + self._steps * STEP_S) <= time_s:
                    found += self._step(grid_s, self._integral - level * (time_s - grid_s))
        return found

    def _restart(self, time_s: float, value: float) -> None:
        self._start_s: float = time_s
        self._time_s = time_s
        self._zero: float = value
        self._integral = 0.0
        self._steps: int = 0
        self._integrals: deque[float] = deque(maxlen=MEAN + BEFORE + AFTER + 1)
        self._last_r_s = -math.inf

    def _step(self, time_s: float, integral: float) -> list[float]:
        self._steps += 1
        sums = self._integrals
        sums.append(integral)
        if len(sums) != sums.maxlen:
            return []
        before, peak, after = sums[MEAN] - sums[0], sums[MEAN + BEFORE] - sums[BEFORE], integral - sums[-1 - MEAN]
        self._sharpness.append(peak - (before + after) / 2)
        self._total_steps += 1
        unread = 1
        if self._total_steps >= BLOCK and self._total_steps % RELEARN_EVERY == 0:
            if not self._usual_peak:
                unread = min(BLOCK, self._steps - len(sums)) - 2
            self._learn()
        if not self._usual_peak:
            return []
        beats = (self._beat(time_s - age * STEP_S, age) for age in reversed(range(unread)))
        return [beat_s for beat_s in beats if beat_s is not None]

    def _learn(self) -> None:
        """The median over blocks of their extremes, so that one artefact or ectopic beat changes nothing."""
        blocks = np.array(self._sharpness)[len(self._sharpness) % BLOCK :].reshape(-1, BLOCK)
        up, down = np.median(blocks.max(1)), np.median(blocks.min(1))
        loyalty = 1.3 ** np.sign(self._usual_peak)  # a QRS that goes as far down as up must not flip from beat to beat
        peak = float(up if up * loyalty > -down else down)
        self._usual_peak = peak if abs(peak) > MIN_PEAK_OVER_TYPICAL * np.median(np.abs(blocks)) else 0.0

    def _beat(self, time_s: float, age: int) -> float | None:
        """The time of the R wave, if the sharpness `age` steps ago had just passed one."""
        peak = self._sharpness[-2 - age] / self._usual_peak
        if peak < THRESHOLD:
            return None
        before, after = self._sharpness[-3 - age] / self._usual_peak, self._sharpness[-1 - age] / self._usual_peak
        since_s = time_s - LAG_S - self._last_r_s
        if not before <= peak > after or since_s < REFRACTORY_S or (since_s < T_WAVE_S and peak < EARLY_THRESHOLD):
            return None
        self._last_r_s = time_s - LAG_S + STEP_S * (after - before) / (2 * (2 * peak - before - after))
        return self._last_r_s

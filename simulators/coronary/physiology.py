"""When the heart beats and the patient breathes, and the traces that a monitor would show of it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d, median_filter

from guidance.arrays import Floats

END_SYSTOLE = 0.4
MARGIN_S = 5.0
BREATH_STEP_S = 0.05
# The P, Q, R, S and T waves: time from the R peak, width, and height.
WAVES_S = np.array([-0.16, -0.028, 0.0, 0.03, 0.25])
WAVE_WIDTHS_S = np.array([0.022, 0.009, 0.011, 0.011, 0.045])
WAVE_HEIGHTS = np.array([0.12, -0.1, 1.0, -0.22, 0.28])


@dataclass(frozen=True, eq=False)
class Physiology:
    r_times_s: Floats
    breath_times_s: Floats
    breath: Floats  # 0 after breathing out, about 1 after a quiet breath in
    wave_heights: Floats
    recorded_ecg: tuple[Floats, Floats] | None = None  # times and values, in place of the synthetic trace

    @classmethod
    def random(cls, rng: Generator, seconds: float, rate_bpm: float, irregular: bool, deep: bool) -> "Physiology":
        count = int((seconds + 2 * MARGIN_S) * rate_bpm / 60 * 1.6) + 8
        stretch = np.exp(np.clip(rng.normal(0, 0.17 if irregular else 0.025, count), -0.35, 0.35))
        if irregular:  # premature beats, each followed by a pause
            early = np.flatnonzero(rng.random(count - 1) < 0.1)
            stretch[early], stretch[early + 1] = 0.65, 1.35
        r_times_s = np.cumsum(stretch * 60 / rate_bpm) - MARGIN_S - rng.random()

        count = int((seconds + 4 * MARGIN_S) / 2) + 2
        starts_s = np.cumsum(rng.uniform(3.2, 5.2) * rng.uniform(0.8, 1.2, count)) - rng.uniform(3, 4) * MARGIN_S
        depths = rng.uniform(1.5, 3, count) if deep else rng.uniform(0.7, 1.3, count) * (1 + (rng.random(count) < 0.04))
        times_s = np.arange(-MARGIN_S, seconds + MARGIN_S, BREATH_STEP_S)
        cycles = np.interp(times_s, starts_s, np.arange(count))
        shape = np.sin(np.pi * (cycles % 1) ** 0.85) ** rng.uniform(2.2, 4)  # quicker in than out, then a rest
        drift = 0.12 * np.sin(times_s / rng.uniform(6, 15) + rng.uniform(0, 6))
        heights = WAVE_HEIGHTS * rng.uniform(0.6, 1.4, 5) * rng.choice([1, 1, -1])
        return cls(r_times_s, times_s, depths[cycles.astype(int)] * shape + drift, heights)

    @classmethod
    def from_traces(cls, times_s: Floats, ecg: Floats, respiration: Floats) -> "Physiology":
        """From evenly sampled recordings, which must span the runs. Respiration rises on breathing in."""
        from scipy.signal import find_peaks  # which would add a tenth to the demo's start

        rate_hz = 1 / np.median(np.diff(times_s))
        level = ecg - median_filter(ecg, int(0.2 * rate_hz))
        level *= np.sign(np.percentile(level, [0.5, 99.5]).sum())
        peaks, _ = find_peaks(level, height=0.5 * np.percentile(level, 99.5), distance=0.25 * rate_hz)
        r_times_s = times_s[peaks]
        beyond_s = np.median(np.diff(r_times_s)) * np.arange(1, 4)
        r_times_s = np.r_[r_times_s[0] - beyond_s[::-1], r_times_s, r_times_s[-1] + beyond_s]
        smooth = gaussian_filter1d(respiration, 0.1 * rate_hz)
        low, high = np.percentile(smooth, [5, 95])
        return cls(r_times_s, times_s, (smooth - low) / (high - low), WAVE_HEIGHTS, (times_s, ecg))

    def beat_at(self, time_s: float) -> tuple[float, float]:
        """The cardiac phase, and the beat's vigour: about 1, and more after a long filling."""
        beat = int(np.searchsorted(self.r_times_s, time_s, side="right")) - 1
        before_s, start_s, end_s = self.r_times_s[beat - 1 : beat + 2]
        usual_s = (self.r_times_s[-1] - self.r_times_s[0]) / (len(self.r_times_s) - 1)
        # Systole lasts 541 - 2.2 HR ms (Chest 80:613, 1981), so diastole takes up nearly all of a change in rhythm.
        systole_s = min(0.5 - 0.0022 * 60 / (0.7 * usual_s + 0.3 * (start_s - before_s)), 0.65 * (end_s - start_s))
        phase = np.interp(time_s, [start_s, start_s + systole_s, end_s], [0, END_SYSTOLE, 1])
        return float(phase), float(((start_s - before_s) / usual_s) ** 0.4)

    def breath_at(self, times_s: Floats | float) -> Floats:
        return np.asarray(np.interp(times_s, self.breath_times_s, self.breath))

    def has_r_wave(self, start_s: float, end_s: float) -> bool:
        return bool(np.diff(np.searchsorted(self.r_times_s, [start_s, end_s]))[0])

    def ecg(self, rng: Generator, times_s: Floats) -> Floats:
        """Millivolts, with noise, mains hum and a baseline that wanders with the breath."""
        if self.recorded_ecg:
            return np.interp(times_s, *self.recorded_ecg)
        first, last = np.searchsorted(self.r_times_s, [times_s[0] - 0.5, times_s[-1] + 0.5])
        since_s = times_s[:, None, None] - self.r_times_s[first:last, None] - WAVES_S
        waves = np.exp(-0.5 * (since_s / WAVE_WIDTHS_S) ** 2).sum(1) @ self.wave_heights
        hum = 0.015 * np.sin(2 * np.pi * 50 * times_s)
        return waves + 0.12 * self.breath_at(times_s) + hum + rng.normal(0, 0.015, len(times_s))

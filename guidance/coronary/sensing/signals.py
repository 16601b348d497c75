"""The ECG and the respiration trace, reduced to what each frame needs of them."""

from collections import deque

import numpy as np

from guidance.coronary.sensing.ecg import RWaveDetector
from guidance.messages import Frame, Signal

R_WAVE_PRECISION_S = 0.01
SAME_BEAT_S = 0.25
FRESH_S = 0.3  # an older sample says little of now


class Signals:
    def __init__(self) -> None:
        self._detector = RWaveDetector()
        self._r_waves_s: deque[float] = deque(maxlen=64)
        self._last_r_s = -np.inf
        self._breaths: deque[tuple[float, float]] = deque(maxlen=20_000)

    def take(self, signal: Signal) -> None:
        if signal.kind == "respiration":
            finite = np.isfinite(signal.values)
            self._breaths += zip(signal.times_s[finite].tolist(), signal.values[finite].tolist(), strict=True)
        else:
            self._r_waves_s += (
                self._detector.feed(signal.times_s, signal.values) if signal.kind == "ecg" else signal.times_s.tolist()
            )

    def r_wave(self, frame: Frame, step_s: float) -> tuple[float, float] | None:
        """The age and precision of an R wave that no earlier frame has been told of."""
        found = (frame.time_s, 0.3 * step_s) if frame.r_wave else None
        while self._r_waves_s and not frame.time_s < self._r_waves_s[0] < frame.time_s + 5:
            time_s = self._r_waves_s.popleft()
            found = (time_s, R_WAVE_PRECISION_S) if 0 <= frame.time_s - time_s < 2 * FRESH_S else found
        if not found or abs(found[0] - self._last_r_s) < SAME_BEAT_S:
            return None
        self._last_r_s = found[0]
        return frame.time_s - found[0], found[1]

    def breath(self, time_s: float) -> float | None:
        """The trace at a frame's time."""
        values = []
        while self._breaths and not time_s < self._breaths[0][0] < time_s + 5:
            sample_s, value = self._breaths.popleft()
            if 0 <= time_s - sample_s < FRESH_S:
                values.append(value)
        return float(np.mean(values[len(values) // 2 :])) if values else None

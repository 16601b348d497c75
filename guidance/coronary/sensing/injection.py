"""Tells when contrast has arrived, from how much of the picture is opaque.

A catheter that swings with the heart draws new lines in every frame, but adds nothing to the total; contrast does.
"""

import cv2
import numpy as np

from guidance.arrays import Floats

# The rise over the run's dry frames, as a share of all that narrow structures and noise add up to.
DRY_RISE, WET_RISE = 0.035, 0.055
WET_FLUTTER = 3.0  # in noisy fluoroscopy the rise must also exceed its own usual flutter by this much
NEW_DOSE = 1.2  # noise that changes by this factor from one frame to the next
MOST_WAVER = 0.18  # of a rise that the breath alone may cause
LEAST_MM2 = 1.5
LONGEST_UNEXPLAINED_S = 5.0  # after which a rise with no vessels in it is taken for a new tool or a new dose
FIRST_LOOK_S = 3.0


class ContrastGauge:
    """One for each run."""

    def __init__(self) -> None:
        self.rise = 0.0
        self._amount_mm2 = self._grain = self._flutter = 0.0
        self._dry_mm2: float | None = None
        self._recognised = False  # the tracker has seen vessels in this run, so it would know them again
        self._age_s = self._unexplained_s = self._most_rise = 0.0

    def read(self, narrow: Floats, pixel_mm: float, grain: float) -> bool:
        """`narrow` is the attenuation of all that is less than about 6 mm wide; `grain` is any measure of noise."""
        rows, columns = (round(0.08 * side) for side in narrow.shape)
        inner = narrow[rows:-rows, columns:-columns]
        area_mm2, mean = inner.size * pixel_mm**2, cv2.mean(inner)[0]
        noise = float(np.median(inner[::3, ::3]))  # lines are too few to move it
        self._amount_mm2, scale_mm2 = area_mm2 * (mean - noise), 0.7 * (area_mm2 * mean + LEAST_MM2 / DRY_RISE)
        if self._dry_mm2 is None or (self.dry and not self._grain / NEW_DOSE < grain < self._grain * NEW_DOSE):
            self._dry_mm2 = self._amount_mm2
        self.rise, self._grain = (self._amount_mm2 - self._dry_mm2) / scale_mm2, grain
        self._most_rise = max(self._most_rise, self.rise)
        return self.rise > max(WET_RISE, WET_FLUTTER * self._flutter)

    @property
    def dry(self) -> bool:
        return self.rise < max(DRY_RISE, 0.65 * WET_FLUTTER * self._flutter)

    @property
    def unproven(self) -> bool:
        """No rise has yet shown that the run's first frames were dry."""
        return self._most_rise < WET_RISE and self._age_s < FIRST_LOOK_S

    def began_filled(self) -> None:
        self._dry_mm2 = 0.5 * self._amount_mm2

    def adapt(self, vessels_seen: bool, step_s: float) -> None:
        assert self._dry_mm2 is not None
        self._age_s += step_s
        self._unexplained_s = 0.0 if vessels_seen or self.dry else self._unexplained_s + step_s
        self._recognised |= vessels_seen
        # Breathing can raise the total past the threshold and lower it again.
        wavering = self._age_s > FIRST_LOOK_S and self._most_rise < MOST_WAVER
        empty = not vessels_seen and (
            self.dry or wavering or self._recognised or self._unexplained_s > LONGEST_UNEXPLAINED_S
        )
        if empty and not self.unproven:
            self._flutter += min(step_s, 0.5) * (min(abs(self.rise), WET_RISE) - self._flutter)
        if empty or self.rise < 0:
            memory_s = 0.2 if self.rise < -2 * self._flutter else 1.0
            self._dry_mm2 += min(step_s / memory_s, 0.5) * (self._amount_mm2 - self._dry_mm2)

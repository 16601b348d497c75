"""Where the contrast is: its front, its wash-out, an occlusion that stops it, and collaterals that go round."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from guidance.arrays import Floats
from guidance.geometry.tree import Side
from simulators.coronary.arteries import Arteries
from simulators.coronary.script import Injection
from simulators.coronary.shapes import smoothstep

OCCLUDED_MM = 30.0
COLLATERAL_SHARE = 0.35


class Circulation:
    def __init__(self, rng: Generator, arteries: Arteries, occluded: Side | None, collaterals: bool) -> None:
        self._arteries = arteries
        self._delay_s = arteries.from_ostium_mm / rng.uniform(130, 240)
        self._wash_out_s = rng.uniform(0.4, 0.9)
        self.past_occlusion_mm = np.full(len(arteries.points_mm), -1.0)
        self._collateral_delay_s = np.full(len(arteries.points_mm), np.inf)
        if occluded:
            path = arteries.main_path(occluded)
            cap = int(rng.uniform(0.25, 0.5) * len(path))
            self.past_occlusion_mm = arteries.downstream_mm(path[cap])
            if collaterals:
                far_mm = arteries.downstream_mm(path[np.searchsorted(self.past_occlusion_mm[path], OCCLUDED_MM)])
                backwards_s = rng.uniform(0.6, 1.0) + (far_mm.max() - far_mm) / rng.uniform(70, 130)
                self._collateral_delay_s = np.where(far_mm >= 0, backwards_s, np.inf)

    def filling(self, injections: Iterable[Injection], time_s: float) -> tuple[Floats, Floats]:
        """For each point, how full it is (0 to 1) and how opaque (1 for an ordinary injection)."""
        full, opaque = np.zeros((2, len(self._delay_s)))
        for injection in injections:
            since_s = time_s - injection.start_s
            if not 0 < since_s < injection.seconds + 6:
                continue
            own_side = self._arteries.on_left == (injection.side == "left")
            direct = own_side & (self.past_occlusion_mm < 0)
            delay_s = np.where(direct, self._delay_s, np.where(own_side, np.inf, self._collateral_delay_s))
            bolus = self.bolus(injection, since_s - delay_s) * np.where(direct, 1, COLLATERAL_SHARE)
            streaks = np.sin(self._arteries.from_ostium_mm / 6 - 9 * since_s) * np.sin(
                3.7 * since_s + self._delay_s * 9
            )
            full = np.maximum(full, bolus)
            opaque = np.maximum(opaque, bolus * injection.strength * (1 - injection.uneven * (0.5 + 0.5 * streaks)))
        return full, opaque

    def bolus(self, injection: Injection, since_arrival_s: Floats | float) -> Floats:
        leaving = smoothstep((since_arrival_s - injection.seconds) / self._wash_out_s)
        return smoothstep(since_arrival_s / 0.22) * (1 - leaving)

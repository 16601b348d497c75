"""Notices times that are not in seconds. Taken as seconds, they would begin a new run with every frame."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from guidance.errors import Refusal

PER_SECOND = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
LATEST_S = 1e12
LONGEST_STEP_S = {"frame": 3.0, "ecg": 0.2, "respiration": 1.5}  # between one and the next, in any real stream
SUSPECT_STEPS = 4  # in a row; fewer may be pauses, or a clock being set
FASTEST_CLOCK = 20  # as a multiple of ours
NANOSECONDS_AS_FRACTION = 1e9 / 2**32
CROWD = 4  # images in each second


def in_seconds(time_s: float) -> float:
    if abs(time_s) < LATEST_S:
        return time_s
    since_1970 = (f"{unit} since 1970" for unit, count in PER_SECOND.items() if 1e9 < time_s / count < 1e10)
    raise ValueError(f"{time_s:.0f} looks like {next(since_1970, 'microseconds or nanoseconds')}; send seconds")


class Steps:
    """Watches one stream's times for steps that are too long, and far longer than the wait for them."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._last_s, self._arrived_s = math.nan, math.inf
        self._suspect = 0

    def check(self, times_s: Sequence[float], arrived_s: float) -> None:
        steps = (later_s - earlier_s for earlier_s, later_s in pairwise([self._last_s, *times_s]))
        steps_s = [step_s for step_s in steps if abs(step_s) > 0]  # whole milliseconds may repeat, and the first is NaN
        waited_s, self._last_s, self._arrived_s = arrived_s - self._arrived_s, times_s[-1], arrived_s
        if not steps_s:
            return
        step_s, longest_s = median_low(steps_s), LONGEST_STEP_S[self._kind]
        suspect = step_s > max(longest_s, FASTEST_CLOCK * waited_s / len(steps_s))
        self._suspect = self._suspect + len(steps_s) if suspect else 0
        if self._suspect >= SUSPECT_STEPS:
            unit = next((unit for unit, count in PER_SECOND.items() if step_s / count <= longest_s), "nanoseconds")
            raise Refusal(f"{self._kind} times look like {unit}, since they leap ahead at every step; send seconds")


class Fractions:
    """Watches OpenIGTLink time stamps for a fraction that counts something larger than 2^-32 s.

    Nanoseconds put there crowd every image into the first quarter of its second, and microseconds more so.
    """

    def __init__(self) -> None:
        self._images: Counter[int] = Counter()  # in each of the last seconds, since one had a large fraction
        self._crowded = False

    def check(self, stamp_s: float) -> None:
        if stamp_s % 1 >= NANOSECONDS_AS_FRACTION:
            self._images.clear()
            self._crowded = False
        elif stamp_s:
            now = int(stamp_s)
            self._images = Counter(
                {second: self._images[second] + (second == now) for second in (now - 2, now - 1, now)}
            )
            self._crowded |= min(self._images[now - 2], self._images[now - 1]) > CROWD
        if self._crowded:
            raise Refusal(
                "its time stamp's fraction is missing, or is in nanoseconds, microseconds or milliseconds; "
                "send it in units of 2^-32 s"
            )

"""When a run's frames were taken, from what its file states."""

import re

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal

STEPS_S = (0.0004, 3.0)  # between frames, from a high-speed camera to a slow subtraction run
SECONDS_IN = {
    "|s|secs?|seconds?": 1.0,
    "ms|msecs?|milli ?(secs?|seconds?)": 1e-3,
    r"(u|μ|\\u00b5|micro ?)(s|secs?|seconds?)": 1e-6,
    "ns|nsecs?|nanoseconds?": 1e-9,
    "min|minutes?": 60.0,
}


def in_seconds(times: Floats, unit: str) -> Floats | str:
    """Or why they cannot be."""
    for pattern, seconds in SECONDS_IN.items():
        if re.fullmatch(pattern, unit.strip().casefold()):
            return times * seconds
    return f"its unit of time is {unit[:20]!r}, which is not understood"


def checked(times_s: Floats | str) -> Floats:
    """From zero. Refuses times that no run has, and a reader's reason for having none."""
    if fault := times_s if isinstance(times_s, str) else _fault(times_s):
        raise Refusal(f"{fault}; give its frame rate with --fps")
    since_s = np.subtract(times_s, times_s[0])
    # To the last bit as its frame rate gives them, or a file and its array could be tracked differently.
    paced_s = np.arange(len(since_s)) / round((len(since_s) - 1) / since_s[-1], 3) if since_s[-1] else since_s
    return paced_s if np.abs(paced_s - since_s).max() < 1e-9 else since_s


def _fault(times_s: Floats) -> str | None:
    if not np.isfinite(times_s).all():
        return f"frame {np.isfinite(times_s).argmin()} has no time, and others have"
    steps_s = np.diff(times_s)
    if (steps_s <= 0).any():
        return f"the time of frame {(steps_s <= 0).argmax() + 1} is not after that of the frame before"
    if len(steps_s) and (step_s := np.median(steps_s)) > STEPS_S[1]:
        return f"its frames are {step_s:.4g} s apart, as when milliseconds are given for seconds"
    if len(steps_s) and step_s < STEPS_S[0]:
        return f"its frames are {1000 * step_s:.4g} ms apart, as when seconds are given for milliseconds"
    return None


def is_increasing(times_s: Floats) -> bool:
    return bool(np.isfinite(times_s).all() and (np.diff(times_s) > 0).all())


def places_by_number(numbers: Floats) -> Floats | None:
    """Where frames that are numbered in order lie in their run, if the numbers show that some are missing."""
    steps = np.diff(numbers)
    if len(steps) < 2 or not is_increasing(numbers) or np.median(steps) != steps.min() or not np.ptp(steps):
        return None
    return (numbers - numbers[0]) / steps.min() if not (steps % steps.min()).any() else None

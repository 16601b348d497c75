"""Ways in which real C-arms, grabbers and networks misbehave, as changes to a C-arm's script."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from guidance.errors import Refusal
from guidance.messages import Frame
from simulators.carm import Half, Stall, Step

EVERY = 20  # frames from one strike of a fault to the next, on average
CLOCK_JUMP_S = 3600.0

Strikes = Callable[[], bool]
Fault = Callable[[Iterable[Step], Strikes], Iterator[Step]]


def _instead(change: Callable[[Frame], Sequence[Step]]) -> Fault:
    def fault(script: Iterable[Step], strikes: Strikes) -> Iterator[Step]:
        for step in script:
            yield from change(step) if isinstance(step, Frame) and strikes() else [step]

    return fault


def _toggling(change: Callable[[Frame], Frame]) -> Fault:
    """Each strike starts or ends a spell in which every frame is changed."""

    def fault(script: Iterable[Step], strikes: Strikes) -> Iterator[Step]:
        active = False
        for step in script:
            active ^= isinstance(step, Frame) and step.view == 0 and strikes()
            yield change(step) if active and isinstance(step, Frame) else step

    return fault


def _reordering(script: Iterable[Step], strikes: Strikes) -> Iterator[Step]:
    delayed: list[Step] = []
    for step in script:
        if isinstance(step, Frame) and not delayed and strikes():
            delayed = [step]
        else:
            yield from [step, *delayed] if isinstance(step, Frame) else [*delayed, step]
            delayed = []
    yield from delayed


def _halved(frame: Frame) -> Frame:
    """The same field of view in half as many pixels each way."""
    pixels = cv2.resize(frame.pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    pitch_mm, centre_px = frame.geometry.pixel_mm, frame.geometry.centre_px
    changes = {
        "pixel_mm": pitch_mm and (2 * pitch_mm[0], 2 * pitch_mm[1]),
        "centre_px": centre_px and (centre_px[0] / 2 - 0.25, centre_px[1] / 2 - 0.25),
    }
    return replace(frame, pixels=pixels, geometry=frame.geometry.model_copy(update=changes))


FAULTS: dict[str, Fault] = {
    "drops": _instead(lambda frame: []),
    "duplicates": _instead(lambda frame: [frame, frame]),
    "reordering": _reordering,
    "clock-jump": _toggling(lambda frame: replace(frame, time_s=frame.time_s + CLOCK_JUMP_S)),
    "half-message": _instead(lambda frame: [Half(frame)]),
    "stall": _instead(lambda frame: [Stall(1.5), frame]),  # long enough for the overlay to be withdrawn
    "burst": _instead(lambda frame: [Stall(0.3), frame]),
    "resize": _toggling(_halved),
}


def with_faults(script: Iterable[Step], names: Sequence[str], every: int = EVERY, seed: int = 0) -> Iterable[Step]:
    random = np.random.default_rng(seed)
    for name in names:
        if name not in FAULTS:
            raise Refusal(f"there is no fault called {name}; there are {', '.join(FAULTS)}")
        script = FAULTS[name](script, lambda: random.random() < 1 / every)
    return script

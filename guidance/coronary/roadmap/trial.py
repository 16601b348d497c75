"""Takes a new roadmap through the frames just past, so that it has learnt the heartbeat before it is shown."""

from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guidance.coronary.model.vessels import Vessels
from guidance.coronary.overlay import estimate
from guidance.coronary.registration import Registration
from guidance.coronary.roadmap.trimming import Trimmer
from guidance.coronary.sensing.scene import Sight

EFFORT, SEARCH_EFFORT = 4, 2  # for each frame that arrives, in units of following one frame
MOST_SEARCHES = 6
SOUND = 0.15  # the chance that its lock is right; low, since it is this very picture's tree and is yet to be trimmed
NEARLY_FULL, EARLY_S = 0.7, 0.3


class Moment(NamedTuple):
    """A frame with contrast, as it was given to the roadmap then in use."""

    sight: Sight
    step_s: float
    r_wave: tuple[float, float] | None

    @classmethod
    def of(cls, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> "Moment":
        # Only the frame's shape is needed from here on, and its pixels may be megabytes.
        hollow = replace(sight.frame, pixels=np.broadcast_to(np.uint8(0), sight.frame.pixels.shape))
        evidence = sight.evidence if sight.contrast else sight.evidence.naive()
        return cls(replace(sight, frame=hollow, contrast=True, evidence=evidence), step_s, r_wave)


def lessons(history: Sequence[Moment]) -> deque[Moment]:
    """The frames to learn from, for a roadmap taken from the last one. They begin with an early one most like it."""
    taken = history[-1].sight
    full = [index for index, moment in enumerate(history) if moment.sight.rise >= NEARLY_FULL * taken.rise]
    early_s = history[min(full, default=-1)].sight.frame.time_s + EARLY_S
    early = [index for index in full if history[index].sight.frame.time_s <= early_s] or [len(history) - 1]
    lines = taken.evidence.levels[-1].across
    first = max(early, key=lambda index: float(np.vdot(history[index].sight.evidence.levels[-1].across, lines)))
    return deque(list(history)[first:])


def sound(registration: Registration) -> bool:
    lock = registration.lock
    return bool(lock and lock.tracking and lock.identity.chance > SOUND)


class Trial:
    def __init__(self, vessels: Vessels, moments: deque[Moment], taken_s: float, rival: Registration | None) -> None:
        """Frames that come later are to be appended to `moments`."""
        self.registration, self.trimmer = Registration(vessels), Trimmer(vessels)
        if rival:
            self.registration.rhythm = deepcopy(rival.rhythm)
            self.registration.rhythm.restart()
        self.learnt_s = 0.0
        self._filled_s = taken_s - EARLY_S  # before this, an empty line may be a vessel that has yet to fill
        self._moments, self._searches = moments, 0

    def work(self) -> None:
        effort = EFFORT
        while self._moments and effort > 0:
            sight, step_s, r_wave = self._moments.popleft()
            effort -= 1 if self.sound else SEARCH_EFFORT
            self.registration.track([sight], step_s, r_wave)
            self.registration.settle()
            self._searches += not self.sound
            if self.sound:
                self.learnt_s += step_s
            if self.sound and sight.frame.time_s > self._filled_s:
                self.trimmer.hear(estimate(self.registration, [sight], 0.0, False), sight, step_s)

    @property
    def sound(self) -> bool:
        return sound(self.registration)

    @property
    def caught_up(self) -> bool:
        return self.sound and not self._moments

    @property
    def over(self) -> bool:
        return self.caught_up or self._searches > MOST_SEARCHES + 8 * self.learnt_s

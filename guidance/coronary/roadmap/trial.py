"""Takes a new roadmap through the few frames that came while it was being made, before it is shown."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.overlay import estimate
from guidance.coronary.registration import Registration
from guidance.coronary.roadmap.heritage import Heritage
from guidance.coronary.roadmap.trimming import Trimmer
from guidance.coronary.sensing.scene import Sight

EFFORT, SEARCH_EFFORT = 3, 2  # for each frame that arrives, in units of following one frame
MOST_SEARCHES = 4
SOUND = 0.15  # the chance that its lock is right; low, since it is this very picture's tree and is yet to be trimmed


class Moment(NamedTuple):
    """A frame with contrast, as it was given to the roadmap then in use."""

    sight: Sight
    step_s: float
    r_wave: tuple[float, float] | None

    @classmethod
    def of(cls, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> "Moment":
        evidence = sight.evidence if sight.contrast else sight.evidence.naive()
        return cls(replace(sight, contrast=True, evidence=evidence), step_s, r_wave)


def sound(registration: Registration) -> bool:
    lock = registration.lock
    return bool(lock and lock.tracking and lock.identity.chance > SOUND)


class Trial:
    def __init__(self, vessels: Vessels, trimmer: Trimmer, moments: deque[Moment], heritage: Heritage | None) -> None:
        """`moments` begins with the frame that the roadmap was taken from; later ones are to be appended to it."""
        model = MotionModel(vessels, captured=heritage.weights if heritage else None)
        self.registration = Registration(vessels, model)
        self.trimmer, self._moments, self._searches = trimmer, moments, 0
        if heritage:
            self.registration.rhythm = heritage.rhythm
            self.registration.begin(heritage, after_gap=False)
            moments.popleft()

    def work(self) -> None:
        effort = EFFORT
        while self._moments and effort > 0:
            sight, step_s, r_wave = self._moments.popleft()
            effort -= 1 if self.sound else SEARCH_EFFORT
            self.registration.track([sight], step_s, r_wave)
            self.registration.settle()
            self._searches += not self.sound
            if self.sound:
                self.trimmer.hear(estimate(self.registration, [sight], 0.0, False), sight, step_s)

    @property
    def sound(self) -> bool:
        return sound(self.registration)

    @property
    def caught_up(self) -> bool:
        return self.sound and not self._moments

    @property
    def over(self) -> bool:
        return self.caught_up or self._searches > MOST_SEARCHES

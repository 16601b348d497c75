"""Keeps one view's lessons, and turns them and a frame's landmarks into a measurement."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.matrices import apply, invert
from guidance.coronary.coasting.measurement import LandmarkMeasurement
from guidance.coronary.coasting.responses import Lesson, Responses, reading_covariance, regress
from guidance.coronary.model import state
from guidance.coronary.model.motion import BREATHING, SYSTOLE
from guidance.coronary.model.projection import Projection, VesselMeasurement
from guidance.coronary.sensing.scene import Sight

MOST_LESSONS = 90
LEAST_LESSONS = 4
REGRESS_EVERY = 3  # lessons, for as long as they keep coming
PARALLAX = 0.07  # along each axis: the spine is about 75 mm from the heart, which is 750 mm from the source
REREAD = [SYSTOLE, BREATHING]
REREAD_SPREAD = np.array([1.0, 5.0])  # how far those weights may have moved since their frame


class Guide:
    """The landmarks of one view. The last one is the respiration signal, which the table does not carry."""

    def __init__(self, lessons: Iterable[Lesson] = ()) -> None:
        self._lessons = deque(lessons, maxlen=MOST_LESSONS)
        self._responses: Responses | None = None
        self._unheeded = 0  # lessons since the last regression
        self._fields = np.zeros((0, 0))
        self.origin = np.zeros(3)  # the window's table, less the moves that the background has shown

    def learn(self, sight: Sight, weights: Floats, worth: float, shown: VesselMeasurement) -> None:
        potential = shown.potential - shown.information[:, :2] @ sight.survey().carried_mm
        self._lessons.append(
            Lesson(
                weights,
                shown.information.astype(np.float32),
                potential,
                sight.survey().landmarks,
                sight.panned_mm,
                worth,
            )
        )

    def adopt(self, projection: Projection, shared: Floats, origin: Floats) -> None:
        """Take the window's present idea of the patient, in whose terms the lessons will be read."""
        self._fields, self.origin = projection.responses(shared, origin), origin
        self._unheeded += 1

    def measurement(self, sight: Sight, beat: state.Beat, table: slice, learning: bool) -> LandmarkMeasurement | None:
        if len(self._lessons) < LEAST_LESSONS:
            return None
        if self._responses is None or self._unheeded >= (REGRESS_EVERY if learning else 1):
            self._responses, self._unheeded = regress(self.reread(), self.origin[:2]), 0
        readings, responses = sight.survey().landmarks, self._responses
        used = np.flatnonzero((responses.generation == readings.generation) & readings.found)
        if not len(used):
            return None
        carried = (used < len(readings.generation) - 1).astype(float)
        return LandmarkMeasurement(
            responses.slopes[used],
            responses.doubt[used],
            responses.scatter[used, None, None] * reading_covariance(readings.information[used]),
            readings.position_mm[used] + carried[:, None] * sight.survey().carried_mm,
            carried,
            beat,
            sight.delay_s,
            table,
            int(np.count_nonzero(responses.generation)),
        )

    def parallax_mm(self, sight: Sight) -> float:
        """The background lies at another depth than the heart, so a pan moves the two by different amounts."""
        return PARALLAX * float(np.hypot(*sight.panned_mm - self._lessons[-1].panned_mm)) if self._lessons else 0.0

    def reread(self) -> list[Lesson]:
        """The lessons, with each one's contraction and breath read anew from its vessels.

        As the window learns, it trades shape, table, breath and the contraction's unit against each other, so the
        values that it had at the time are not comparable from one lesson to the next.
        """
        weights, moved = np.array([lesson.weights for lesson in self._lessons]), self._fields[REREAD]
        single = moved.astype(np.float32)
        rows = np.array([single @ lesson.information for lesson in self._lessons], float)
        pull = np.array([lesson.potential for lesson in self._lessons]) @ moved.T
        pull -= np.einsum("tfk,tk->tf", rows, weights @ self._fields)
        weights[:, REREAD] += apply(invert(rows @ moved.T + np.diag(REREAD_SPREAD**-2)), pull)
        return [lesson._replace(weights=row) for lesson, row in zip(self._lessons, weights, strict=True)]

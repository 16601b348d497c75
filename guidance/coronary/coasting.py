"""Moves the tree by what stays visible when the contrast has gone.

While vessels are seen, each landmark (a patch of the background, or the respiration signal) is regressed on the
heartbeat and breath that they reveal. Afterwards the regression runs backwards, as a measurement for the window. No
landmark needs to be recognised: a catheter turns out to tell of the beat, the diaphragm of the breath, and a rib only
of the table, so the tree follows all three and is drawn to none.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.model import state
from guidance.coronary.model.motion import BREATHING, HARMONICS, SYSTOLE
from guidance.coronary.model.projection import Projection, VesselMeasurement, field_weights
from guidance.coronary.sensing.scene import Sight
from guidance.estimation.window import Normal
from guidance.imaging.patches import Readings

MOST_LESSONS = 90
LEAST_LESSONS = 4
REGRESS_EVERY = 3  # lessons, for as long as they keep coming
FIELD_SPREAD = np.array([1e3, 4.0, 0.7, 0.7, 0.4, 0.4, 1.0])  # of a landmark's response to each field, in mm
REREAD = [SYSTOLE, BREATHING]
REREAD_SPREAD = np.array([1.0, 5.0])  # how far those weights may have moved since their frame
FLOOR_MM = 0.2
SHARED_ERROR = 3.0  # landmarks on one catheter or one diaphragm err together
REPEATED_ERROR = 2.0  # and each errs alike in neighbouring frames
LEAST_BEAT_MM = 0.3
TABLE_DOUBT_MM = 0.5


class Lesson(NamedTuple):
    weights: Floats  # of the fields, as the window had them then
    information: Floats  # what the vessels said of the image coefficients, with the table's moves taken out
    potential: Floats
    readings: Readings
    worth: float


class Responses(NamedTuple):
    slopes: Floats  # (landmarks, 2, fields)
    doubt: Floats  # (landmarks, 2 * fields, 2 * fields): the slopes' covariance
    scatter: Floats  # (landmarks,): how much larger the errors are than the readings claim
    generation: Ints  # 0 for a landmark that has taught nothing


class Guide:
    """The landmarks of one view. The last one is the respiration signal, which the table does not carry."""

    def __init__(self, lessons: Iterable[Lesson] = ()) -> None:
        self._lessons = deque(lessons, maxlen=MOST_LESSONS)
        self._responses: Responses | None = None
        self._unheeded = 0  # lessons since the last regression
        self._fields = np.zeros((len(FIELD_SPREAD), 0))
        self.origin = np.zeros(3)  # the window's table, less the moves that the background has shown

    def learn(self, sight: Sight, weights: Floats, worth: float, shown: VesselMeasurement) -> None:
        potential = shown.potential - shown.information[:, :2] @ sight.survey().carried_mm
        self._lessons.append(
            Lesson(weights, shown.information.astype(np.float32), potential, sight.survey().landmarks, worth)
        )

    def adopt(self, projection: Projection, shared: Floats, origin: Floats) -> None:
        """Take the window's present idea of the patient, in whose terms the lessons will be read."""
        self._fields, self.origin = projection.responses(shared, origin), origin
        self._unheeded += 1

    def measurement(self, sight: Sight, beat: state.Beat, table: slice, learning: bool) -> "LandmarkMeasurement | None":
        if len(self._lessons) < LEAST_LESSONS:
            return None
        if self._responses is None or self._unheeded >= (REGRESS_EVERY if learning else 1):
            self._responses, self._unheeded = _regress(self.reread(), self.origin[:2]), 0
        readings, responses = sight.survey().landmarks, self._responses
        used = np.flatnonzero((responses.generation == readings.generation) & readings.found)
        if not len(used):
            return None
        carried = (used < len(readings.generation) - 1).astype(float)
        return LandmarkMeasurement(
            responses.slopes[used],
            responses.doubt[used],
            responses.scatter[used, None, None] * _covariance(readings.information[used]),
            readings.position_mm[used] + carried[:, None] * sight.survey().carried_mm,
            carried,
            beat,
            sight.delay_s,
            table,
            int(np.count_nonzero(responses.generation)),
        )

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
        weights[:, REREAD] += _apply(_invert(rows @ moved.T + np.diag(REREAD_SPREAD**-2)), pull)
        return [lesson._replace(weights=row) for lesson, row in zip(self._lessons, weights, strict=True)]


def _regress(lessons: Sequence[Lesson], origin_mm: Floats) -> Responses:
    design, fields = np.array([lesson.weights for lesson in lessons]), len(FIELD_SPREAD)
    seen = Readings(*map(np.array, zip(*(lesson.readings for lesson in lessons), strict=True)))
    observed_mm, generation, precision = seen.position_mm, seen.generation[-1], _invert(_covariance(seen.information))
    worth = np.array([lesson.worth for lesson in lessons])[:, None] * (seen.generation == generation) * seen.found
    count = worth.sum(axis=0)
    place_mm = np.einsum("tl,tla->la", worth, observed_mm) / np.maximum(count, 1e-9)[:, None]
    observed_mm = observed_mm - place_mm

    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    stiffness = np.diag(np.tile(FIELD_SPREAD**-2, 2))
    weight, scatter = worth, np.full(len(count), 2.0)
    for _ in range(3):
        scaled = (weight / (REPEATED_ERROR * scatter))[..., None, None] * precision
        normal = (scaled.reshape(len(design), -1).T @ products).reshape(-1, 2, 2, fields, fields)
        doubt = np.linalg.inv(normal.transpose(0, 1, 3, 2, 4).reshape(-1, 2 * fields, 2 * fields) + stiffness)
        pull = (_apply(scaled, observed_mm).reshape(len(design), -1).T @ design).reshape(-1, 2 * fields, 1)
        slopes = (doubt @ pull).reshape(-1, 2, fields)
        miss = observed_mm - (slopes @ design.T).transpose(2, 0, 1)
        squared = (miss * _apply(precision, miss)).sum(axis=2)
        scatter = np.maximum(((weight * squared).sum(axis=0) + 8) / (weight.sum(axis=0) + 4), 1.0)
        weight = worth / (1 + squared / (6 * scatter))
    slopes[:, :, 0] += place_mm
    slopes[:-1, :, 0] -= origin_mm
    # Twenty ribs that each seem to beat a little would outvote the one catheter that does.
    still = np.linalg.norm(slopes[:, :, SYSTOLE], axis=1) * design[:, SYSTOLE].std() < LEAST_BEAT_MM
    slopes[still, :, 0] += slopes[still, :, SYSTOLE:BREATHING] @ design[:, SYSTOLE:BREATHING].mean(axis=0)
    slopes[still, :, SYSTOLE:BREATHING] = 0
    return Responses(slopes, doubt, scatter, generation * (count >= 0.3 * len(lessons)))


@dataclass(eq=False)
class LandmarkMeasurement:
    slopes: Floats
    doubt: Floats
    noise: Floats
    observed_mm: Floats
    carried: Floats  # 1 for a landmark that moves with the table
    beat: state.Beat
    delay_s: float
    table: slice
    taught: int  # how many landmarks could have been found

    def __post_init__(self) -> None:
        self.trust = np.ones(len(self.slopes))
        self._precision = np.zeros_like(self.noise)  # until `settle`

    def settle(self, frame: Floats, covariance: Floats) -> tuple[Floats, float]:
        """The state that these landmarks and a prediction agree on, and the share of all known ones that agree.

        It also fixes each landmark's weight, so that one which has jumped to something else is not heard.
        """
        weights = np.kron(np.eye(2), field_weights(frame, self.beat, self.delay_s)[0])
        unsure = (1 - self.beat.certainty**2) / 2 @ np.square(self.slopes[:, :, HARMONICS]).transpose(0, 2, 1)
        total = self.noise + weights @ self.doubt @ weights.T + unsure[:, :, None] * np.eye(2)
        self._precision = _invert(SHARED_ERROR * total)
        miss, jacobian = self._linear(frame)
        squared = (miss * _apply(_invert(total + jacobian @ covariance @ jacobian.transpose(0, 2, 1)), miss)).sum(
            axis=1
        )
        stiffness = np.linalg.inv(covariance)
        for _ in range(3):
            self.trust = (1 + squared / 12) ** -2
            information, gradient = self._normal(miss, jacobian)
            step = np.linalg.solve(information + stiffness, gradient)
            left = miss - jacobian @ step
            squared = SHARED_ERROR * (left * _apply(self._precision, left)).sum(axis=1)
        return frame + step, float(self.trust.sum() / self.taught)

    def lasting(self, frame: Floats) -> Floats:
        """A covariance of the state, for the errors that the window averages away and should not.

        A landmark that was learnt amiss errs alike for seconds on end. The size is what one frame alone leaves
        unknown, and more where the landmarks disagree.
        """
        miss, jacobian = self._linear(frame)
        spread = np.full(state.SIZE, 1e-4)
        spread[state.CONTRACTION], spread[state.BREATH] = self.beat.covariance[1, 1] ** 0.5, state.BREATH_MM
        spread[self.table.start : self.table.start + 2] = TABLE_DOUBT_MM
        covariance = np.linalg.inv(self._normal(miss, jacobian)[0] + np.diag(spread**-2))
        moving = jacobian[..., [state.CONTRACTION, state.BREATH]] * np.sqrt(
            covariance.diagonal()[[state.CONTRACTION, state.BREATH]]
        )
        say = (moving * (self._precision @ moving)).sum(axis=(1, 2))
        squared = np.minimum(SHARED_ERROR * (miss * _apply(self._precision, miss)).sum(axis=1), 30)
        return covariance * (1 + say @ squared / (3 * say.sum() + 1e-9))

    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        information, gradient = self._normal(*self._linear(frame))
        normal.frame[:] += information
        normal.frame_gradient[:] += gradient

    def _linear(self, frame: Floats) -> tuple[Floats, Floats]:
        weights, turning = field_weights(frame, self.beat, self.delay_s)
        jacobian = np.zeros((len(self.slopes), 2, state.SIZE))
        jacobian[..., state.PHASE] = self.slopes[..., HARMONICS] @ turning
        jacobian[..., state.CONTRACTION] = self.slopes[..., SYSTOLE]
        jacobian[..., state.BREATH] = self.slopes[..., BREATHING]
        jacobian[:, 0, self.table.start] = jacobian[:, 1, self.table.start + 1] = self.carried
        return self.observed_mm - self.slopes @ weights - self.carried[:, None] * frame[self.table][:2], jacobian

    def _normal(self, miss: Floats, jacobian: Floats) -> tuple[Floats, Floats]:
        weighted = (self.trust[:, None, None] * self._precision @ jacobian).reshape(-1, state.SIZE)
        return weighted.T @ jacobian.reshape(-1, state.SIZE), weighted.T @ miss.ravel()


def _covariance(information: Floats) -> Floats:
    return _invert(information + 1e-3 * np.eye(2)) + FLOOR_MM**2 * np.eye(2)


def _invert(matrices: Floats) -> Floats:
    """Symmetric 2x2 matrices, by formula: many times quicker than LAPACK at this size."""
    determinant = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2
    return matrices[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]]) / determinant[..., None, None]


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    return matrices[..., 0] * vectors[..., :1] + matrices[..., 1] * vectors[..., 1:]

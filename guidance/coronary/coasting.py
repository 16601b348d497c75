"""Moves the tree by what stays visible when the contrast has gone.

While vessels are seen, each landmark (a patch of the background, or the respiration signal) is regressed on the
heartbeat and breath that they reveal. Afterwards the regression runs backwards, as a measurement for the window. No
landmark needs to be recognised: a catheter turns out to tell of the beat, the diaphragm of the breath, and a rib only
of the table, so the tree follows all three and is drawn to none.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.model import state
from guidance.coronary.model.motion import BREATHING, HARMONICS, SYSTOLE
from guidance.coronary.model.projection import field_weights
from guidance.coronary.sensing.scene import Sight
from guidance.estimation.window import Normal
from guidance.imaging.patches import Readings

MOST_LESSONS = 90
LEAST_LESSONS = 4
FIELD_SPREAD = np.array([1e3, 4.0, 0.7, 0.7, 0.4, 0.4, 1.5])  # of a landmark's response to each field, in mm
FLOOR_MM = 0.2
SHARED_ERROR = 3.0  # landmarks on one catheter or one diaphragm err together, and from frame to frame
LEAST_BEAT_MM = 0.3
SEATED_MM = 7.0  # a moving landmark this near the ostium is the catheter's tip


class Lesson(NamedTuple):
    weights: Floats  # of the fields
    table_mm: Floats
    readings: Readings
    generation: Ints
    worth: float


class Responses(NamedTuple):
    slopes: Floats  # (landmarks, 2, fields)
    doubt: Floats  # (landmarks, 2 * fields, 2 * fields): the slopes' covariance
    scatter: Floats  # (landmarks,): how much larger the errors are than the readings claim
    generation: Ints  # 0 for a landmark that has taught nothing


class Guide:
    """The landmarks of one view. The last one is the respiration signal, which the table does not carry."""

    def __init__(self) -> None:
        self._lessons: deque[Lesson] = deque(maxlen=MOST_LESSONS)
        self._responses: Responses | None = None
        self._seats = np.zeros((0, len(FIELD_SPREAD), 2))
        self._swing: deque[tuple[Readings, Floats]] = deque(maxlen=16)
        self.origin_mm = np.zeros(2)  # of the table's shift; a run that recalls this view moves it

    def watch(self, sight: Sight) -> None:
        """Take any frame without contrast, to know which landmarks move at all."""
        self._swing.append((sight.landmarks, sight.panned_mm))

    def learn(self, sight: Sight, weights: Floats, worth: float, table_mm: Floats, ostia: Floats) -> None:
        """`ostia` (ostia, fields, 2) is where each ostium lies, less the table's shift, for each unit of each field."""
        self._lessons.append(Lesson(weights, table_mm - self.origin_mm, sight.landmarks, sight.generation, worth))
        self._seats, self._responses = ostia.copy(), None
        self._seats[:, 0] += self.origin_mm

    def measurement(self, sight: Sight, beat: state.Beat, table: slice) -> "LandmarkMeasurement | None":
        readings, generation = sight.landmarks, sight.generation
        if len(self._lessons) < LEAST_LESSONS:
            return None
        if self._responses is None:
            self._responses = self._regress()
        responses = self._responses
        used = np.flatnonzero((responses.generation == generation) & (readings.information[:, 0, 0] > 0))
        if not len(used):
            return None
        carried = (used < len(generation) - 1).astype(float)
        observed_mm = readings.position_mm[used] + carried[:, None] * self.origin_mm
        noise = responses.scatter[used, None, None] * _covariance(readings.information[used])
        return LandmarkMeasurement(
            responses.slopes[used],
            responses.doubt[used],
            noise,
            observed_mm,
            carried,
            beat,
            sight.delay_s,
            table,
            int(np.count_nonzero(responses.generation)),
        )

    def _regress(self) -> Responses:
        lessons, fields = self._lessons, len(FIELD_SPREAD)
        generation = lessons[-1].generation
        design = np.array([lesson.weights for lesson in lessons])
        observed_mm = np.array([lesson.readings.position_mm for lesson in lessons])
        observed_mm[:, :-1] -= np.array([lesson.table_mm for lesson in lessons])[:, None]
        information = np.array([lesson.readings.information for lesson in lessons])
        worth = np.array([lesson.worth * (lesson.generation == generation) for lesson in lessons])
        worth = worth * (information[..., 0, 0] > 0)
        precision = _invert(_covariance(information))
        count = worth.sum(axis=0)
        place_mm = np.einsum("tl,tla->la", worth, observed_mm) / np.maximum(count, 1e-9)[:, None]
        mean, spread, seated = self._prior(place_mm)

        products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
        stiffness = np.tile(spread**-2, 2)[:, :, None] * np.eye(2 * fields)
        weight, scatter = worth, np.full(len(count), 2.0)
        for _ in range(3):
            scaled = (weight / (SHARED_ERROR * scatter))[..., None, None] * precision
            normal = (scaled.reshape(len(design), -1).T @ products).reshape(-1, 2, 2, fields, fields)
            doubt = np.linalg.inv(normal.transpose(0, 1, 3, 2, 4).reshape(-1, 2 * fields, 2 * fields) + stiffness)
            miss = observed_mm - (mean @ design.T).transpose(2, 0, 1)
            pull = (_apply(scaled, miss).reshape(len(design), -1).T @ design).reshape(-1, 2 * fields, 1)
            slopes = mean + (doubt @ pull).reshape(-1, 2, fields)
            miss = observed_mm - (slopes @ design.T).transpose(2, 0, 1)
            squared = (miss * _apply(precision, miss)).sum(axis=2)
            scatter = np.maximum(((weight * squared).sum(axis=0) + 8) / (weight.sum(axis=0) + 4), 1.0)
            weight = worth / (1 + squared / (6 * scatter))
        # Twenty ribs that each seem to beat a little would outvote the one catheter that does.
        beat_mm = np.linalg.norm(slopes[:, :, SYSTOLE], axis=1) * design[:, SYSTOLE].std()
        still = (beat_mm < LEAST_BEAT_MM) & ~seated
        slopes[still, :, 0] += slopes[still, :, SYSTOLE:BREATHING] @ design[:, SYSTOLE:BREATHING].mean(axis=0)
        slopes[still, :, SYSTOLE:BREATHING] = 0
        taught = (count >= 0.3 * len(lessons)) | (seated & (count > 1))
        return Responses(slopes, doubt, scatter, generation * taught)

    def _prior(self, place_mm: Floats) -> tuple[Floats, Floats, Floats]:
        """Contrast hides the catheter's tip during most lessons, but it is known to ride on the ostium."""
        mean = np.zeros((len(place_mm), 2, len(FIELD_SPREAD)))
        mean[:, :, 0] = place_mm
        spread, seated = np.tile(FIELD_SPREAD, (len(place_mm), 1)), np.zeros(len(place_mm), bool)
        if len(self._swing) < 4:
            return mean, spread, seated
        track_mm = np.array([readings.position_mm - panned_mm for readings, panned_mm in self._swing])
        found = np.array([readings.information[:, 0, 0] > 0 for readings, _ in self._swing]).mean(axis=0) > 0.7
        swing_mm = np.sqrt(track_mm.var(axis=0).sum(axis=1))
        for seat in self._seats:
            near = np.linalg.norm(place_mm - seat[0] - 0.3 * seat[SYSTOLE], axis=1) < SEATED_MM
            riding = near & found & (swing_mm > max(0.15 * np.linalg.norm(seat[SYSTOLE]), 0.4))
            riding[-1] = False
            mean[riding, :, 1:], seated = seat[1:].T, seated | riding
            spread[riding, 1:] *= 0.15
        return mean, spread, seated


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
        self._precision: Floats | None = None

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
        assert self._precision is not None, "settle() comes first"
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

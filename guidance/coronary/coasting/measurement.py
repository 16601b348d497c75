"""What one frame's landmarks say of the beat, the breath and the table."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.matrices import apply, invert
from guidance.coronary.model import state
from guidance.coronary.model.motion import BREATHING, HARMONICS, SYSTOLE
from guidance.coronary.model.projection import field_weights
from guidance.estimation.window import Normal

SHARED_ERROR = 3.0  # landmarks on one catheter or one diaphragm err together
TABLE_DOUBT_MM = 0.5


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
        self.trust, self.information = np.ones(len(self.slopes)), np.zeros((state.SIZE, state.SIZE))
        self._precision = np.zeros_like(self.noise)  # until `settle`

    def settle(self, frame: Floats, covariance: Floats) -> tuple[Floats, float]:
        """The state that these landmarks and a prediction agree on, and the share of all known ones that agree.

        It also fixes each landmark's weight, so that one which has jumped to something else is not heard.
        """
        weights = np.kron(np.eye(2), field_weights(frame, self.beat, self.delay_s)[0])
        unsure = (1 - self.beat.certainty**2) / 2 @ np.square(self.slopes[:, :, HARMONICS]).transpose(0, 2, 1)
        total = self.noise + weights @ self.doubt @ weights.T + unsure[:, :, None] * np.eye(2)
        self._precision = invert(SHARED_ERROR * total)
        miss, jacobian = self._linear(frame)
        squared = (miss * apply(invert(total + jacobian @ covariance @ jacobian.transpose(0, 2, 1)), miss)).sum(axis=1)
        stiffness = np.linalg.inv(covariance)
        for _ in range(3):
            self.trust = (1 + squared / 12) ** -2
            self.information, gradient = self._normal(miss, jacobian)
            step = np.linalg.solve(self.information + stiffness, gradient)
            left = miss - jacobian @ step
            squared = SHARED_ERROR * (left * apply(self._precision, left)).sum(axis=1)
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
        covariance = np.linalg.inv(self.information + np.diag(spread**-2))
        moving = jacobian[..., [state.CONTRACTION, state.BREATH]] * np.sqrt(
            covariance.diagonal()[[state.CONTRACTION, state.BREATH]]
        )
        say = (moving * (self._precision @ moving)).sum(axis=(1, 2))
        squared = np.minimum(SHARED_ERROR * (miss * apply(self._precision, miss)).sum(axis=1), 30)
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

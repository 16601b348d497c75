"""The window as the coronary tracker uses it: predictions out, fits in, and the rhythm kept in step."""

from collections.abc import Sequence

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.fitting.shape import Expectation
from guidance.coronary.model import state
from guidance.coronary.model.motion import HARMONICS, SYSTOLE, MotionModel
from guidance.coronary.model.projection import Projection, VesselMeasurement
from guidance.estimation.window import Measurement, Transition, Window

WINDOW_FRAMES, FIRST_BEAT_FRAMES = 3, 12
SAY = 0.25  # an image's errors repeat in its neighbours, so each counts for this much in what is learnt


class Prediction:
    """The next frame as a solved window foresees it. Nothing changes until `commit`."""

    def __init__(
        self, window: Window, transition: Transition, beat: state.Beat, model: MotionModel, liveliness: float = 1.0
    ) -> None:
        self.window, self.transition, self.beat, self._model = window, transition, beat, model
        self._liveliness = liveliness
        self.state = transition.matrix @ window.newest + transition.offset
        self.covariance = transition.matrix @ window.frame_covariance() @ transition.matrix.T + transition.noise

    def expect(self, projection: Projection, delay_s: float) -> Expectation:
        window, model = self.window, self._model
        mean, weights, by_frame = projection.predict(window.shared, self.state, self.beat, delay_s)
        with_state = self.transition.noise @ by_frame.T
        root = window.root(projection.by_shared(weights), by_frame @ self.transition.matrix)
        covariance = root.T @ root + by_frame @ with_state
        # While the phase is unknown the harmonics cannot be placed, and count as this frame's own.
        fields = model.fields(window.shared)[HARMONICS] ** 2
        unplaced = (1 - self.beat.certainty**2) / 2 @ (fields.mean(axis=2) + model.field_variance[HARMONICS])
        rest_variance = self._liveliness * model.rest_variance + np.repeat(unplaced, 2)
        # The product of two unknowns, which a first-order prediction leaves out, matters until a beat has been seen.
        product = np.repeat(model.field_variance[SYSTOLE], 2) * self.covariance[state.CONTRACTION, state.CONTRACTION]
        covariance.flat[:: len(mean) + 1] += rest_variance + self.beat.novelty * product
        return Expectation(projection, mean, covariance, rest_variance, with_state)

    def given(self, expected: Expectation, delay_s: float, frame: Floats, information: Floats) -> tuple[Floats, Floats]:
        """The coefficients' mean and covariance after a Kalman step to `frame`, by a measurement of the state."""
        projection, matrix = expected.projection, self.transition.matrix
        _, weights, by_frame = projection.predict(self.window.shared, self.state, self.beat, delay_s)
        with_state = by_frame @ self.covariance + projection.by_shared(weights) @ self.window.with_newest() @ matrix.T
        gain = np.linalg.solve(self.covariance, with_state.T).T
        learnt = self.covariance - np.linalg.inv(np.linalg.inv(self.covariance) + information)
        # The state's own part is placed exactly, since the harmonics are not linear in the phase.
        mean = projection.predict(self.window.shared, frame, self.beat, delay_s)[0]
        return mean + (gain - by_frame) @ (frame - self.state), expected.covariance - gain @ learnt @ gain.T

    def vessels(self, fit: Fit, delay_s: float) -> VesselMeasurement:
        expected = fit.expected
        return VesselMeasurement(
            expected.projection,
            self.beat,
            delay_s,
            SAY * fit.pull.information,
            SAY * fit.pull.potential,
            expected.rest_variance,
        )

    def commit(self, measurements: Sequence[Measurement], guess: Floats) -> None:
        """Add the frame, starting from the state `guess`, and re-optimise the window."""
        slot = self.window.push(self.transition)
        slot.state, slot.measurements = guess, list(measurements)
        self.window.solve()

    def shown_contraction(self) -> tuple[float, float]:
        """After `commit`: the contraction that the frame itself showed and its variance, the prediction taken out."""
        index = state.CONTRACTION
        before, after = self.covariance[index, index], self.window.frame_covariance()[index, index]
        gain = max(1 - after / before, 0.02)
        return self.state[index] + (self.window.newest[index] - self.state[index]) / gain, after / gain


def standing(window: Window, beat: state.Beat, model: MotionModel, liveliness: float) -> Prediction:
    """The newest frame itself, as a prediction of no time at all."""
    still = Transition(np.eye(state.SIZE), np.zeros(state.SIZE), np.zeros((state.SIZE, state.SIZE)))
    return Prediction(window, still, beat, model, liveliness)


def window_frames(age_frames: int) -> int:
    """The first beat stays in the window whole, because the systolic field is not yet good enough to linearise on."""
    return max(min(FIRST_BEAT_FRAMES, 2 * FIRST_BEAT_FRAMES + WINDOW_FRAMES - age_frames), WINDOW_FRAMES)


def new_window(mean: Floats, information: Floats) -> Window:
    window = Window(mean, information, state.SIZE, WINDOW_FRAMES)
    window.solve()
    return window

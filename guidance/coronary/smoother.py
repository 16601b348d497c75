"""The sliding window as the coronary tracker uses it: about a beat of frames, each with its candidates and its rhythm.

The phases of all its frames are revised with each new one, and `revision` may associate them again.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.factors import VesselFactor, factors
from guidance.coronary.model import state
from guidance.coronary.model.first_beats import FIRST_BEATS_S, affine_motion, refiltered
from guidance.coronary.model.motion import SYSTOLE
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.rhythm import Rhythm, in_hindsight
from guidance.coronary.step import Step
from guidance.estimation.gaussian import Gaussian
from guidance.estimation.window import Transition, Window

WINDOW_S, FIRST_WINDOW_S, MOST_FRAMES = 0.8, 1.3, 20  # about a beat, and more until the rhythm is known
FIELDS_LEARNT_S = 0.8


class Smoother:
    def __init__(self, window: Window, seen_s: float, rhythm: Rhythm) -> None:
        """`window` is solved and holds no frame. It has learnt from vessels for `seen_s`."""
        self.window, self.seen_s, self.rhythm = window, seen_s, rhythm
        self.first_beats: list[Rhythm] = []  # the chain since vessels were first seen, while it is still being read
        self._rhythms: list[Rhythm] = []  # for each frame in the window
        self._foreseen: dict[Projection, Floats] = {}

    def copy(self) -> "Smoother":
        twin = copy(self)
        twin.window = self.window.copy()
        return twin

    def predict(self, transition: Transition, projection: Projection, beat: state.Beat, lead: Floats) -> Gaussian:
        """Over the next frame's state and then one view's coefficients, without the frame's own `rest`."""
        frame, size = transition.matrix @ self.window.newest + transition.offset, len(transition.offset)
        mean, weights, by_frame = projection.predict(self.window.shared, frame, lead)
        if projection not in self._foreseen:
            self._foreseen = self._foreseen | {projection: self._spread(projection, weights)}
        covariance = self._foreseen[projection].copy()
        # First the state moves on, and then the coefficients gain what it adds to them.
        covariance[:size] = transition.matrix @ covariance[:size]
        covariance[:, :size] = covariance[:, :size] @ transition.matrix.T
        covariance[:size, :size] += transition.noise
        covariance[size:] += by_frame @ covariance[:size]
        covariance[:, size:] += covariance[:, :size] @ by_frame.T
        unlearnt = np.exp(-self.seen_s / FIELDS_LEARNT_S)
        np.einsum("ii->i", covariance)[size:] += unlearnt * projection.model.product_variance(beat)
        return Gaussian(np.concatenate([frame, mean]), covariance)

    def foresee(self, projections: Iterable[Projection], step_s: float) -> None:
        """Does the costly part of `predict` before the frame comes. Its exact time hardly alters a covariance."""
        weights = np.array([1, *self.rhythm.advanced(step_s).beat.mean, self.window.newest[state.BREATH]])
        self._foreseen = {projection: self._spread(projection, weights) for projection in projections}

    def _spread(self, projection: Projection, weights: Floats) -> Floats:
        """The covariance of the newest state, and of the coefficients that the fields give at these weights."""
        size = len(self.window.newest)
        by_shared = np.zeros((size + len(projection.by_table), len(self.window.shared)), np.float32)
        by_shared[size:] = projection.by_shared(weights)
        root = self.window.root(by_shared, np.eye(len(by_shared), size)).astype(float)
        return root.T @ root

    def learn(self, step: Step) -> None:
        """The frame enters the window, the phases are revised, and everything in the window is solved again."""
        window, instant, self._foreseen = self.window, step.instant, {}
        self.seen_s += instant.step_s * step.tracking
        first = step.tracking and self.seen_s < FIRST_BEATS_S and not instant.rhythm
        if first:
            motion, systole = self._motion(step)
            self.first_beats = refiltered([*self.first_beats, replace(step.rhythm, motion=motion)], systole)
            rhythms = self._rhythms[: 1 - len(self.first_beats) or None] + self.first_beats
        else:
            self.first_beats, rhythms = [], [*self._rhythms, step.rhythm]

        wanted = min(max(round((FIRST_WINDOW_S if first else WINDOW_S) / instant.step_s), 1), MOST_FRAMES)
        vessels = any(isinstance(factor, VesselFactor) for slot in window.slots for factor in slot.measurements)
        window.length = max(wanted, len(window.slots) - 1) if vessels else 1
        slot = window.push(step.transition)
        slot.state = max(step.placements, key=lambda placement: bool(placement.fit)).state.copy()
        for placement in step.placements:
            slot.state[placement.projection.table] = placement.state[placement.projection.table]
            slot.measurements += factors(placement, step.rhythm.beat, window.shared, slot.state)

        self._rhythms = rhythms[-len(window.slots) :]
        for earlier, beat in zip(window.slots, in_hindsight(self._rhythms), strict=True):
            earlier.transition = state.with_beat(earlier.transition, beat)
        window.solve()
        if not first:
            shown = Gaussian(window.newest, window.frame_covariance()).marginal(state.BEAT)
            self._rhythms[-1] = step.rhythm.observed(shown.mean, shown.covariance)
        self.rhythm = self._rhythms[-1]

    def revise(self, change: Transition) -> None:
        """Passes all that vessels have taught of the patient through a transition."""
        window, self._foreseen = self.window, {}
        while len(window.slots) > 1:
            window.retire()
        for slot in window.slots:
            slot.measurements = [each for each in slot.measurements if not isinstance(each, VesselFactor)]
        window.forget(change)
        window.solve(3)

    def _motion(self, step: Step) -> tuple[Floats, Floats]:
        """The tree's affine motion since the newest frame of the window, less the pan; and that of a contraction."""
        index, fit = next((index, each.fit) for index, each in enumerate(step.placements) if each.fit)
        shape, weight, projection = fit.shape, fit.matched * fit.shape.radius_mm, fit.shape.projection
        contracting = projection.model.fields(projection.model.mean)[SYSTOLE] @ projection.plane.T
        systole = affine_motion(shape.at_mm, shape.normal, shape.displacement_mm(contracting), weight)
        factors_before = self.window.slots[-1].measurements if self.window.slots else ()
        for last in (factor.fit for factor in factors_before if isinstance(factor, VesselFactor)):
            if last.shape.part is shape.part and last.shape.projection.table == projection.table:
                moved_mm = shape.at_mm - last.shape.at_mm - step.instant.pans_mm[index]
                return affine_motion(shape.at_mm, shape.normal, moved_mm, weight * last.matched), systole
        # A new track has no frame before this one, so the tree is taken to have gone on as it was going.
        going = self.first_beats[-1].motion if self.first_beats else None
        return np.zeros_like(systole) if going is None else going, systole

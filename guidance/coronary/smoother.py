"""The sliding window as the coronary tracker uses it: about a beat of frames, each with its candidates and its rhythm.

A frame is fitted when it comes, and again just before it is marginalised, from where a beat of later frames puts the
tree. So a branch that was taken wrongly while the tree was filling is not learnt for good.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.factors import VesselFactor, factors
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import Prior, differ, fit_near, refined
from guidance.coronary.model import state
from guidance.coronary.model.first_beats import FIRST_BEATS_S, affine_motion, refiltered
from guidance.coronary.model.motion import BREATHING, SYSTOLE, MotionModel
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.rhythm import Rhythm, in_hindsight
from guidance.coronary.step import Step
from guidance.estimation.gaussian import Gaussian, inverse
from guidance.estimation.window import Transition, Window

WINDOW_S, FIRST_WINDOW_S, MOST_FRAMES = 0.8, 1.3, 20  # about a beat, and more until the rhythm is known
FIELDS_LEARNT_S = 0.8
LOOSENED = 0.05  # of the prior's variance


class Smoother:
    def __init__(self, window: Window, seen_s: float, rhythm: Rhythm) -> None:
        """`window` is solved and holds no frame. It has learnt from vessels for `seen_s`."""
        self.window, self.seen_s, self.rhythm = window, seen_s, rhythm
        self.first_beats: list[Rhythm] = []  # the chain since vessels were first seen, while it is still being read
        self._rhythms: list[Rhythm] = []  # for each frame in the window

    def copy(self) -> "Smoother":
        twin = copy(self)
        twin.window = self.window.copy()
        return twin

    def with_motion_of(self, other: "Smoother", model: MotionModel) -> "Smoother":
        """For one that holds no frame. The other's fields may have been learnt on a wrong vessel, so are loosened."""
        moving, window = slice(model.starts[SYSTOLE], None), self.window
        theirs = Gaussian(other.window.shared, inverse(other.window.shared_information()) + LOOSENED * model.covariance)
        own = Gaussian(window.shared, inverse(window.shared_information()))
        both = own.with_marginal(np.eye(len(window.shared))[moving], theirs.marginal(moving))
        twin = Smoother(Window(both.mean, both.information, len(window.newest), 1), other.seen_s, self.rhythm)
        twin.window.solve()
        twin.first_beats = self.first_beats
        return twin

    def predict(self, transition: Transition, projection: Projection, beat: state.Beat, lead: Floats) -> Gaussian:
        """Over the next frame's state and then one view's coefficients, without the frame's own `rest`."""
        frame = transition.matrix @ self.window.newest + transition.offset
        joint = self._joint(frame, transition, projection, lead, -1)
        # Unknown weights times unknown fields, which a first-order prediction leaves out.
        product = np.repeat(beat.covariance.diagonal() @ projection.model.field_variance[SYSTOLE:BREATHING], 2)
        joint.covariance[len(frame) :, len(frame) :] += np.diag(np.exp(-self.seen_s / FIELDS_LEARNT_S) * product)
        return joint

    def learn(self, step: Step, fillings: Sequence[Filling]) -> None:
        """The frame enters the window, the phases are revised, and everything in the window is solved again."""
        window, instant = self.window, step.instant
        self.seen_s += instant.step_s * step.tracking
        first = step.tracking and self.seen_s < FIRST_BEATS_S and not instant.rhythm
        if first:
            motion, systole = self._motion(step)
            self.first_beats = refiltered([*self.first_beats, replace(step.rhythm, motion=motion)], systole)
            rhythms = self._rhythms[: 1 - len(self.first_beats) or None] + self.first_beats
        else:
            self.first_beats, rhythms = [], [*self._rhythms, step.rhythm]

        wanted = int(np.clip(round((FIRST_WINDOW_S if first else WINDOW_S) / instant.step_s), 1, MOST_FRAMES))
        vessels = any(isinstance(factor, VesselFactor) for slot in window.slots for factor in slot.measurements)
        window.length = max(wanted, len(window.slots) - 1) if vessels else 1
        if len(window.slots) >= window.length:
            self._associate_again(fillings)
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

    def _joint(
        self, frame: Floats, transition: Transition, projection: Projection, lead: Floats, slot: int
    ) -> Gaussian:
        mean, weights, by_frame = projection.predict(self.window.shared, frame, lead)
        by_state = np.vstack([np.eye(len(frame)), by_frame])
        by_shared = np.pad(projection.by_shared(weights), ((len(frame), 0), (0, 0)))
        root = self.window.root(by_shared, by_state @ transition.matrix, slot).astype(float)
        return Gaussian(np.r_[frame, mean], root.T @ root + by_state @ transition.noise @ by_state.T)

    def _associate_again(self, fillings: Sequence[Filling]) -> None:
        """The oldest frame."""
        slot, size = self.window.slots[0], len(self.window.newest)
        still = Transition(np.eye(size), np.zeros(size), np.zeros((size, size)))
        for index, factor in enumerate(slot.measurements):
            if isinstance(factor, VesselFactor):
                first, projection = factor.fit, factor.fit.shape.projection
                usual = self._joint(slot.state, still, projection, factor.lead, 0).marginal(slice(size, None))
                usual = Gaussian(usual.mean, usual.covariance + np.diag(factor.rest_variance))
                prior = Prior(usual, projection.model.surprise_variance)
                presence = fillings[state.TABLE.index(projection.table)].presence(first.shape.part)
                fit = fit_near(factor.view, prior, first.shape.moved_to(usual.mean), presence)
                if (
                    differ(fit, first)
                    and (fit := refined(factor.view, fit, presence)).score > first.held_to(prior).score
                ):
                    slot.measurements[index] = replace(factor, fit=fit)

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

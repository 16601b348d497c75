"""A tree that has been found, followed from frame to frame with contrast and without."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guidance.arrays import Floats
from guidance.coronary import state
from guidance.coronary.coasting import Guide, Lesson
from guidance.coronary.filling import Filling
from guidance.coronary.fit import Expectation, Fit, follow
from guidance.coronary.motion import MotionModel
from guidance.coronary.placement import Placement, place
from guidance.coronary.projection import Projection, VesselMeasurement, field_weights, inverse
from guidance.coronary.reliability import Identity, matched_mm, read_signs
from guidance.coronary.scene import Sight
from guidance.coronary.smoother import Prediction, standing
from guidance.coronary.vessels import Vessels
from guidance.estimation.window import Measurement, Window

KEEP_MM, REGAIN_MM = 14.0, 28.0  # the matched length that shows contrast: to stay with it, and to take it up again
SM, LOW = 0, 0.4
LEAST_SCORE = 12.0
PROBE_EVERY = 3  # frames between looks for a second tree
SECOND_TREE_MM, SECOND_TREE_SCORE = 40.0, 55.0

Found = tuple[Expectation, Fit]


@dataclass(eq=False)
class View:
    """What a lock keeps for one view."""

    projection: Projection
    filling: Filling
    guide: Guide = field(default_factory=Guide)
    fit: Fit | None = None  # of the latest frame, if it showed vessels
    most_mm: float = 0.0  # the longest match of late
    full: bool = False  # enough is filled to do without landmarks
    placement: Placement = field(init=False)


class Lock:
    def __init__(
        self, vessels: Vessels, model: MotionModel, window: Window, beat: state.Beat, views: Sequence[View]
    ) -> None:
        self.vessels, self.model, self.window, self.beat, self.views = vessels, model, window, beat, views
        self.lit: frozenset[int] = frozenset()  # the groups that contrast has shown
        self.drawn: frozenset[int] = frozenset()
        self.possible = frozenset(range(len(vessels.group_names)))
        self.identity = Identity()
        self.age_s = self.dry_s = self.unsupported_s = 0.0
        self.liveliness = 2.0  # how much more this heart departs from its usual beat than the prior says
        self._frames = 0

    @property
    def tracking(self) -> bool:
        return any(view.fit for view in self.views)

    def step(self, prediction: Prediction, sights: Sequence[Sight], step_s: float, found: Sequence[Found] = ()) -> None:
        """Take a frame. On the first, `found` holds the search's fit for each view."""
        self.beat, guess, support = prediction.beat, prediction.state, 0.0
        pairs = list(zip(self.views, sights, strict=True))
        measurements: list[Measurement] = []
        for view, sight in pairs:
            if not view.full and (landmarks := view.guide.measurement(sight, self.beat, view.projection.table)):
                guess, agreeing = landmarks.settle(guess, prediction.covariance)
                measurements.append(landmarks)
                support = max(support, agreeing)

        results = list(found) or [self._follow(view, sight, prediction, guess) for view, sight in pairs]
        if results[0] and self._frames % PROBE_EVERY == 0:
            results[0] = self._with_second_tree(results[0], *pairs[0])
        seen = [
            result and prediction.vessels(result[1], sight.delay_s)
            for result, sight in zip(results, sights, strict=True)
        ]
        for expected, fit in filter(None, results[:1]):
            guess = prediction.state + expected.with_state @ (expected.information @ (fit.coefficients - expected.mean))
        prediction.commit([*measurements, *filter(None, seen)], guess)

        self._frames, self.age_s = self._frames + 1, self.age_s + step_s
        self.dry_s = 0.0 if any(seen) else self.dry_s + step_s
        self.unsupported_s = 0.0 if any(seen) or support > 0.45 else self.unsupported_s + step_s
        for (view, sight), result, measured in zip(pairs, results, seen, strict=True):
            view.fit = result[1] if result else None
            self._usual_rest = result[0].rest_variance[4:].sum() if result else 0
            if measured:
                self._on_vessels(view, sight, measured, step_s)
            else:
                self._blind(view, sight, step_s)
        self._judge(pairs, step_s)

    def _follow(self, view: View, sight: Sight, prediction: Prediction, guess: Floats) -> Found | None:
        if not (view.fit or sight.contrast) or not sight.frame.live:
            return None
        expected = prediction.expect(view.projection, sight.delay_s)
        start = view.projection.predict(self.window.shared, guess, self.beat, sight.delay_s)[0]
        fit = follow(expected, self.vessels.part(self.lit), sight.evidence, view.filling, start)
        enough = matched_mm(fit, self.vessels.step_mm) >= (KEEP_MM if view.fit else REGAIN_MM)
        return (expected, fit) if enough and fit.score >= LEAST_SCORE else None

    def _with_second_tree(self, found: Found, view: View, sight: Sight) -> Found:
        """In a dual injection the other tree fills too, near where the first one places it."""
        (expected, fit), step_mm = found, self.vessels.step_mm
        others = sorted(self.possible - self.lit)
        if not others or sight.evidence.fresh_mm.sum() < matched_mm(fit, step_mm) + SECOND_TREE_MM:
            return found
        group = others[self._frames // PROBE_EVERY % len(others)]
        both = follow(expected, self.vessels.part(self.lit | {group}), sight.evidence, view.filling, fit.coefficients)
        own = both.part.group == group
        clear_mm = step_mm * (both.matched * both.novelty * (1 - both.crowded))[own].sum()
        if clear_mm < SECOND_TREE_MM or both.score - fit.score < max(SECOND_TREE_SCORE, 0.7 * clear_mm):
            return found
        self.lit, self.drawn = self.lit | {group}, self.drawn | {group}
        return expected, both

    def _on_vessels(self, view: View, sight: Sight, measured: VesselMeasurement, step_s: float) -> None:
        fit, projection, frame, shared = view.fit, view.projection, self.window.newest, self.window.shared
        assert fit
        smoothed = measured.with_rest(projection.predict(shared, frame, self.beat, sight.delay_s)[0])
        drawn = self.vessels.part(self.drawn)
        covariance = inverse(fit.posterior_information)
        view.placement = place(projection, drawn, smoothed if SM else fit.coefficients, covariance, sight.evidence, fit)
        # The strain that a fit should have is the number of coefficients that the image determines.
        excess = (
            (fit.strain + 3)
            / (np.vdot(covariance, fit.information) + 3)
            * (fit.expected.rest_variance[4:].sum() / self._usual_rest)
        )
        self.liveliness = float(np.clip(self.liveliness * np.clip(excess, 0.5, 4) ** 0.3, LOW, 25))
        view.filling.update(fit.part, fit.filled, fit.shape.clear * (1 - fit.crowded), step_s)
        length_mm = matched_mm(fit, self.vessels.step_mm)
        view.most_mm = max(view.most_mm, length_mm)
        view.full = length_mm > 0.6 * view.most_mm

        table = frame[projection.table]
        weights, worth = field_weights(frame, self.beat, sight.delay_s)[0], min(2 * length_mm / view.most_mm, 1)
        ostia = projection.responses(fit.part.point[fit.part.parent < 0], shared, table[2])
        view.guide.learn(Lesson(weights, table[:2], sight.landmarks, sight.generation, worth), ostia)
        if not view.full:
            view.guide.watch(sight.landmarks, table[:2])

    def _blind(self, view: View, sight: Sight, step_s: float) -> None:
        expected = standing(self.window, self.beat, self.model, self.liveliness).expect(view.projection, sight.delay_s)
        drawn = self.vessels.part(self.drawn)
        view.placement = place(view.projection, drawn, expected.mean, expected.covariance, sight.evidence, None)
        view.full = False
        view.filling.present *= np.exp(-step_s / 0.1)
        view.guide.watch(sight.landmarks, self.window.newest[view.projection.table][:2])
        if self.dry_s > 1:
            view.most_mm *= np.exp(-step_s / 5)  # the next puff may be a small one

    def _judge(self, pairs: Sequence[tuple[View, Sight]], step_s: float) -> None:
        fits, step_mm = [(view.fit, sight.evidence) for view, sight in pairs if view.fit], self.vessels.step_mm
        if fits:
            bent = self.model.bent(self.window.shared)
            signs = [read_signs(fit, evidence, step_mm, bent) for fit, evidence in fits]
            shown_mm = max(max(matched_mm(fit, step_mm), evidence.fresh_mm.sum()) for fit, evidence in fits)
            self.identity.update(signs, shown_mm, step_s)

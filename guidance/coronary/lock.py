"""A tree that has been found, followed from frame to frame with contrast and without."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary import state
from guidance.coronary.capture import SURPRISE
from guidance.coronary.coasting import Guide, Lesson
from guidance.coronary.filling import Filling
from guidance.coronary.fit import Fit, fit_far, fit_near
from guidance.coronary.motion import MotionModel
from guidance.coronary.placement import Placement, place
from guidance.coronary.projection import Projection, inverse
from guidance.coronary.reliability import Identity, read_signs
from guidance.coronary.scene import Sight
from guidance.coronary.shape import Shape
from guidance.coronary.smoother import Prediction, standing
from guidance.coronary.vessels import Vessels
from guidance.estimation.window import Measurement, Window

KEEP_MM, REGAIN_MM = 14.0, 28.0  # the matched length that shows contrast: to stay with it, and to take it up again
LEAST_SCORE = 12.0
THOROUGH_EVERY = 4  # frames; the others look only near the prediction, for as long as that does as well as usual
AS_GOOD, FAR_LEAD = 0.85, 5.0
YOUNG_S = 0.8  # until then the beat is too little known to rely on the prediction
SLIP_MM = 14.0
REST_MEMORY_S = 0.1
SECOND_TREE_MM, SECOND_TREE_SCORE = 40.0, 55.0


@dataclass(eq=False)
class View:
    """What a lock keeps for one view."""

    projection: Projection
    filling: Filling
    guide: Guide = field(default_factory=Guide)
    fit: Fit | None = None  # of the latest frame, if it showed vessels
    most_mm: float = 0.0  # the longest match of late
    full: bool = False  # enough is filled to do without landmarks
    usual_score: float = 0.0
    rest: Floats = field(init=False)  # what the window's model left of the latest fit
    placement: Placement = field(init=False)


class Lock:
    def __init__(
        self,
        vessels: Vessels,
        model: MotionModel,
        window: Window,
        origin: Window,
        beat: state.Beat,
        views: Sequence[View],
    ) -> None:
        self.vessels, self.model, self.window, self.beat, self.views = vessels, model, window, beat, views
        self.origin = origin  # what was known before this lock
        self.lit: frozenset[int] = frozenset()  # the groups that contrast has shown
        self.drawn: frozenset[int] = frozenset()
        self.possible = frozenset(range(len(vessels.group_names)))
        self.identity = Identity()
        self.age_s = self.dry_s = self.unsupported_s = 0.0
        self.liveliness = 2.0  # how much more this heart departs from its usual beat than the prior says
        self._frames = self._probes = self._next_probe = 0
        self._thorough, self._unjudged_s = True, 0.0

    @property
    def tracking(self) -> bool:
        return any(view.fit for view in self.views)

    def step(self, prediction: Prediction, sights: Sequence[Sight], step_s: float, found: Sequence[Fit] = ()) -> None:
        """Take a frame. On the first, `found` holds the search's fit for each view."""
        self.beat, guess, support = prediction.beat, prediction.state, 0.0
        pairs = list(zip(self.views, sights, strict=True))
        measurements: list[Measurement] = []
        for view, sight in pairs:
            if not view.full and (landmarks := view.guide.measurement(sight, self.beat, view.projection.table)):
                guess, agreeing = landmarks.settle(guess, prediction.covariance)
                measurements.append(landmarks)
                support = max(support, agreeing)

        self._thorough = bool(found) or self._frames % THOROUGH_EVERY == 0 or self.age_s < YOUNG_S
        fits = list(found) or [self._follow(view, sight, prediction, guess, step_s) for view, sight in pairs]
        if fits[0] and self._thorough:
            fits[0] = self._with_second_tree(fits[0], *pairs[0])
        seen = [fit and prediction.vessels(fit, sight.delay_s) for fit, sight in zip(fits, sights, strict=True)]
        for fit in filter(None, fits[:1]):
            guess = prediction.state + fit.expected.with_state @ (
                fit.expected.information @ (fit.shape.coefficients - fit.expected.mean)
            )
        prediction.commit([*measurements, *filter(None, seen)], guess)

        self._frames, self.age_s = self._frames + 1, self.age_s + step_s
        self.dry_s = 0.0 if any(seen) else self.dry_s + step_s
        self.unsupported_s = 0.0 if any(seen) or support > 0.45 else self.unsupported_s + step_s
        for (view, sight), fit in zip(pairs, fits, strict=True):
            view.fit = fit
            if fit:
                self._on_vessels(view, sight, fit, step_s)
            else:
                self._blind(view, sight, step_s)
        self._judge(pairs, step_s)

    def _follow(self, view: View, sight: Sight, prediction: Prediction, guess: Floats, step_s: float) -> Fit | None:
        if not (view.fit or sight.contrast) or not sight.frame.live:
            return None
        expected, evidence = prediction.expect(view.projection, sight.delay_s), sight.evidence
        start = (
            expected.mean
            if view.full
            else view.projection.predict(self.window.shared, guess, self.beat, sight.delay_s)[0]
        )
        if view.fit:  # what the model missed in the last frame is partly there still
            carried = np.exp(-step_s / REST_MEMORY_S) * view.rest
            start, expected = start + carried, replace(expected, mean=expected.mean + carried)
        shape = Shape(view.projection, self.vessels.part(self.lit), start)
        fit = fit_near(expected, shape, evidence, view.filling)
        if self._thorough or not view.fit or fit.score < AS_GOOD * view.usual_score or _slipped(view.fit, fit):
            self._thorough = True
            far = fit_far(expected, shape, evidence, view.filling)
            fit = far if far.score > fit.score + FAR_LEAD else fit
        return fit if fit.matched_mm >= (KEEP_MM if view.fit else REGAIN_MM) and fit.score >= LEAST_SCORE else None

    def _with_second_tree(self, fit: Fit, view: View, sight: Sight) -> Fit:
        """In a dual injection the other tree fills too, near where the first one places it."""
        others = sorted(self.possible - self.lit)
        if (
            not others
            or sight.evidence.fresh_mm.sum() < 0.8 * fit.matched_mm + SECOND_TREE_MM
            or self._frames < self._next_probe
        ):
            return fit
        self._probes += 1
        self._next_probe, group = self._frames + min(self._probes, 12), others[self._probes % len(others)]
        shape = Shape(view.projection, self.vessels.part(self.lit | {group}), fit.shape.coefficients)
        both = fit_far(fit.expected, shape, sight.evidence, view.filling)
        clear_mm = (
            self.vessels.step_mm * (both.matched * both.novelty * (1 - both.crowded))[both.part.group == group].sum()
        )
        if clear_mm < SECOND_TREE_MM or both.score - fit.score < max(SECOND_TREE_SCORE, 0.7 * clear_mm):
            return fit
        self.lit, self.drawn = self.lit | {group}, self.drawn | {group}
        return both

    def _on_vessels(self, view: View, sight: Sight, fit: Fit, step_s: float) -> None:
        projection, frame, shared = view.projection, self.window.newest, self.window.shared
        modelled, weights, _ = projection.predict(shared, frame, self.beat, sight.delay_s)
        covariance = inverse(fit.pull.information + fit.expected.information)
        view.placement = place(projection, self.vessels.part(self.drawn), fit.shape.coefficients, covariance, fit)
        view.rest = fit.shape.coefficients - modelled
        # The strain that a fit should have is the number of coefficients that the image determines.
        excess = (fit.strain + SURPRISE * fit.surprised + 3) / (np.vdot(covariance, fit.pull.information) + 3)
        self.liveliness = min(max(self.liveliness * min(max(excess, 0.5), 4) ** 0.3, 1), 25)

        view.filling.update(fit.part, fit.filled, fit.shape.clear * (1 - fit.crowded), step_s)
        view.usual_score += (0.6 if fit.score > view.usual_score else 0.3) * (fit.score - view.usual_score)
        view.most_mm = max(view.most_mm, fit.matched_mm)
        view.full = fit.matched_mm > 0.6 * view.most_mm
        table, worth = frame[projection.table], min(2 * fit.matched_mm / view.most_mm, 1)
        ostia = projection.responses(fit.part.points[fit.part.point[fit.part.parent < 0]], shared, table[2])
        view.guide.learn(Lesson(weights, table[:2], sight.landmarks, sight.generation, worth), ostia)
        if not view.full:
            view.guide.watch(sight.landmarks, table[:2])

    def _blind(self, view: View, sight: Sight, step_s: float) -> None:
        expected = standing(self.window, self.beat, self.model, self.liveliness).expect(view.projection, sight.delay_s)
        view.placement = place(view.projection, self.vessels.part(self.drawn), expected.mean, expected.covariance)
        view.full, view.usual_score = False, 0.0
        view.filling.present *= np.exp(-step_s / 0.1)
        view.guide.watch(sight.landmarks, self.window.newest[view.projection.table][:2])
        if self.dry_s > 1:
            view.most_mm *= np.exp(-step_s / 5)  # the next puff may be a small one

    def _judge(self, pairs: Sequence[tuple[View, Sight]], step_s: float) -> None:
        """A frame that went as well as the last changes nothing, and is spared the cost of finding every line."""
        fits = [(view.fit, sight.evidence) for view, sight in pairs if view.fit]
        self._unjudged_s += step_s * bool(fits)
        if fits and (self._thorough or self.identity.chance < 0.97):
            bent = self.model.bent(self.window.shared)
            shown_mm = max(max(fit.matched_mm, evidence.fresh_mm.sum()) for fit, evidence in fits)
            self.identity.update(
                [read_signs(fit, evidence, bent) for fit, evidence in fits], shown_mm, self._unjudged_s
            )
            self._unjudged_s = 0.0


def _slipped(last: Fit, fit: Fit) -> bool:
    """Whether a stretch that was matched in the last frame is matched no more."""
    lost = np.count_nonzero((last.matched > 0.6) & (fit.matched < 0.2) & (fit.shape.clear > 0))
    return lost * fit.shape.projection.vessels.step_mm > SLIP_MM

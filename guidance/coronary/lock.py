"""A tree that has been found, followed from frame to frame with contrast and without."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.guide import Guide
from guidance.coronary.coasting.measurement import LandmarkMeasurement
from guidance.coronary.fitting.capture import SURPRISE
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import Fit, fit_far, fit_near
from guidance.coronary.fitting.placement import Placement, place
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.projection import Projection, VesselMeasurement, inverse
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.sensing.injection import WET_RISE
from guidance.coronary.sensing.scene import Sight
from guidance.coronary.smoother import Prediction, standing, window_frames
from guidance.coronary.trust.reliability import Identity, read_signs
from guidance.estimation.window import Window

KEEP_MM, REGAIN_MM = 14.0, 28.0  # the matched length that shows contrast: to stay with it, and to take it up again
LEAST_SCORE = 12.0
THOROUGH_EVERY = 6  # frames; the others look only near the prediction, for as long as that does as well as usual
AS_GOOD, FAR_LEAD = 0.8, 5.0
YOUNG_S = 0.8  # until then the beat is too little known to rely on the prediction
# A frame that went as well as the last is judged after publishing above the first chance, and seldom above the second.
LIKELY_CHANCE, SURE_CHANCE = 0.92, 0.95
LEAST_SUPPORT = 0.2  # noise alone matches a few landmarks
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
    heard: LandmarkMeasurement | None = None  # in the latest frame, unless it was full
    most_mm: float = 0.0  # the longest match of late
    full: bool = False  # enough is filled to do without landmarks
    usual_score: float = 0.0
    rest: Floats = field(init=False)  # what the window's model left of the latest fit
    correction: Floats | None = None  # from a second opinion
    start: Shape = field(init=False)  # of the latest fit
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
        self.state = window.newest  # of the latest frame
        self._unlearnt: tuple[Prediction, list[tuple[View, Sight]]] | None = None
        self.frames = self._probes = self._next_probe = 0
        self._thorough, self._unjudged_s, self._most_rise = True, 0.0, 0.0
        self._probed_mm = self.most_shown_mm = 0.0  # the second is of vessel on show, matched or not

    @property
    def tracking(self) -> bool:
        return any(view.fit for view in self.views)

    def place(self, prediction: Prediction, sights: Sequence[Sight], step_s: float, found: Sequence[Fit] = ()) -> None:
        """Do what a frame's overlay needs; `learn` must follow. On the first frame, `found` holds the search's fits."""
        self.beat, guess, support = prediction.beat, prediction.state, 0.0
        pairs = list(zip(self.views, sights, strict=True))
        for view, sight in pairs:
            table = view.projection.table
            view.heard = None if view.full else view.guide.measurement(sight, self.beat, table, bool(view.fit))
            if view.heard:
                guess, agreeing = view.heard.settle(guess, prediction.covariance)
                support = max(support, agreeing)

        self._thorough = bool(found)
        fits: Sequence[Fit | None] = found or [
            self._follow(view, sight, prediction, guess, step_s) for view, sight in pairs
        ]
        self.frames, self.age_s = self.frames + 1, self.age_s + step_s
        self.dry_s = 0.0 if any(fits) else self.dry_s + step_s
        self.unsupported_s = 0.0 if any(fits) or support > LEAST_SUPPORT else self.unsupported_s + step_s
        for view, fit in zip(self.views, fits, strict=True):
            view.fit = fit
            if fit:
                self._on_vessels(view, fit, step_s)
        self.state = _state_shown(prediction, fits[0]) if fits[0] else guess
        self._unlearnt = prediction, pairs
        self._unjudged_s += step_s * any(fits)
        if self._thorough or self.identity.chance < LIKELY_CHANCE:
            self._judge(pairs)
        if any(fits) and not all(fits):  # a view without vessels hears of the other through the window
            self.learn()
            prediction, heard = standing(self.window, self.beat, self.model, self.liveliness), []
        else:
            heard = [view.heard.information for view in self.views if view.heard]
        for view, sight in (pair for pair in pairs if not pair[0].fit):
            self._blind(view, sight, prediction, sum(heard, np.zeros((state.SIZE, state.SIZE))), step_s)

    def learn(self) -> None:
        """Look again now and then for what the overlay may have missed, and put the frame into the window."""
        if not self._unlearnt:
            return
        (prediction, pairs), self._unlearnt = self._unlearnt, None
        look_again = self._thorough or self.frames % THOROUGH_EVERY == 0 or self.age_s < YOUNG_S
        if look_again:
            for view, sight in pairs:
                if view.fit and not self._thorough:
                    view.fit = _further(view.fit, view.start, sight, view.filling)
            if first := self.views[0].fit:
                self.views[0].fit = first = self._with_second_tree(first, *pairs[0])
                self.state = _state_shown(prediction, first)
        if look_again or self.identity.chance < SURE_CHANCE:
            self._judge(pairs)
        seen = [(view, sight, view.fit) for view, sight in pairs if view.fit]
        self.window.length = window_frames(self.frames)
        shown = [prediction.vessels(fit, sight.delay_s) for _, sight, fit in seen]
        prediction.commit([*(view.heard for view in self.views if view.heard), *shown], self.state)
        self.state = self.window.newest
        for (view, sight, fit), vessels in zip(seen, shown, strict=True):
            self._teach(view, sight, fit, vessels)

    def _follow(self, view: View, sight: Sight, prediction: Prediction, guess: Floats, step_s: float) -> Fit | None:
        if not (view.fit or sight.contrast) or not sight.frame.live:
            return None
        expected = prediction.expect(view.projection, sight.delay_s)
        start = expected.mean
        if not view.full:
            start = view.projection.predict(self.window.shared, guess, self.beat, sight.delay_s)[0]
        if view.fit:  # what the model missed in the last frame is partly there still
            carried = np.exp(-step_s / REST_MEMORY_S) * view.rest
            start, expected = start + carried, replace(expected, mean=expected.mean + carried)
        if view.correction is not None:
            start, expected = start + view.correction, replace(expected.surprised, mean=expected.mean + view.correction)
            view.correction = None
        view.start = Shape(view.projection, self.vessels.part(self.lit), start)
        fit = fit_near(expected, view.start, sight.evidence, view.filling)
        if not view.fit or fit.score < AS_GOOD * view.usual_score or _slipped(view.fit, fit):
            fit, self._thorough = _further(fit, view.start, sight, view.filling), True
        return fit if fit.matched_mm >= (KEEP_MM if view.fit else REGAIN_MM) and fit.score >= LEAST_SCORE else None

    def _with_second_tree(self, fit: Fit, view: View, sight: Sight) -> Fit:
        """In a dual injection the other tree fills too, near where the first one places it."""
        others = sorted(self.possible - self.lit)
        unexplained_mm = sight.evidence.fresh_mm.sum() - 0.8 * fit.matched_mm if others else 0.0
        # Vessels that the CT lacks stay unexplained too, so without a rise the other tree is tried ever more seldom.
        due = unexplained_mm > 1.4 * self._probed_mm or self.frames >= self._next_probe
        if unexplained_mm < SECOND_TREE_MM or not due:
            return fit
        self._probes, self._probed_mm = self._probes + 1, max(unexplained_mm, self._probed_mm)
        self._next_probe, group = self.frames + min(4 * self._probes, 20), others[self._probes % len(others)]
        shape = Shape(view.projection, self.vessels.part(self.lit | {group}), fit.shape.coefficients)
        both = fit_far(fit.expected, shape, sight.evidence, view.filling)
        clear_mm = (
            self.vessels.step_mm * (both.matched * both.novelty * (1 - both.crowded))[both.part.group == group].sum()
        )
        if clear_mm < SECOND_TREE_MM or both.score - fit.score < max(SECOND_TREE_SCORE, 0.7 * clear_mm):
            return fit
        self.lit, self.drawn = self.lit | {group}, self.drawn | {group}
        return both

    def _on_vessels(self, view: View, fit: Fit, step_s: float) -> None:
        covariance = inverse(fit.pull.information + fit.expected.information)
        view.placement = place(view.projection, self.vessels.part(self.drawn), fit.shape.coefficients, covariance, fit)
        # The strain that a fit should have is the number of coefficients that the image determines.
        excess = (fit.strain + SURPRISE * fit.surprised + 3) / (np.vdot(covariance, fit.pull.information) + 3)
        self.liveliness = min(max(self.liveliness * min(max(excess, 0.5), 4) ** 0.3, 1), 25)
        view.filling.update(fit.part, fit.filled, fit.shape.clear * (1 - fit.crowded), step_s)

    def _teach(self, view: View, sight: Sight, fit: Fit, shown: VesselMeasurement) -> None:
        projection, shared = view.projection, self.window.shared
        modelled, weights, _ = projection.predict(shared, self.state, self.beat, sight.delay_s)
        view.rest = fit.shape.coefficients - modelled
        view.usual_score += (0.6 if fit.score > view.usual_score else 0.3) * (fit.score - view.usual_score)
        view.most_mm = max(view.most_mm, fit.matched_mm)
        view.full = fit.matched_mm > 0.6 * view.most_mm
        view.guide.learn(sight, weights, min(2 * fit.matched_mm / (view.most_mm + 1e-9), 1), shown)
        view.guide.adopt(projection, shared, self.state[projection.table] - [*sight.survey().carried_mm, 0])

    def _blind(self, view: View, sight: Sight, prediction: Prediction, heard: Floats, step_s: float) -> None:
        """`heard` is the information on the state that `prediction` has yet to take in."""
        expected = prediction.expect(view.projection, sight.delay_s)
        mean, covariance = prediction.given(expected, sight.delay_s, self.state, heard)
        covariance[:2, :2] += view.guide.parallax_mm(sight) ** 2 * np.eye(2)
        if view.heard:
            by_frame = view.projection.predict(self.window.shared, self.state, self.beat, sight.delay_s)[2]
            covariance += by_frame @ view.heard.lasting(self.state) @ by_frame.T
        view.placement = place(view.projection, self.vessels.part(self.drawn), mean, covariance)
        view.full, view.usual_score = False, 0.0
        view.filling.present *= np.exp(-step_s / 0.1)
        if self.dry_s > 1:
            view.most_mm *= np.exp(-step_s / 5)  # the next puff may be a small one

    def _judge(self, pairs: Sequence[tuple[View, Sight]]) -> None:
        fits = [(view.fit, sight.evidence) for view, sight in pairs if view.fit]
        if fits and self._unjudged_s:
            bent = self.model.bent(self.window.shared)
            shown_mm = max(max(fit.matched_mm, evidence.fresh_mm.sum()) for fit, evidence in fits)
            # New lines with little opacity behind them are a wire or a noisier dose, not an injection to judge by.
            rise = pairs[0][1].rise
            self._most_rise = max(self._most_rise, rise)
            if self._most_rise > 2 * WET_RISE and rise < 0.4 * self._most_rise:
                shown_mm = 0.0
            self.most_shown_mm = max(shown_mm, self.most_shown_mm)
            signs = [read_signs(fit, evidence, bent) for fit, evidence in fits]
            self.identity.update(signs, shown_mm, self._unjudged_s)
            self._unjudged_s = 0.0


def _further(near: Fit, start: Shape, sight: Sight, filling: Filling) -> Fit:
    far = fit_far(near.expected, start, sight.evidence, filling)
    return far if far.score > near.score + FAR_LEAD else near


def _state_shown(prediction: Prediction, fit: Fit) -> Floats:
    """The frame's state after one Kalman step, from which the window starts."""
    expected = fit.expected
    return prediction.state + expected.with_state @ (expected.information @ (fit.shape.coefficients - expected.mean))


def _slipped(last: Fit, fit: Fit) -> bool:
    """Whether a stretch that was matched in the last frame is matched no more."""
    if last.part is not fit.part:
        return False
    had = last.matched > 0.6
    lost = np.count_nonzero(had & (fit.matched < 0.2) & (fit.shape.clear > 0))
    return bool(lost > max(SLIP_MM / fit.shape.projection.vessels.step_mm, 0.12 * had.sum()))

"""One hypothesis of where the tree is, followed from frame to frame with contrast and without.

`step` reads a frame and changes nothing. `update` then learns from that reading.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.breathing import Breathing
from guidance.coronary.coasting.catheter import Catheter
from guidance.coronary.coasting.wire import drawn_to_wire
from guidance.coronary.factors import lead
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import (
    SAME_MM,
    Fit,
    Prior,
    apart_mm,
    best_fit,
    differ,
)
from guidance.coronary.fitting.rerouting import may_be_freed, rerouted, suspect_branch
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model import state
from guidance.coronary.model.projection import Projection
from guidance.coronary.revision import revise
from guidance.coronary.sensing.observation import PROBABILITY, Instant, Observation
from guidance.coronary.smoother import Smoother
from guidance.coronary.step import Placement, Step
from guidance.coronary.trust.corridor import suspicion
from guidance.coronary.trust.identity import Identity, read_signs
from guidance.estimation.gaussian import Gaussian
from guidance.estimation.window import Transition

LEAST_STEP_S = 0.055  # faster frames are all fitted, but only some enter the window
LEAST_MM = 12.0  # of artery that a fit explains, for vessels to count as seen
FULL = 0.6  # of the most artery seen: with less, the landmarks are heard and not taught
REST_MEMORY_S, SCORE_MEMORY_S = 0.12, 0.4
CLOSE, CLOSE_SHARE, CONTESTED_S, FARTHEST_MM = 4.0, 0.025, 0.6, 6.0  # of a rival
MOST_NOISE_SCALE = 25.0
SUSPECT = 0.5  # the suspicion that calls for another course to be tried


@dataclass(frozen=True, eq=False)
class ViewTrack:
    """What a track keeps for one view."""

    projection: Projection
    filling: Filling
    catheter: Catheter
    contested_mm2: Floats  # by node: how far a close rival has put it from here, squared
    unquestioned: Floats  # by node: the suspicion that has built up since another course was tried
    rest: Floats | float = 0.0  # what the window's model left of the last fit, which fades
    explained: float = 1.0  # the share of that frame's arteries that the fit lay on

    @classmethod
    def new(
        cls, projection: Projection, filling: Filling | None = None, catheter: Catheter | None = None
    ) -> "ViewTrack":
        filling = filling or Filling.unknown(projection.model.vessels)
        return cls(projection, filling, catheter or Catheter(), *np.zeros((2, len(filling.shown_s))))

    def rivalled(self, fit: Fit, rival: Fit, lead: float) -> "ViewTrack":
        """Doubts the stretches that a rival puts on other vessels, the more the smaller the fit's `lead` is."""
        nodes, contested = fit.shape.part.nodes, self.contested_mm2.copy()
        weight = np.exp(-max(lead, 0) / (CLOSE + CLOSE_SHARE * max(fit.score, 0)))
        contested[nodes] = np.maximum(contested[nodes], weight * np.minimum(apart_mm(fit, rival), FARTHEST_MM) ** 2)
        return replace(self, contested_mm2=contested)


class Track:
    def __init__(self, smoother: Smoother, views: Sequence[ViewTrack], groups: frozenset[int]) -> None:
        """`groups` are the trees that contrast may show."""
        self.smoother, self.views, self.groups = smoother, tuple(views), groups
        self.model = views[0].projection.model
        self.start = state.Start()
        self.identity, self.breathing = Identity(), Breathing()
        self.score = 0.0  # a running mean over frames
        self.noise_scale = 2.0  # how much more this heart departs from its usual beat than the prior says
        self.clock_s = self.watched_s = 0.0  # in all, and with vessels
        self.unseen_mm = 0.0  # an error of shape that nothing but vessels can reveal
        self._questions = 0
        self._skipped: Instant | None = None

    def copy(self) -> "Track":
        twin = copy(self)
        twin.smoother = self.smoother.copy()
        return twin

    def start_beside(self, other: "Track") -> None:
        """Level with a track of the same frames, so that only those which both see will tell between them."""
        self.score, self.clock_s, self._skipped = other.score, other.clock_s, other._skipped
        self.breathing, self.smoother.first_beats = other.breathing, other.smoother.first_beats

    def hear_of(self, step: Step, rivals: Step, lead: float) -> None:
        """Of another track's reading of the same frame, over which this one has that `lead`."""
        self.views = tuple(
            own.rivalled(mine.fit, theirs.fit, lead)
            if mine.fit and theirs.fit and mine.fit.shape.part is theirs.fit.shape.part
            else own
            for own, mine, theirs in zip(self.views, step.placements, rivals.placements, strict=True)
        )

    def step(self, instant: Instant, found: Sequence[Fit | None] = ()) -> Step:
        """`found` holds a fit for each view, to stand in for the track's own."""
        since_s, instant = instant.step_s, instant.after(self._skipped)
        rhythm = instant.rhythm or self.smoother.rhythm.advanced(instant.step_s, instant.r_wave)
        if self.smoother.window.slots:
            transition = state.advance(rhythm.beat, instant.step_s, instant.pans_mm, instant.slack_mm)
        else:
            transition = self.start.transition(rhythm.beat, len(self.views))
        placements = []
        for index, (own, view) in enumerate(zip(self.views, instant.views, strict=True)):
            expected = self.expect(own, view, rhythm.beat, transition, since_s)
            placements.append(self._place(own, view, expected, instant.breath, since_s, found[index : index + 1]))

        fits = [(each.view, each.fit) for each in placements if each.fit]
        identity = self.identity
        if fits:
            bent = self.model.bent(self.smoother.window.shared)
            signs = [read_signs(view, fit, bent) for view, fit in fits]
            identity = identity.after(signs, max(view.artery_mm for view, _ in fits), since_s)
        score = sum(fit.merit for _, fit in fits)
        return Step(instant, since_s, rhythm, transition, tuple(placements), identity, score)

    def score_after(self, step: Step) -> float:
        return self.score + min(step.since_s / SCORE_MEMORY_S, 0.5) * step.instant.contrast * (step.score - self.score)

    def update(self, step: Step) -> None:
        instant = step.instant
        self.clock_s, self.watched_s = self.clock_s + step.since_s, self.watched_s + step.since_s * step.tracking
        self.identity, self.score = step.identity, self.score_after(step)
        self.unseen_mm *= not step.tracking
        self.views = tuple(
            replace(own, filling=now.filling) for own, now in zip(self.views, step.placements, strict=True)
        )
        self._skipped = instant if instant.step_s < LEAST_STEP_S and self.smoother.window.slots else None
        if self._skipped:
            return
        self.smoother.learn(step)
        self.views = tuple(
            self._taught(*pair, instant.step_s) for pair in zip(self.views, step.placements, strict=True)
        )
        if instant.breath is not None and step.tracking:
            breath_mm = self.smoother.window.newest[state.BREATH]
            self.breathing = self.breathing.taught(instant.breath, breath_mm, instant.step_s)

    def question(self, step: Step, offered: Step | None = None) -> None:
        """After `update`: tries the branches where a search has `offered` them, or else the most suspect elsewhere."""
        if self._skipped:
            return
        views = list(self.views)
        for index, placement in enumerate(step.placements):
            if fit := placement.fit:
                other = offered.placements[index].fit if offered else None
                if not (other and differ(other, fit)):
                    views[index], other = self._rerouted(views[index], placement, fit)
                if other:
                    views[index] = self._revised(views[index], placement.view, fit, other)
        self.views = tuple(views)

    def foresee(self, step_s: float) -> None:
        """Gets ready for a frame that comes about this much later."""
        if not self._skipped:
            self.smoother.foresee((own.projection for own in self.views), max(step_s, LEAST_STEP_S))

    def expect(
        self, own: ViewTrack, view: Observation, beat: state.Beat, transition: Transition, since_s: float
    ) -> Gaussian:
        """The next frame's state and coefficients. Of its rest, some is the last frame's and some is new."""
        joint, size = self.smoother.predict(transition, own.projection, beat, lead(beat, view)), len(transition.offset)
        joint.mean[size:] += np.exp(-since_s / REST_MEMORY_S) * own.rest
        np.einsum("ii->i", joint.covariance)[size:] += self.noise_scale * self.model.rest_variance
        return joint

    def prior(self, expected: Gaussian) -> Prior:
        return Prior(expected.marginal(slice(-2 * self.model.modes, None)), self.model.surprise_variance)

    def _place(
        self,
        own: ViewTrack,
        view: Observation,
        expected: Gaussian,
        breath: float | None,
        since_s: float,
        found: Sequence[Fit | None],
    ) -> Placement:
        coefficients, part, landmarks = slice(-2 * self.model.modes, None), self.model.vessels.part(self.groups), []
        shape = Shape(own.projection, part, expected.mean[coefficients])
        if not found and not (view.contrast and view.artery_mm > FULL * self.identity.fullest_mm):
            placed = bool(self.watched_s or self.start.tables or own.catheter.landmarks or view.contrast)
            landmarks = own.catheter.measurements(view, shape, expected, self.clock_s, placed)
            landmarks += self.breathing.measurements(breath, len(expected.mean))
            for landmark in landmarks:
                expected = expected.given(landmark.rows, landmark.observed, landmark.noise)
            shape = shape.moved_to(expected.mean[coefficients])
        fit, filling = found[0].held_to(self.prior(expected)) if found and found[0] else None, own.filling
        if view.contrast and not found:
            fit = best_fit(view, self.prior(expected), shape, filling.presence(part), own.explained)
        if fit and (fit.score < 0 or fit.association.explained @ view.centres[:, PROBABILITY] < LEAST_MM):
            fit = None
        if fit:
            filling = filling.after(fit, since_s)
        elif view.live and not found:
            hinted = drawn_to_wire(view, shape, expected.marginal(coefficients))
            expected = Gaussian(np.r_[expected.mean[: -len(hinted)], hinted], expected.covariance)
        return Placement(
            view, own.projection, expected, self.noise_scale * self.model.rest_variance, landmarks, fit, filling
        )

    def _taught(self, own: ViewTrack, placement: Placement, step_s: float) -> ViewTrack:
        if not (fit := placement.fit):
            return replace(own, rest=0.0, explained=1.0)
        # The strain that a fit should have is the number of coefficients that the image determines.
        excess = (fit.strain + 3) / (np.vdot(fit.covariance, fit.pull.information) + 3)
        self.noise_scale = min(max(self.noise_scale * min(max(float(excess), 0.5), 4) ** 0.3, 1), MOST_NOISE_SCALE)
        catheter, view = own.catheter, placement.view
        if not placement.landmarks:
            catheter = catheter.taught(view, fit.shape, self.smoother.window.newest[state.BEAT], self.clock_s)
        contested = own.contested_mm2 * np.exp(-step_s / CONTESTED_S)
        return self._left_at(replace(own, catheter=catheter, contested_mm2=contested), view, fit)

    def _left_at(self, own: ViewTrack, view: Observation, fit: Fit) -> ViewTrack:
        window, beat = self.smoother.window, self.smoother.rhythm.beat
        frame = np.concatenate([beat.mean, window.newest[state.BREATH :]])
        usual = own.projection.predict(window.shared, frame, lead(beat, view))
        return replace(own, rest=fit.shape.coefficients - usual[0], explained=fit.explained(view))

    def _rerouted(self, own: ViewTrack, placement: Placement, fit: Fit) -> tuple[ViewTrack, Fit | None]:
        part, built_up = fit.shape.part, own.unquestioned.copy()
        built_up[part.nodes] += (
            suspicion(placement.doubts) * fit.shape.clear * (may_be_freed(part.parent) & ~part.inferred)
        )
        other = None
        if built_up.max() > SUSPECT:
            self._questions += 1
            free = suspect_branch(part.parent, built_up[part.nodes], self._questions)
            built_up[part.nodes[free]], other = 0, rerouted(placement.view, fit, free)
        return replace(own, unquestioned=built_up), other

    def _revised(self, own: ViewTrack, view: Observation, fit: Fit, other: Fit) -> ViewTrack:
        ahead = revise(self.smoother.window, other)
        if ahead >= 0:
            moved = fit.shape.part.nodes[apart_mm(other, fit) > SAME_MM]
            own = self._left_at(replace(own, filling=own.filling.without(moved)), view, other)
        return own.rivalled(fit, other, abs(ahead))

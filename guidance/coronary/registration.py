"""One tree against the images: searches until it is found, follows it, and keeps what it learns of the patient."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.fitting.fit import Fit, strain_cost
from guidance.coronary.fitting.search import search
from guidance.coronary.lock import Lock, View
from guidance.coronary.memory import Memory
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.recall import Bearing, Resumable
from guidance.coronary.sensing.injection import FIRST_LOOK_S
from guidance.coronary.sensing.scene import Sight
from guidance.coronary.smoother import Prediction
from guidance.coronary.trust.diagnosis import MOST_POSTURE_DEG, Diagnosis, mistakes, posture_deg
from guidance.coronary.trust.reliability import first_impression, read_signs
from guidance.geometry.camera import Camera

# Log odds that a lock is right: to give it up, to take it, and to stop looking for a better one.
DROP, TAKE, SURE = -4.0, -1.5, 2.2
LEAD, APART_MM = 4.0, 0.7  # by which a search must beat a lock, and differ from it, to replace it
DIAGNOSE_AFTER_S = 0.8
STAKE = (0.03, 0.2)  # the share of a young and of an old lock's evidence by which a search must lead to restart it
STRAY_MM = 20.0  # more than beat and breath move a tree
# Of clear lines that are new, for a search to be worth making: when contrast was seen to arrive, and when not.
LEAST_FRESH_MM, UNANNOUNCED_FRESH_MM = 5.0, 15.0
UNANNOUNCED_MM = 90.0  # the length to match when no contrast was seen to arrive


class Registration:
    def __init__(self, vessels: Vessels, model: MotionModel) -> None:
        self.vessels, self.model = vessels, model
        self.chosen: frozenset[int] | None = None  # the groups that the operator says are injected
        self.lock: Lock | None = None
        self.reset()

    def reset(self) -> None:
        self.rhythm, self.memory, self.lock = Rhythm(), Memory(self.model), None
        # A tree with an occlusion on the CT is the one being treated, whichever side is injected.
        self._known = frozenset(self.vessels.branch_group[self.vessels.branch[self.vessels.inferred]].tolist())
        self._rng = np.random.default_rng(0)
        self.begin(None, after_gap=True)

    def put_by(self) -> Bearing | None:
        """Let go of the lock, and return what would take it up again at this angle."""
        lock, self.lock = self.lock, None
        return Bearing.of(lock) if lock and lock.identity.log_odds > 1 else None

    def begin(self, resumable: Resumable | None, after_gap: bool) -> None:
        """Start on a run, or on a new angle within one."""
        if after_gap:
            self.rhythm.restart()
        self.lock, self._resumable = None, resumable
        self.ostium: tuple[int, Floats] | None = None  # the operator's starting point: view and pixel
        self.diagnosis = Diagnosis()
        self.recalled = self.was_found = self.askew = False
        self.unsure_s = 0.0  # of contrast with no sure lock
        self._anchor_mm = resumable.anchor_mm if resumable else None
        self._projections: list[Projection] = []
        self._last_sure: tuple[Floats, float] | None = None  # where the tree was, and how opaque at most
        self._unsettled: Callable[[], None] | None = None
        self._searches = self._opinions = 0
        self._run_s = self._unchallenged_s = self._challenged_mm = 0.0
        self._next_look_s = 0.1  # the first frame has enough to do

    def track(self, sights: Sequence[Sight], step_s: float, r_wave: tuple[float, float] | None) -> None:
        """Do what this frame's overlay needs, and leave the rest to `settle`."""
        self.settle()
        self._project(sights)
        self.rhythm.advance(sights[0].frame.time_s, step_s, r_wave)
        beat, prediction = self.rhythm.expect(), None
        pans_mm, slack_mm = np.array([s.pan_mm for s in sights]), np.array([s.slack_mm for s in sights])
        resumable, self._resumable = self._resumable, None
        if resumable and np.isfinite(slack_mm).all():
            self.lock, self.recalled = resumable.resume(self.memory.learnt(), self.model, self._projections), True
            self._adopt(self.lock, resumable.lit)
        if lock := self.lock:
            transition = state.advance(
                step_s + (resumable.gap_s if resumable else 0), lock.beat, beat, pans_mm, slack_mm
            )
            prediction = Prediction(lock.window, transition, beat, self.model, lock.liveliness)
            lock.place(prediction, sights, step_s)
            self.recalled &= not lock.tracking
            if lock.identity.log_odds < DROP:
                self.lock = None
        contrast = any(sight.contrast for sight in sights)
        self._run_s, self.unsure_s = self._run_s + step_s, self.unsure_s + step_s * contrast
        # Only a search that may give this very frame an overlay is worth making it wait for.
        pressing = contrast and not (self.lock and self.lock.tracking) and self.unsure_s <= DIAGNOSE_AFTER_S
        if pressing:
            self._search(sights, beat, step_s)
        self._unsettled = partial(self._reflect, sights, step_s, beat, prediction, pressing)

    def settle(self) -> None:
        """Finish the last frame: learn from it, and look for a better lock if there is reason to."""
        work, self._unsettled = self._unsettled, None
        if work:
            work()

    def _reflect(
        self, sights: Sequence[Sight], step_s: float, beat: state.Beat, prediction: Prediction | None, searched: bool
    ) -> None:
        if lock := self.lock:
            lock.learn()
            if prediction and prediction.window is lock.window:
                self.rhythm.observe(*prediction.shown_contraction(), step_s * lock.views[0].full)
        if lock and lock.tracking and lock.identity.log_odds > SURE:
            self._known |= lock.lit
            if fit := lock.views[0].fit:
                rise = max(sights[0].rise, self._last_sure[1] if self._last_sure else 0)
                self._last_sure = fit.shape.coefficients[:2] - sights[0].panned_mm, rise
            self.memory.trust(lock.window, step_s)
            self.unsure_s, self.diagnosis = 0.0, Diagnosis()
            if not searched and self._wants_second_opinion(lock, step_s):
                turned_deg = posture_deg(lock.views[0].placement.shape, lock.window.shared)
                self.askew = turned_deg > MOST_POSTURE_DEG
                self._search(sights, beat, step_s)
        elif not any(sight.contrast for sight in sights):
            self._look_anyway(sights, beat, step_s)
        elif not searched:
            self._searches += 1
            if self.vessels.source == "ct" and self.unsure_s > DIAGNOSE_AFTER_S and self._searches % 2:
                self._diagnose(sights[0], beat)
            else:
                self._search(sights, beat, step_s)
        if self.lock:
            self.lock.learn()

    def _look_anyway(self, sights: Sequence[Sight], beat: state.Beat, step_s: float) -> None:
        """Now and then: the contrast may be too faint to notice, or have been there since the first frame."""
        if self.lock or self._run_s < self._next_look_s:
            return
        self._next_look_s, self._searches = self._run_s + np.clip(self._run_s / 3, 0.12, 1.0), self._searches + 1
        if self._searches % 2 and self._run_s < FIRST_LOOK_S:
            sights = [replace(sight, evidence=sight.evidence.naive()) for sight in sights]
        self._search(sights, beat, step_s)

    def _wants_second_opinion(self, lock: Lock, step_s: float) -> bool:
        """A lock taken while the tree was filling may have a branch wrong, and would go on agreeing with itself."""
        if self.vessels.source != "ct":  # a roadmap was laid on its vessels to begin with
            return False
        self._unchallenged_s += step_s
        grown = lock.most_shown_mm > 1.2 * self._challenged_mm
        fit = lock.views[0].fit
        full = bool(fit and fit.matched_mm > 0.8 * lock.views[0].most_mm)
        return full and self._unchallenged_s > (0.15 if grown else max(0.3, lock.age_s / 3))

    def _project(self, sights: Sequence[Sight]) -> None:
        if self._anchor_mm is None:
            self._anchor_mm = -np.array(sights[0].frame.geometry.table_mm or (0.0, 0.0, 0.0))
        if [projection.camera for projection in self._projections] != [sight.camera for sight in sights]:
            self._projections = [self._projection(sight.camera, sight, view) for view, sight in enumerate(sights)]
            for view, projection in zip(self.lock.views if self.lock else (), self._projections, strict=False):
                view.projection = projection

    def _projection(self, camera: Camera, sight: Sight, view: int) -> Projection:
        assert self._anchor_mm is not None
        return Projection(self.vessels, self.model, camera, sight.evidence.image, self._anchor_mm, view)

    def _adopt(self, lock: Lock, lit: frozenset[int]) -> None:
        lock.lit, lock.drawn = lit, lit | self._known | (self.chosen or frozenset())
        lock.possible = self.chosen or lock.possible

    def _best(
        self,
        prediction: Prediction,
        sights: Sequence[Sight],
        projections: Sequence[Projection],
        likely: frozenset[int] | None = None,
    ) -> tuple[float, list[Fit]]:
        """Search each view for one and the same tree. Returns its log odds and each view's fit."""
        groups = sorted(self.chosen or range(len(self.vessels.group_names)))
        choices = [self.vessels.part(choice) for choice in ([likely] if likely else [frozenset([g]) for g in groups])]
        fits, log_odds = [], []
        for view, (sight, projection) in enumerate(zip(sights, projections, strict=True)):
            ostium_mm = (
                sight.evidence.image.mm_from_px(self.ostium[1]) if self.ostium and self.ostium[0] == view else None
            )
            fit = search(prediction.expect(projection, sight.delay_s), choices, sight.evidence, ostium_mm, self._rng)
            if not fit:
                return -np.inf, []
            choices = [fit.part]
            fits.append(fit)
            log_odds.append(first_impression(read_signs(fit, sight.evidence, 0.0)))
        return float(np.mean(log_odds)), fits

    def _search(self, sights: Sequence[Sight], beat: state.Beat, step_s: float) -> None:
        held = self.lock
        if not (held and held.tracking) and max(sight.evidence.fresh_mm.sum() for sight in sights) < (
            LEAST_FRESH_MM if any(sight.contrast for sight in sights) else UNANNOUNCED_FRESH_MM
        ):
            return
        sure = held and held.tracking and held.identity.log_odds > SURE
        # What was learnt may be what is wrong, and a second opinion must not be told what the first has concluded.
        self._opinions += 1
        if self._opinions % 2 == 0 and not sure and self.unsure_s > 0.4:
            window = self.memory.innocent
        else:
            window = held.origin if held and held.tracking else self.memory.learnt()
        prediction = Prediction(window, state.start(beat), beat, self.model)
        likely = held.lit if held and sure and self._opinions % 3 else None
        log_odds, found = self._best(prediction, sights, self._projections, likely)
        self.diagnosis.note(log_odds)
        self._unchallenged_s, self._challenged_mm = 0.0, held.most_shown_mm if held else 0.0
        if log_odds < self._bar(found, sights[0]):
            return
        if held and not _supplants(found, held):
            return
        if window is self.memory.innocent:
            self.rhythm.forget_size()
        prediction.window = window.past()
        views = [View(projection, Filling(self.vessels)) for projection in self._projections]
        self.lock, self.recalled, self.was_found = (
            Lock(self.vessels, self.model, prediction.window, window, beat, views),
            False,
            True,
        )
        self._adopt(self.lock, frozenset(found[0].part.group.tolist()))
        self.lock.place(prediction, sights, step_s, found)
        self.memory.distrust()

    def _bar(self, found: Sequence[Fit], sight: Sight) -> float:
        """The log odds that a search must reach. Without an injection, a catheter and a lead can pass for a tree."""
        if not found:
            return np.inf
        if self._last_sure:
            shift_mm, rise = self._last_sure
            strayed = np.hypot(*(found[0].shape.coefficients[:2] - sight.panned_mm - shift_mm)) > STRAY_MM
            if sight.rise < 0.6 * rise and (strayed or not sight.contrast):
                return np.inf
        if not sight.contrast:
            return SURE if found[0].matched_mm > UNANNOUNCED_MM else np.inf
        held = self.lock
        return SURE if held and not held.tracking and held.identity.log_odds > SURE else TAKE

    def _diagnose(self, sight: Sight, beat: state.Beat) -> None:
        options = mistakes(sight.frame.geometry, *sight.frame.pixels.shape)
        mistake, camera = options[self.diagnosis.tried % len(options)]
        prediction = Prediction(self.memory.innocent, state.start(beat), beat, self.model)
        self.diagnosis.note(self._best(prediction, [sight], [self._projection(camera(), sight, 0)])[0], mistake)


def _supplants(found: Sequence[Fit], held: Lock) -> bool:
    """Whether a search's fits call for a new lock. That costs the learnt beat, so a small lead only corrects a view."""
    olds = [view.fit for view in held.views]
    # Both are held to the search's prior.
    leads = [
        new.score - (old.evidence - strain_cost(new.expected.strain(old.shape.coefficients)) if old else 0)
        for new, old in zip(found, olds, strict=True)
    ]
    if not all(old and old.part is new.part for new, old in zip(found, olds, strict=True)):
        return sum(leads) > LEAD
    differ = False
    for view, new, lead in zip(held.views, found, leads, strict=True):
        assert view.fit
        if lead > LEAD and np.square(new.shape.at_mm - view.fit.shape.at_mm).sum(axis=1).mean() > APART_MM**2:
            view.correction, differ = new.shape.coefficients - view.fit.shape.coefficients, True
    stake = np.interp(held.age_s, (0.3, 2), STAKE) * sum(old.evidence for old in olds if old)
    return differ and sum(leads) >= float(stake)

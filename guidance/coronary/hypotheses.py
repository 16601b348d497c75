"""A few tracks of one tree under one score: propose, compare, prune.

Lock-on, a better placement of the whole tree, and a second injected tree are all proposals. The leader is drawn, and
it also tries other courses for its branches, one at a time.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.fitting.fit import SAME_MM, Fit, apart_mm, best_fit, differ
from guidance.coronary.fitting.search import search
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.memory import TRUST_AFTER_S, Memory
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.overlay import render
from guidance.coronary.sensing.observation import Instant, Observation
from guidance.coronary.step import Step
from guidance.coronary.track import Track, ViewTrack
from guidance.coronary.trust.mistakes import Diagnosis, askew
from guidance.estimation.rivals import pruned, ranked
from guidance.records import Estimate

MOST_TRACKS = 3
LEAD, LEAD_SHARE, HOPELESS = 3.0, 0.015, 25.0  # in the running score: to take over, and to be dropped
PROBATION_S = 1.0  # a challenger that has not taken over by then never will
SURE, DOUBTFUL = 0.9, 0.15  # the chance of a track's being right
SEARCH_EVERY_S, DIAGNOSE_AFTER_S = 0.12, 0.8
GROWN, MOSTLY = 1.05, 0.6
FILLED = 0.75  # of the most artery seen
UNEXPLAINED_MM = 40.0  # of artery, for the other tree to be proposed


class Hypotheses:
    def __init__(self, model: MotionModel, chosen: frozenset[int] | None = None) -> None:
        self.model, self.vessels = model, model.vessels
        self.chosen = chosen  # the groups that the operator says are injected
        self.memory = Memory(model)
        self.rhythm = Rhythm()  # the leader's, or with none, the ECG's
        # A tree with an occlusion on the CT is the one being treated, whichever side is injected.
        self.found = frozenset(self.vessels.branch_group[self.vessels.branch[self.vessels.inferred]].tolist())
        self.begin()

    def begin(self, after_gap: bool = False, anchor_mm: Floats | None = None) -> None:
        """Start on a run, or on a new angle within one. `anchor_mm` is where the tree's centre is first placed."""
        self.memory.consolidate()
        self.rhythm = self.rhythm.restarted() if after_gap else self.rhythm
        self.tracks: list[Track] = []  # the leader first
        self.drawn = False  # in this run
        self.ostium: tuple[int, Floats] | None = None  # the operator's starting point: view and pixel
        self.diagnosis, self.askew = Diagnosis(), False
        self.doubted_s = 0.0  # of contrast with no sure track
        self._steps: dict[Track, Step] = {}
        self._offered: dict[Track, Step] = {}  # a search's reading of this frame, if it has only branches elsewhere
        self._born_s: dict[Track, float] = {}
        self._projections: list[Projection] = []
        self._anchor_mm = anchor_mm
        self._clock_s, self._searched_s, self._searches = 0.0, -np.inf, 0
        self._searched_mm = 0.0  # the most artery that any search has seen

    @property
    def leader(self) -> Track | None:
        return self.tracks[0] if self.tracks else None

    @property
    def reading(self) -> Step | None:
        """The leader's, of the latest frame."""
        return self._steps.get(self.tracks[0]) if self.tracks else None

    def drawing(self, step: Step, ahead_s: float = 0.0, in_space: bool = False) -> Estimate:
        groups = self.tracks[0].groups | self.found | (self.chosen or frozenset())
        return render(self.tracks[0], step, groups, ahead_s, in_space)

    def step(self, instant: Instant) -> Step | None:
        """The leader's reading of a frame. Only a search that may give this very frame an overlay is made first."""
        self.projections(instant.views)
        self._clock_s, self._steps, self._offered = self._clock_s + instant.step_s, {}, {}
        if leader := self.leader:
            self._steps[leader] = leader.step(instant)
        step = self.reading
        adrift = not (step and step.tracking and step.identity.chance > DOUBTFUL)
        if adrift and self.doubted_s < DIAGNOSE_AFTER_S and self._may_be_injection(instant):
            self._propose(instant)
            self._rank(instant)
        return self.reading

    def update(self, instant: Instant) -> None:
        """Once the overlay is sent: the challengers read the frame, new ones are proposed, and the survivors learn."""
        for track in self.tracks:
            self._steps[track] = self._steps.get(track) or track.step(instant)
        step = self.reading
        sure = bool(step and step.tracking and step.identity.chance > SURE)
        self.doubted_s = 0.0 if sure else self.doubted_s + instant.step_s * self._may_be_injection(instant)
        # A track taken while the tree was filling may have a branch wrong, and would go on agreeing with itself.
        settled = sure and instant.artery_mm < GROWN * self._searched_mm
        pause_s = max(SEARCH_EVERY_S, self.tracks[0].watched_s if settled else 0)
        # A roadmap was laid on its vessels to begin with, so only a doubt calls for another search.
        worth = self._may_be_injection(instant) and (
            self.vessels.source == "ct" or not step or step.identity.chance < 0.5
        )
        if worth and self._clock_s - self._searched_s >= pause_s:
            self._propose(instant)
        self._rank(instant)
        for track in self.tracks[1:]:
            self.tracks[0].hear_of(self._steps[self.tracks[0]], self._steps[track], self.tracks[0].score - track.score)
        for track in self.tracks:
            track.update(self._steps[track])
        # In a wash-out the twigs that a CT lacks are the last to clear, and would draw its branches off their vessels.
        leader = self.leader if self.vessels.source == "ct" and instant.contrast else None
        if leader and instant.artery_mm > FILLED * leader.identity.fullest_mm:
            leader.question(self._steps[leader], self._offered.get(leader))
            self.askew = askew(leader)
        for track in self.tracks:
            track.foresee(instant.step_s)
        if not instant.contrast:  # so that the first filled frame finds these cached
            self.memory.window(len(instant.views))
            for projection in self._projections:
                _ = projection.unlearnt.potential
        self.rhythm = (
            self.leader.smoother.rhythm if self.leader else self.rhythm.advanced(instant.step_s, instant.r_wave)
        )
        if sure and self.leader:
            self.found, self.diagnosis = self.found | self.leader.groups, Diagnosis()
            self.memory.trust(self.leader.smoother)

    def _may_be_injection(self, instant: Instant) -> bool:
        """The last of a wash-out is too little to search by, or to doubt a track for."""
        leader, artery_mm = self.leader, instant.artery_mm
        trusted = leader and leader.identity.chance > 0.5
        return instant.contrast and not (leader and trusted and artery_mm < 0.4 * leader.identity.fullest_mm)

    def _propose(self, instant: Instant) -> None:
        self._searched_s, self._searches = self._clock_s, self._searches + 1
        self._searched_mm = max(self._searched_mm, instant.artery_mm)
        leader, step = self.leader, self.reading
        groups = sorted(self.chosen or range(len(self.vessels.group_names)))
        if leader and step and step.tracking and (others := set(groups) - leader.groups):
            fit, view = step.placements[0].fit, instant.views[0]
            if fit and view.artery_mm - fit.matched_mm > UNEXPLAINED_MM and step.identity.usual is not None:
                both = leader.copy()
                both.groups = leader.groups | {sorted(others)[self._searches % len(others)]}
                if _shows_every_tree(second := both.step(instant)) and self._enter(both, second, instant):
                    return
        choices = [frozenset([group]) for group in groups]
        if leader and len(leader.groups) > 1 and step and step.tracking:  # each tree in turn, then all from there
            first = frozenset([sorted(leader.groups)[self._searches % len(leader.groups)]])
            if found := self._found(instant, self._projections, [first], leader.groups):
                self._enter(*found, instant)
            return
        if self.vessels.source == "ct" and self.doubted_s > DIAGNOSE_AFTER_S and self._searches % 2:
            mistake, camera = self.diagnosis.next(instant.views[0])
            view = replace(instant.views[0], camera=camera)
            mistaken = self._found(replace(instant, views=(view,)), [self._projection(view, 0)], choices)
            self.diagnosis = self.diagnosis.after(mistaken and mistaken[1], mistake)
        elif found := self._found(instant, self._projections, choices):
            self.diagnosis = self.diagnosis.after(found[1])
            self._enter(*found, instant)

    def _found(
        self,
        instant: Instant,
        projections: Sequence[Projection],
        choices: list[frozenset[int]],
        together: frozenset[int] | None = None,
    ) -> tuple[Track, Step] | None:
        """A new track from a search of each view for one and the same tree. What was learnt may be what is wrong."""
        forgetful = self.doubted_s > DIAGNOSE_AFTER_S / 2 and self._searches % 4 < 2
        views = [ViewTrack.new(projection) for projection in projections]
        track = Track(self.memory.smoother(len(views), self.rhythm, forgetful), views, choices[0])
        if self.leader:
            track.start_beside(self.leader)
        beat = self.rhythm.advanced(instant.step_s, instant.r_wave).beat
        fits: dict[int, Fit | None] = {}
        for index in sorted(range(len(projections)), key=lambda index: -instant.views[index].artery_mm):
            own, view = track.views[index], instant.views[index]
            prior = track.prior(track.expect(own, view, beat, track.start.transition(beat, len(views)), 0.0))
            shapes = {groups: Shape(own.projection, self.vessels.part(groups), prior.usual.mean) for groups in choices}
            ostium_mm = self.ostium[1] * view.pixel_mm if self.ostium and self.ostium[0] == index else None
            fits[index] = fit = search(view, prior, shapes.values(), ostium_mm, self._searches - 1)
            choices = [frozenset(fit.shape.part.group.tolist())] if fit else choices
            if fit and together:
                whole = Shape(own.projection, self.vessels.part(together), fit.shape.coefficients)
                fits[index] = best_fit(view, prior, whole, own.filling.presence(whole.part))
        track.groups = together or choices[0]
        # Two searches are seldom lucky at once, so a view that the leader reads better keeps that reading.
        for index, placement in enumerate(self.reading.placements if self.reading and len(fits) > 1 else ()):
            new, old = fits[index], placement.fit
            if new and old and new.shape.part is old.shape.part:
                fits[index] = max(new, old, key=lambda fit: fit.association.evidence)
        step = track.step(instant, [fits[index] for index in sorted(fits)])
        return (track, step) if step.tracking else None

    def _enter(self, track: Track, step: Step, instant: Instant) -> bool:
        """Whether a proposal becomes a challenger. One that only comes close still makes the leader doubt."""
        if not (leader := self.leader):
            track.score = step.score
        else:
            leading = self._steps[leader]
            # By the image alone: a new track has yet to learn the shape that it is strained by.
            leader.hear_of(leading, step, leading.evidence - step.evidence)
            if step.evidence < leading.evidence or _same(step, leading):
                return False
            # A leader that has learnt a beat and a catheter keeps them, and hears of the other branches.
            if self.vessels.source == "ct" and leader.watched_s > TRUST_AFTER_S and _same_trunk(step, leading):
                self._offered[leader] = step
                return False
        self.tracks.append(track)
        self._steps[track], self._born_s[track] = step, self._clock_s
        return True

    def _rank(self, instant: Instant) -> None:
        leader, steps = self.leader, self._steps
        lead = LEAD + LEAD_SHARE * max(leader.score, 0) if leader else 0.0
        scores = {track: track.score_after(steps[track]) for track in self.tracks if track in steps}
        # A tree can be bent onto any artefact, which must not unseat a leader that is believed, or once was.
        believed = leader and leader.identity.chance > (DOUBTFUL if leader.identity.inherited else 0.5)
        rivals = [track for track in scores if track is not leader and believed]
        ranking = ranked(scores, leader, lead, [track for track in rivals if steps[track].identity.chance < DOUBTFUL])
        for track in list(ranking)[1:]:
            on_probation = self._clock_s - self._born_s.get(track, 0) < PROBATION_S or track is leader
            if not (on_probation and instant.contrast):
                del ranking[track]
        kept = pruned(
            ranking,
            lambda one, other: _same(steps[one], steps[other]),
            hopeless=lead + HOPELESS,
            age=lambda track: track.watched_s,  # the elder knows the beat
        )
        self.tracks = (kept + [track for track in self.tracks if track not in steps])[:MOST_TRACKS]

    def projections(self, views: Sequence[Observation]) -> list[Projection]:
        """For these views' cameras, which all tracks then use."""
        if self._anchor_mm is None:
            self._anchor_mm = -np.array(views[0].geometry.table_mm or (0.0, 0.0, 0.0))
        cameras = [view.camera.projection.tobytes() for view in views]
        if cameras != [projection.camera.projection.tobytes() for projection in self._projections]:
            self._projections = [self._projection(view, index) for index, view in enumerate(views)]
            for track in self.tracks:
                track.views = tuple(
                    replace(own, projection=new) for own, new in zip(track.views, self._projections, strict=True)
                )
        return self._projections

    def _projection(self, view: Observation, index: int) -> Projection:
        assert self._anchor_mm is not None
        return Projection(self.model, view.camera, view.pixel_mm, self._anchor_mm, index)


def _shows_every_tree(step: Step) -> bool:
    if not (fit := step.placements[0].fit):
        return False
    group, step_mm = fit.shape.part.group, fit.shape.projection.model.vessels.step_mm
    # The stump of an occlusion is short, but no stray twig is so wide.
    worth = fit.association.likeness * (1 - fit.association.covered) * np.clip(fit.shape.radius_mm / 0.7, 1, 2.5)
    own_mm = np.bincount(group, step_mm * fit.matched * worth)
    return bool(own_mm[np.unique(group)].min() > UNEXPLAINED_MM)


def _same_trunk(a: Step, b: Step) -> bool:
    """Whether two tracks agree on most of the vessels that they match."""
    return all(
        one
        and other
        and one.shape.part is other.shape.part
        and np.average(apart_mm(one, other) < SAME_MM, weights=other.matched * other.shape.radius_mm + 1e-9) > MOSTLY
        for one, other in zip((each.fit for each in a.placements), (each.fit for each in b.placements), strict=True)
    )


def _same(a: Step, b: Step) -> bool:
    """Whether two tracks have the same branches on the same vessels."""
    pairs = [(one.fit, other.fit) for one, other in zip(a.placements, b.placements, strict=True)]
    return not any(differ(one, other) if one and other else one or other for one, other in pairs)

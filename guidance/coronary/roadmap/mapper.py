"""Decides when to take a roadmap from the images, when to grow it, and which stored one an injection belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial.distance import cdist

from guidance.arrays import Floats
from guidance.coronary.hypotheses import DOUBTFUL, SURE, Hypotheses
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.rhythm import Rhythm
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.roadmap.drafting import draft
from guidance.coronary.roadmap.handover import handed_over, model_of, started
from guidance.coronary.saved import SAME_SIDE, SavedTrack
from guidance.coronary.sensing.backdrop import Backdrop
from guidance.coronary.sensing.observation import PROBABILITY, RADIUS, Instant
from guidance.coronary.step import Step
from guidance.coronary.trust.identity import Identity
from guidance.geometry.tree import Tree

SHORTEST_MM, WORTH_KEEPING_MM, MOST_ROADMAPS = 35.0, 80.0, 4
# A tree takes about a second to fill; after that only slow flow, another phase or a pan shows more.
PAUSE_S = ((0.6, 3.0), (0.19, 0.6))  # between drafts, by the time that the roadmap has seen vessels
FULL = 0.7  # of the most artery seen, for a frame to count for or against a roadmap
# For a draft: of that, and of the most contrast near the ostium. Less is a wash-out, with its veins.
FULLEST, PROXIMAL = 0.85, 0.5
DARKEST_MEMORY_S = 20.0  # a later injection may be weaker
PUFF = 0.6  # of the 3D tree's length: an injection that shows more makes a better roadmap of its own
REFILLED = 0.85  # of a stored roadmap, for an injection to be more than a puff, which would cut it short
WORTH_CHANGING = ((1.0, 2.5), (0.04, 0.1))  # the share of a roadmap's length, by that time: a handover loses some beat
FOREIGN, FOREIGN_S = 0.45, 0.2  # an injection that a roadmap explains less of than this, for so long, is another's
YOUNG_S, OUTGROWN = 0.6, 1.2  # a roadmap so young is begun again when the arteries on show grow so much
# An artery that is left out: how wide it is, how sure, and how far from any line.
WIDE_RADIUS_MM, SURELY, OFF_MM = 0.5, 0.9, 2.5
BONE = 0.03  # with this much attenuation in the backdrop, it may be none
LACKING_MM = 20.0  # of such artery, for a draft not to wait
EMPTY_S = 0.1
COMPLETE = ((0.06, 0.3), (1.0, 0.5))  # the factor on the reliability, by the share that is left out or invented


@dataclass(eq=False)
class Roadmap:
    """One view's flat tree, or the 3D tree that stands in where a view has none."""

    tree: Tree
    hypotheses: Hypotheses
    saved: SavedTrack | None = None

    @classmethod
    def of(cls, tree: Tree) -> "Roadmap":
        return cls(tree, Hypotheses(MotionModel(Vessels(tree, "ct" if tree.from_angiograms else "angiogram"))))

    @property
    def side(self) -> str | None:
        return self.hypotheses.vessels.sides[0]

    @property
    def flat(self) -> bool:
        return not self.tree.from_angiograms


class Mapper:
    def __init__(self) -> None:
        self.side: str | None = None  # the tree that the operator says is injected
        self.begin([])

    @property
    def hypotheses(self) -> Hypotheses | None:
        return self.present.hypotheses if self.present else None

    @property
    def shown(self) -> Roadmap | None:
        """The present roadmap, while it lies on the vessels of an injection."""
        return self.present if self._step and self._step.tracking and not self._foreign_s else None

    @property
    def _chosen(self) -> bool:
        return self.side in ("left", "right") or self.start_px is not None

    def begin(self, stored: list[Roadmap], instant: Instant | None = None, in_depth: Roadmap | None = None) -> None:
        """Start on a run, at a position whose roadmaps are `stored`, the latest last. New ones are added to it.

        `in_depth` is the 3D tree of the side that was last injected.
        """
        self._stored = stored
        self.present: Roadmap | None = None
        self._recalled: Roadmap | None = None  # the stored roadmap that the present one is, or grew from
        self._stand_in = in_depth if in_depth and all(each.side != in_depth.side for each in stored) else None
        offered = [*filter(None, [self._stand_in]), *stored]
        self._untried = [each for each in offered if self.side in (None, "both", each.side)]
        self.start_px: Floats | None = None  # the operator's ostium
        self._surest: Identity | None = None  # of the present one, when it last lay surely on a full tree
        self._step: Step | None = None
        self._growing: Iterator[Roadmap | None] | None = None
        self._rhythm = Rhythm()
        self._backdrop: Backdrop | None = None
        self._foreign_s = self._drafted_s = self._started_mm = self._darkest = 0.0
        if instant:
            self._try_next(instant)

    def start_again(self) -> None:
        self.put_by()
        self.lose_present()

    def lose_present(self) -> None:
        """The next contrast gets a new roadmap."""
        self.begin(self._stored)
        self._untried = []

    def roadmaps(self) -> list[Roadmap]:
        """Those of this position, if the run were to end now."""
        present, leader = self.present, self.hypotheses and self.hypotheses.leader
        if not (present and leader) or present.tree.length_mm < WORTH_KEEPING_MM:
            return list(self._stored)
        if self._surest and DOUBTFUL < leader.identity.chance < self._surest.chance:  # a wash-out is no sign against it
            leader = leader.copy()
            leader.identity = self._surest
        saved = SavedTrack.of(leader)
        if saved and present.saved and not leader.watched_s:  # only vessels show a flat tree's shape at another angle
            saved = replace(saved, beam=present.saved.beam)
        if not (saved or self._surest):
            return list(self._stored)
        others = [each for each in self._stored if each is not self._recalled]
        return [*others, replace(present, saved=saved)][-MOST_ROADMAPS:]

    def put_by(self) -> None:
        self._stored[:], self.present = self.roadmaps(), None

    def step(self, instant: Instant, first: bool) -> Step | None:
        """The `first` frame of a run may be its only one, so its draft cannot wait."""
        if self._foreign_s > FOREIGN_S:
            self.put_by()
            self._try_next(instant)
        if first and not self.present:
            self._start(instant)
        self._step = self.present.hypotheses.step(instant) if self.present else None
        return self._step

    def doubt(self) -> tuple[float, str]:
        """A factor on the reliability, for what a track cannot know of its own roadmap, and the reason."""
        step, present = self._step, self.present
        if step and step.tracking and present and not self._chosen:
            # A stored roadmap may well reach further than a puff does.
            left_out_mm, invented_mm = self._left_out_mm(step), 0.0 if self._recalled else _invented_mm(step)
            factor = float(np.interp((left_out_mm + invented_mm) / present.tree.length_mm, *COMPLETE))
            if invented_mm > left_out_mm:
                return factor, "some of the roadmap's lines have no contrast in them"
            return factor, "the roadmap leaves out some of the arteries that are filled"
        # In a run's first frame the catheter is looked for so widely that it is found wherever it is.
        seated = step and len(step.placements[0].landmarks) > 1 and self._backdrop
        if step and not (step.tracking or self._surest or seated):
            return SAME_SIDE, "nothing shows that the catheter is still in this tree"
        return 1.0, ""

    def update(self, instant: Instant) -> None:
        view, self._drafted_s = instant.views[0], self._drafted_s + instant.step_s
        self._backdrop = Backdrop.after(self._backdrop, view.features, instant.pans_mm[0] / view.cell_mm)
        if not self.present or self._outgrown(instant):
            self._start(instant)
        if self._growing or self._due():
            self._growing = self._growing or self._grow()
            if (grown := next(self._growing, self.present)) is not None:
                self.present, self._growing = grown, None
        if not self.present:
            self._rhythm = self._rhythm.advanced(instant.step_s, instant.r_wave)
            return
        hypotheses = self.present.hypotheses
        step = hypotheses.reading or hypotheses.step(instant)
        hypotheses.update(instant)
        self._rhythm = hypotheses.rhythm
        fading = np.exp(-instant.step_s / DARKEST_MEMORY_S)
        self._darkest = max(fading * self._darkest, _proximal_contrast(step) if step else 0.0)
        if view.artery_mm > max(SHORTEST_MM, FULL * (step.identity.fullest_mm if step else 0.0)):
            own = step and step.tracking and self._accounts_for(step)
            self._foreign_s = 0.0 if own else self._foreign_s + instant.step_s
            if own and step and step.identity.chance > SURE:
                self._surest = step.identity

    def _outgrown(self, instant: Instant) -> bool:
        """While a tree fills, its roadmap has learnt nothing yet that is worth the wait for a handover."""
        leader = self.hypotheses.leader if self.hypotheses else None
        young = not (self._recalled or (leader and leader.smoother.seen_s > YOUNG_S))
        return young and instant.artery_mm > OUTGROWN * self._started_mm

    def _start(self, instant: Instant) -> None:
        if instant.artery_mm > SHORTEST_MM:
            tree, _ = draft(instant.views[0], self._backdrop, None, self.side, self.start_px)
            if tree and tree.length_mm > SHORTEST_MM:
                self.present = Roadmap(tree, started(model_of(tree, None), instant, self._rhythm))
                self._step, self._growing, self._started_mm = None, None, instant.artery_mm
                self._drafted_s = self._darkest = 0.0

    def _grow(self) -> Iterator[Roadmap | None]:
        """A third of the work on each frame, so that none waits long. The last gives the fuller roadmap."""
        self._drafted_s, drafted, hypotheses = 0.0, self._step, self.hypotheses
        assert drafted and hypotheses and hypotheses.leader
        leader = hypotheses.leader
        tree, better_mm = draft(
            drafted.placements[0].view, self._backdrop, drafted.placements[0], self.side, self.start_px
        )
        if (
            not tree
            or better_mm < np.interp(leader.smoother.seen_s, *WORTH_CHANGING) * tree.length_mm
            or tree.length_mm < SHORTEST_MM
        ):
            return
        yield None
        model = model_of(tree, drafted)
        yield None
        if self._step and hypotheses.leader is leader:
            yield Roadmap(tree, handed_over(model, leader, drafted, self._step))

    def _try_next(self, instant: Instant) -> None:
        self.present, self._foreign_s, self._growing = self._untried.pop() if self._untried else None, 0.0, None
        self._recalled, self._surest = self.present, None
        if present := self.present:
            if present.saved:
                present.saved.resume(present.hypotheses, instant, True, same_place=present is not self._stand_in)
            else:
                present.hypotheses.begin(after_gap=True)

    def _accounts_for(self, step: Step) -> bool:
        """What the operator has chosen may be a small part of an injection. A 3D tree stands in only for a puff."""
        if self.present and not self.present.flat:
            puff = step.instant.artery_mm < PUFF * self.present.tree.length_mm
            return puff and self._left_out_mm(step) < SHORTEST_MM
        return step.identity.explained > FOREIGN * (0.3 if self._chosen else 1)

    def _due(self) -> bool:
        step, present = self._step, self.present
        if not (step and present and present.flat and (leader := present.hypotheses.leader)):
            return False
        fit, view = step.placements[0].fit, step.placements[0].view
        if not fit or self._drafted_s < PAUSE_S[1][0] or not self._accounts_for(step):
            return False
        if self._drafted_s < np.interp(leader.smoother.seen_s, *PAUSE_S) and self._left_out_mm(step) < LACKING_MM:
            return False
        if self._recalled and np.average(fit.association.filled, weights=(fit.shape.clear > 0) + 1e-9) < REFILLED:
            return False
        return (
            view.artery_mm > FULLEST * step.identity.fullest_mm and _proximal_contrast(step) > PROXIMAL * self._darkest
        )

    def _left_out_mm(self, step: Step) -> float:
        """The length of artery, wide enough to wire, that is on show and not under the tree."""
        fit, view = step.placements[0].fit, step.placements[0].view
        centres, explained = view.centres, fit.association.explained if fit else 0
        wide = (centres[:, PROBABILITY] > SURELY) & (centres[:, RADIUS] > WIDE_RADIUS_MM) & (explained < 0.5)
        off_mm = centres[wide, :2]
        if fit:
            off_mm = off_mm[cdist(off_mm, fit.shape.points_mm, "sqeuclidean").min(axis=1) > OFF_MM**2]
        if self._backdrop:
            off_mm = off_mm[self._backdrop.lines_at(view.cells(off_mm)) < BONE]
        return len(off_mm)  # the centres are a millimetre apart


def _invented_mm(step: Step) -> float:
    """The length of line, in the picture, that has stayed empty beside a filled tree."""
    filling, vessels = step.placements[0].filling, step.placements[0].projection.model.vessels
    return vessels.step_mm * np.count_nonzero(~filling.seen & (filling.empty_s > EMPTY_S))


def _proximal_contrast(step: Step) -> float:
    """The attenuation of the tree near its ostium, which is the first to clear."""
    if not (fit := step.placements[0].fit):
        return 0.0
    view, part = step.placements[0].view, fit.shape.part
    lines = map_coordinates(view.halved[0] - view.halved[1], view.cells(fit.shape.at_mm).T[::-1] / 2, order=1)
    weights = (fit.shape.clear > 0) * part.radius_mm**2 * np.exp(-part.along_mm / 15) + 1e-9
    return float(np.average(lines, weights=weights))

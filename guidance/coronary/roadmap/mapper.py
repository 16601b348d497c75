"""Decides when to take a roadmap from the images, when to grow it, and which stored one an injection belongs to."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.roadmap.drafting import draft
from guidance.coronary.roadmap.handover import following
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.step import Step

SHORTEST_MM, WORTH_KEEPING_MM, MOST_ROADMAPS = 35.0, 80.0, 4
# A tree takes about a second to fill; after that only slow flow, another phase or a pan shows more.
PAUSE_S = ((0.6, 3.0), (0.19, 0.6))  # between drafts, by the time that the roadmap has seen vessels
FULL = 0.7  # of the most artery seen, and of the proximal tree: anything less is a wash-out, with its veins
WORTH_CHANGING = 0.04  # the share of a roadmap's length
FOREIGN, FOREIGN_S = 0.45, 0.2  # an injection that a roadmap explains less of than this, for so long, is another's


@dataclass(eq=False)
class Roadmap:
    hypotheses: Hypotheses
    saved: SavedTrack | None = None

    @property
    def side(self) -> str | None:
        return self.hypotheses.vessels.sides[0]


class Mapper:
    def __init__(self) -> None:
        self.side: str | None = None  # the tree that the operator says is injected
        self.begin([])

    @property
    def hypotheses(self) -> Hypotheses | None:
        return self._present.hypotheses if self._present else None

    def begin(self, stored: list[Roadmap], instant: Instant | None = None) -> None:
        """Start on a run, at a position whose roadmaps are `stored`, the latest last. New ones are added to it."""
        self._stored = stored
        self._present: Roadmap | None = None
        self._untried = [each for each in stored if self.side in (None, "both", each.side)]
        self.start_px: Floats | None = None  # the operator's ostium
        self._step: Step | None = None
        self._foreign_s = self._drafted_s = 0.0
        if instant:
            self._try_next(instant)

    def start_again(self) -> None:
        self.put_by()
        self.begin(self._stored)
        self._untried = []

    def put_by(self) -> None:
        if present := self._present:
            present.saved = SavedTrack.of(present.hypotheses.leader) or present.saved
            others = [each for each in self._stored if each is not present]
            worth = present.saved and present.hypotheses.vessels.tree.length_mm > WORTH_KEEPING_MM
            self._stored[:] = (others + [present] * bool(worth))[-MOST_ROADMAPS:]

    def step(self, instant: Instant) -> Step | None:
        if self._foreign_s > FOREIGN_S:
            self.put_by()
            self._try_next(instant)
        if not self._present and instant.views[0].artery_mm > SHORTEST_MM:
            tree, _ = draft(instant.views[0], None, self.side, self.start_px)
            if tree and tree.length_mm > SHORTEST_MM:
                self._present, self._drafted_s = Roadmap(following(tree, instant, None, None)), 0.0
        self._step = self._present.hypotheses.step(instant) if self._present else None
        return self._step

    def update(self, instant: Instant) -> None:
        if not (present := self._present):
            return
        hypotheses, step, view = present.hypotheses, self._step, instant.views[0]
        leader, self._drafted_s = hypotheses.leader, self._drafted_s + instant.step_s
        if leader and step and self._due(step, leader.smoother.seen_s):
            self._drafted_s = 0.0
            tree, changed_mm = draft(view, step.placements[0], self.side, self.start_px)
            if tree and changed_mm > WORTH_CHANGING * tree.length_mm and tree.length_mm > SHORTEST_MM:
                present.hypotheses = hypotheses = following(tree, instant, leader, step)
                present.saved, step = None, hypotheses.step(instant)
        hypotheses.update(instant)
        fullest_mm = step.identity.fullest_mm if step else 0.0
        if view.artery_mm > max(SHORTEST_MM, FULL * fullest_mm):
            own = step and step.tracking and self._accounts_for(step)
            self._foreign_s = 0.0 if own else self._foreign_s + instant.step_s

    def _try_next(self, instant: Instant) -> None:
        self._present, self._foreign_s = self._untried.pop() if self._untried else None, 0.0
        if self._present and self._present.saved:
            self._present.saved.resume(self._present.hypotheses, instant, after_gap=True, same_place=True)

    def _accounts_for(self, step: Step) -> bool:
        """What the operator has chosen may be a small part of an injection."""
        chosen = self.side in ("left", "right") or self.start_px is not None
        return step.identity.explained > FOREIGN * (0.3 if chosen else 1)

    def _due(self, step: Step, watched_s: float) -> bool:
        fit, view = step.placements[0].fit, step.placements[0].view
        if not fit or self._drafted_s < np.interp(watched_s, *PAUSE_S) or not self._accounts_for(step):
            return False
        part = fit.shape.part
        proximal = (fit.shape.clear > 0) * part.radius_mm**2 * np.exp(-part.along_mm / 30) + 1e-9
        in_view_mm = fit.shape.projection.model.vessels.step_mm * np.count_nonzero(fit.shape.clear)
        return (
            view.artery_mm > FULL * max(step.identity.fullest_mm, 0.6 * in_view_mm)
            and proximal @ fit.association.filled > FULL * proximal.sum()
        )

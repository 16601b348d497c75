"""Tracking a given 3D tree, which carries over from each angle to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from guidance.coronary.hindsight import Hindsight
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.stations import Station
from guidance.coronary.step import Step
from guidance.coronary.tracker import CoronaryTracker
from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import ChooseTree, Frame, Reset, Restore, StartAt
from guidance.planning.grafts import NAME as GRAFT
from guidance.tracker import Notice

SAME_VIEW_DEG = 1.5


class TreeTracker(CoronaryTracker):
    def __init__(
        self,
        tree: Tree,
        motion: TreeMotion | None,
        ahead_ms: float,
        moving_tree: bool,
        hindsight: list[Hindsight] | None = None,
    ) -> None:
        super().__init__(SAME_VIEW_DEG, ahead_ms, moving_tree, hindsight)
        self._vessels = Vessels(tree, "ct")
        self._hypotheses, self.anatomy = Hypotheses(MotionModel(self._vessels, motion)), self._vessels.anatomy
        self._last_saved: SavedTrack | None = None

    @property
    def hypotheses(self) -> Hypotheses:
        return self._hypotheses

    def notice(self, message: Notice) -> None:
        super().notice(message)
        match message:
            case Reset():
                self._last_saved, self._vessels.bent_mm[:] = None, 0
                self._lose()
            case ChooseTree():
                self.hypotheses.chosen = _groups(self._vessels, message.side)
                self.hypotheses.begin()
            case StartAt():
                self.hypotheses.begin()
            case Restore() if message.learnt:
                self.hypotheses.memory.restore({key: each for key, each in message.learnt.items() if key != "bent_mm"})
                self._vessels.bent_mm[:] = message.learnt.get("bent_mm", 0)

    def learnt(self) -> dict[str, Any]:
        bent_mm = self._vessels.bent_mm
        return self.hypotheses.memory.arrays() | ({"bent_mm": bent_mm.copy()} if bent_mm.any() else {})

    def _geometries(self, views: Sequence[Frame]) -> list[Geometry]:
        return [view.geometry for view in views]

    def _arrive(self, station: Station, instant: Instant, after_gap: bool) -> None:
        if saved := station.saved or self._last_saved:
            saved.resume(self.hypotheses, instant, after_gap, same_place=saved is station.saved)
        else:
            self.hypotheses.begin(after_gap)

    def _leave(self) -> None:
        if (station := self._stations.present) and (saved := SavedTrack.of(self.hypotheses.leader)):
            station.saved = self._last_saved = saved

    def _step(self, instant: Instant, arrived: bool, start: StartAt | None) -> Step | None:
        if start:
            self.hypotheses.ostium = start.view, np.array(start.point_px)
        return self.hypotheses.step(instant)

    def _learn(self, instant: Instant) -> None:
        self.hypotheses.update(instant)

    def _lose(self) -> None:
        self._hypotheses = Hypotheses(self.hypotheses.model, chosen=self.hypotheses.chosen)

    def _set_aside(self, station: Station) -> Callable[[Station], None]:
        self._leave()
        hypotheses, saved = self.hypotheses, station.saved
        station.saved = self._last_saved = None
        self._lose()

        def bring_back(station: Station) -> None:
            self._hypotheses, station.saved, self._last_saved = hypotheses, saved, saved

        return bring_back


def _groups(vessels: Vessels, side: str | None) -> frozenset[int] | None:
    kinds = ["graft" if GRAFT.search(name) else name for name in vessels.group_names]
    groups = frozenset(index for index, kind in enumerate(kinds) if side in (kind, "both"))
    if side and not groups:
        raise Refusal(f"this patient has no {side} tree, only: {', '.join(vessels.group_names)}")
    return groups or None

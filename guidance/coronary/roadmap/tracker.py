"""Tracking with no given tree: a roadmap is learnt at each angle from the injection itself."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from guidance.coronary.hindsight import Hindsight
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.roadmap.depth import Depth, Reconstructing
from guidance.coronary.roadmap.mapper import Mapper
from guidance.coronary.roadmap.storing import InDepth, restored, stored
from guidance.coronary.sensing.assumed import usual_geometry
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.stations import Station
from guidance.coronary.step import Step
from guidance.coronary.tracker import CoronaryTracker
from guidance.estimation.loss import BELIEVED, WITHDRAWN
from guidance.geometry.carm import Geometry
from guidance.messages import ChooseTree, Frame, Reset, Restore, StartAt
from guidance.records import DrawnView, Estimate, StoredView, nothing_to_draw
from guidance.tracker import Notice

SAME_VIEW_DEG = 5.0  # a flat tree cannot be carried to another angle, so its own reaches further


class RoadmapTracker(CoronaryTracker):
    def __init__(self, ahead_ms: float, moving_tree: bool, hindsight: list[Hindsight] | None = None) -> None:
        super().__init__(SAME_VIEW_DEG, ahead_ms, moving_tree, hindsight)
        self._mapper, self._depth = Mapper(), Depth()

    @property
    def hypotheses(self) -> Hypotheses | None:
        return self._mapper.hypotheses

    def notice(self, message: Notice) -> None:
        super().notice(message)
        match message:
            case Reset():
                self._depth = Depth()
                self._mapper.begin(station.roadmaps if (station := self._stations.present) else [])
            case ChooseTree():
                self._mapper.side = message.side
                self._mapper.start_again()
            case StartAt():
                self._mapper.start_again()
            case Restore() if "roadmaps" in message.learnt:
                self._restore(*restored(message.learnt))

    def learnt(self) -> dict[str, Any]:
        roadmaps = {each: each.roadmaps for each in self._stations.visited}
        if self._mapper.present and (station := self._stations.present):
            roadmaps[station] = self._mapper.roadmaps()
        return stored(roadmaps, self._depth.waiting | dict.fromkeys(self._depth.trees.values()))

    def errands(self) -> list[Reconstructing]:
        return self._depth.errands()

    def _geometries(self, views: Sequence[Frame]) -> list[Geometry]:
        """A roadmap needs no true one, and belongs to one view."""
        return [usual_geometry(views[0])]

    def _arrive(self, station: Station, instant: Instant, after_gap: bool) -> None:
        self._mapper.begin(station.roadmaps, instant, self._depth.begin(station))

    def _leave(self) -> None:
        self._mapper.put_by()

    def _step(self, instant: Instant, arrived: bool, start: StartAt | None) -> Step | None:
        if start:
            self._mapper.start_px = np.array(start.point_px)
        return self._mapper.step(instant, arrived)

    def _learn(self, instant: Instant) -> None:
        self._mapper.update(instant)
        if station := self._stations.present:
            self._depth.see(station.frame, instant, self._mapper.shown)

    def _lose(self) -> None:
        self._mapper.lose_present()

    def _set_aside(self, station: Station) -> Callable[[Station], None]:
        side = self._mapper.present and self._mapper.present.side
        self._leave()
        roadmaps = list(station.roadmaps)
        station.roadmaps[:] = [each for each in roadmaps if each.side != side]

        def bring_back(station: Station) -> None:
            station.roadmaps[:] = roadmaps

        return bring_back

    def _estimate(self, step: Step | None, instant: Instant) -> Estimate:
        if present := self._mapper.present:
            result = _doubted(super()._estimate(step, instant), *self._mapper.doubt())
            if present.flat and (in_depth := self._depth.trees.get(present.side)):
                self.anatomy = present.hypotheses.vessels.anatomy.copy()
                self.anatomy["reconstruction"] = in_depth.hypotheses.vessels.anatomy
        else:
            side = self._mapper.side
            learning = "learning the roadmap" + f" of the {side} tree, as chosen" * (side in ("left", "right"))
            reason = learning if instant.contrast else "no contrast yet"
            self.anatomy, result = None, nothing_to_draw("searching", reason)
        result["stored_views"] = self._stored_views()
        return result

    def _as_given(self, result: Estimate, views: Sequence[Frame]) -> Estimate:
        """The overlay states the frames' own geometry, and draws nothing in a second view."""
        if views[0].geometry.missing:
            result["assumed_geometry"] = views[0].geometry.missing
        result["views"] = [
            DrawnView(
                geometry=frame.geometry.as_map(),
                pixel_mm=drawn["pixel_mm"],
                branches=[] if frame.view else drawn["branches"],
            )
            for drawn in result["views"]
            for frame in views
        ]
        return result

    def _restore(self, stations: list[Station], in_depth: InDepth) -> None:
        """A 3D tree that is surely this patient's is published at once, since views are planned between runs."""
        if stations:
            self._stations.visited, self._time_s = stations, None
            self._mapper.begin([])
        for tree, awaits in in_depth.items():
            if awaits is None:
                self._depth.take(tree)
                self.anatomy = tree.hypotheses.vessels.anatomy
            else:
                self._depth.waiting[tree] = awaits

    def _stored_views(self) -> list[StoredView]:
        views = []
        for station in sorted(self._stations.visited, key=lambda station: station.number):
            geometry, here = station.frame.geometry, station is self._stations.present
            roadmaps = [*station.roadmaps, *filter(None, [self._mapper.present] * here)]
            if sides := sorted({each.side for each in roadmaps if each.flat and each.side}):
                views.append(StoredView(number=station.number, geometry=geometry.as_map(), sides=sides, present=here))
        return views


def _doubted(result: Estimate, factor: float, reason: str) -> Estimate:
    result["reliability"] = round(factor * result["reliability"], 4)
    if result["views"] and factor < BELIEVED:
        result["reason"] = reason
    return nothing_to_draw("lost", reason) if result["views"] and result["reliability"] < WITHDRAWN else result

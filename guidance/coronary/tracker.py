"""Follows one patient's coronary arteries through a whole procedure: runs, angles, signals and commands."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.overlay import estimate
from guidance.coronary.recall import Bearing
from guidance.coronary.registration import Registration
from guidance.coronary.roadmap.assumed import usual_geometry
from guidance.coronary.roadmap.mapper import Mapper
from guidance.coronary.sensing.scene import SAME_ANGLE_DEG, Scene, Sight, turn_deg
from guidance.coronary.sensing.signals import Signals
from guidance.errors import Refusal
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import ChooseTree, Frame, NewRun, Reset, Restore, Signal, StartAt
from guidance.records import Anatomy, DrawnView, Estimate, nothing_to_draw

MOST_STATIONS = 12
FOLLOWED_TURN_DEG = 6.0  # from one frame to the next; a rotational run turns by about 2°
USUAL_STEP_S = 1 / 15


@dataclass(eq=False)
class Station:
    """One position of the C-arm, and what would resume guidance there."""

    scenes: list[Scene]
    bearing: Bearing | None = None
    mapper: Mapper = field(default_factory=Mapper)  # used only without a CT

    def turn_deg(self, views: Sequence[Frame]) -> float:
        if [scene.shape for scene in self.scenes] != [view.pixels.shape for view in views]:
            return np.inf
        return max(turn_deg(scene.geometry, view.geometry) for scene, view in zip(self.scenes, views, strict=True))


class CoronaryTracker:
    """With no tree, a roadmap is learnt at each angle from the injection itself."""

    def __init__(self, tree: Tree | None, motion: TreeMotion | None, ahead_ms: float, moving_tree: bool) -> None:
        vessels = tree and Vessels(tree, "ct")
        self._ct = vessels and Registration(vessels, MotionModel(vessels, motion))
        self._ahead_s, self._moving_tree = ahead_ms / 1000, moving_tree
        self._signals = Signals()
        self._stations: list[Station] = []  # the present one last
        self._time_s: float | None = None  # of the last frame of this run
        self._unsettled: tuple[list[Sight], float, tuple[float, float] | None] | None = None
        self._start: StartAt | None = None

    @property
    def registration(self) -> Registration | None:
        return self._ct or (self._stations[-1].mapper.registration if self._stations else None)

    @property
    def anatomy(self) -> Anatomy | None:
        if self._ct:
            return self._ct.vessels.anatomy
        return self._stations[-1].mapper.anatomy if self._stations else None

    def track(self, views: Sequence[Frame]) -> Estimate:
        given, views = views, self._usable(views)
        step_s = None if self._time_s is None else views[0].time_s - self._time_s
        self._time_s = time_s = views[0].time_s
        arrived = self._go_to_station(views, after_gap=step_s is None)
        station, breath, elapsed_s = self._stations[-1], self._signals.breath(time_s), step_s or USUAL_STEP_S
        sights = [
            scene.see(view, view.time_s - time_s, None if arrived else step_s, breath)
            for scene, view in zip(station.scenes, views, strict=True)
        ]
        r_wave = self._signals.r_wave(views[0], elapsed_s)
        if registration := self.registration:
            if self._start:
                registration.ostium, self._start = (self._start.view, np.array(self._start.point_px)), None
            registration.track(sights, elapsed_s, r_wave)
        self._unsettled = sights, elapsed_s, r_wave

        if registration:
            result = estimate(registration, sights, self._ahead_s, self._moving_tree)
        else:
            result = nothing_to_draw("searching", "learning the roadmap" if sights[0].contrast else "no contrast yet")
        if not self._ct:
            result = station.mapper.trimmed(result)
            if given[0].geometry.missing:
                result["assumed_geometry"] = given[0].geometry.missing
            result["views"] = [
                DrawnView(
                    geometry=frame.geometry.as_map(),
                    pixel_mm=drawn["pixel_mm"],
                    branches=[] if frame.view else drawn["branches"],
                )
                for drawn in result["views"]
                for frame in given
            ]
        return result

    def settle(self) -> None:
        if not self._unsettled:
            return
        (sights, step_s, r_wave), self._unsettled, station = self._unsettled, None, self._stations[-1]
        if self.registration:
            self.registration.settle()
        if not self._ct:
            station.mapper.watch(sights[0], step_s, r_wave)
        lock = self.registration and self.registration.lock
        for scene, sight in zip(station.scenes, sights, strict=True):
            scene.settle(sight, bool(lock and lock.tracking), step_s)

    def notice(self, message: NewRun | Signal | Reset | ChooseTree | StartAt | Restore) -> None:
        match message:
            case NewRun():
                self._time_s = None
            case Signal():
                self._signals.take(message)
            case Reset():
                self._stations = [Station(station.scenes) for station in self._stations[-1:]]
                if self._ct:
                    self._ct.reset()
            case ChooseTree() if self._ct:
                self._ct.chosen = _groups(self._ct.vessels, message.side)
                self._search_again()
            case StartAt():
                if not np.isfinite(message.point_px).all():
                    raise Refusal(f"the starting point {message.point_px} is not a pixel")
                self._start = message
                self._search_again()
            case Restore() if self._ct and message.learnt:
                self._ct.memory.restore(message.learnt)

    def learnt(self) -> dict[str, Floats]:
        return self._ct.memory.arrays() if self._ct else {}

    def _search_again(self) -> None:
        if self.registration:
            self.registration.begin(None, after_gap=False)

    def _usable(self, views: Sequence[Frame]) -> Sequence[Frame]:
        """Refuses before anything has changed. A roadmap needs no geometry, and belongs to one view."""
        if len(views) > len(state.TABLE):
            raise Refusal(
                f"frame {views[0].index}: {len(views)} views, but coronary arteries are tracked in one or two"
            )
        if not self._ct:
            views = [replace(views[0], geometry=usual_geometry(views[0]))]
        for view in views:
            try:
                view.geometry.check()
            except Refusal as refusal:
                raise Refusal(f"frame {view.index}: {refusal}") from None
        return views

    def _go_to_station(self, views: Sequence[Frame], after_gap: bool) -> bool:
        """Make the station for these views the present one. Returns whether guidance starts anew there."""
        if self._stations:
            here = self._stations[-1]
            if not after_gap and here.turn_deg(views) <= FOLLOWED_TURN_DEG:
                return False
            if self.registration:
                here.bearing = self.registration.put_by()
            here.mapper.begin()
        known = [station for station in self._stations if station.turn_deg(views) <= SAME_ANGLE_DEG]
        station = known[-1] if known else Station([Scene(view) for view in views])
        self._stations = [other for other in self._stations[1 - MOST_STATIONS :] if other is not station] + [station]
        station.mapper.begin()
        if self.registration:
            self.registration.begin(station.bearing, after_gap or not self._ct)
        return True


def _groups(vessels: Vessels, side: str | None) -> frozenset[int] | None:
    groups = frozenset(index for index, name in enumerate(vessels.group_names) if side in (name, "both"))
    if side and not groups:
        raise Refusal(f"this patient has no {side} tree, only: {', '.join(vessels.group_names)}")
    return groups or None

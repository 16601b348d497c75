"""Follows one patient's coronary arteries through a whole procedure: runs, angles, signals and commands."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from guidance.coronary.hindsight import Hindsight
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.intervention.corrections import Corrections, Made
from guidance.coronary.intervention.devices import Devices
from guidance.coronary.intervention.dragging import drag
from guidance.coronary.intervention.places import same_view
from guidance.coronary.model import state
from guidance.coronary.model.motion import MotionModel
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.roadmap.depth import Depth, Reconstructing
from guidance.coronary.roadmap.mapper import Mapper, Roadmap
from guidance.coronary.roadmap.storing import InDepth, restored, stored
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.assumed import usual_geometry
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.sensing.scene import observe
from guidance.coronary.sensing.signals import Signals
from guidance.coronary.stations import Station, Stations
from guidance.coronary.verdict import verdict
from guidance.errors import Refusal
from guidance.estimation.loss import BELIEVED, WITHDRAWN
from guidance.geometry.tree import Tree, TreeMotion
from guidance.messages import (
    RUN_GAP_S,
    ChooseTree,
    Correction,
    DeleteBranch,
    DragPoint,
    Frame,
    NewRun,
    Reset,
    Restore,
    Signal,
    StartAgain,
    StartAt,
    Undo,
)
from guidance.planning.grafts import NAME as GRAFT
from guidance.records import Anatomy, DrawnView, Estimate, StoredView, nothing_to_draw
from guidance.tracker import Tracker

USUAL_STEP_S = 1 / 15
SAME_VIEW_DEG = {"ct": 1.5, "angiogram": 5.0}  # a CT can be carried to any other angle; a roadmap has only its own

log = logging.getLogger(__name__)


class CoronaryTracker(Tracker):
    """With no tree, a roadmap is learnt at each angle from the injection itself."""

    def __init__(
        self,
        tree: Tree | None,
        motion: TreeMotion | None,
        ahead_ms: float,
        moving_tree: bool,
        hindsight: list[Hindsight] | None = None,
    ) -> None:
        self._ct = Hypotheses(MotionModel(Vessels(tree, "ct"), motion)) if tree else None
        self._mapper, self._depth = Mapper(), Depth()
        self._stations = Stations(SAME_VIEW_DEG["ct" if tree else "angiogram"])
        self._signals, self._devices = Signals(), Devices()
        self._corrections = Corrections()
        self._ahead_s, self._moving_tree = ahead_ms / 1000, moving_tree
        self._hindsight = hindsight
        self._time_s: float | None = None  # of the last frame of this run
        self._unsettled: Instant | None = None
        self._last_saved: SavedTrack | None = None
        self._start: StartAt | None = None
        # Of the last overlay. It changes only with the next, so that a repeated image can be given the same one.
        self.anatomy: Anatomy | None = self._ct.vessels.anatomy if self._ct else None

    @property
    def hypotheses(self) -> Hypotheses | None:
        return self._ct or self._mapper.hypotheses

    def track(self, views: Sequence[Frame]) -> Estimate:
        frames = self._usable(views)
        station, (instant, arrived) = self._stations.present, self._observed(frames)
        if station is not self._stations.present:
            self._corrections.filled.clear()
        if instant.contrast:
            self._corrections.keep(views)
        self._unsettled = instant
        if self._start:
            start_px, view = np.array(self._start.point_px), self._start.view
            if self._ct:
                self._ct.ostium = view, start_px
            else:
                self._mapper.start_px = start_px
            self._start = None
        step = None
        with self._searching_again_on_divergence():
            step = self._ct.step(instant) if self._ct else self._mapper.step(instant, arrived)
        if hypotheses := self.hypotheses:
            self.anatomy = hypotheses.vessels.anatomy
            result = verdict(hypotheses, step, instant, self._ahead_s, self._moving_tree)
            self._corrections.prune(result, hypotheses)
        else:
            self.anatomy, result = None, nothing_to_draw("searching", self._why_no_roadmap(instant))
        if (present := self._mapper.present) and present.flat and (in_depth := self._depth.trees.get(present.side)):
            self.anatomy = present.hypotheses.vessels.anatomy.copy()
            self.anatomy["reconstruction"] = in_depth.hypotheses.vessels.anatomy
        if not self._ct:
            result = _doubted(result, *self._mapper.doubt())
            result["stored_views"] = self._stored_views()
        self._devices = Devices() if arrived else self._devices
        result["devices"] = self._devices.seen(instant.views, instant.step_s, result, self.anatomy)
        if self._hindsight is not None:
            if arrived or self._hindsight[-1].full:
                self._hindsight.append(Hindsight(self._moving_tree))
            self._hindsight[-1].keep(frames, instant, lambda result: self._as_given(result, views))
        return self._as_given(result, views)

    def settle(self) -> None:
        instant, self._unsettled = self._unsettled, None
        if instant:
            with self._searching_again_on_divergence():
                (self._ct or self._mapper).update(instant)
            if not self._ct and (station := self._stations.present):
                self._depth.see(station.frame, instant, self._mapper.shown)
            if self._hindsight:
                self._hindsight[-1].note(self.hypotheses)

    def notice(self, message: NewRun | Signal | Reset | ChooseTree | StartAt | Restore) -> None:
        match message:
            case NewRun():
                self._time_s = None
            case Signal():
                self._signals.take(message)
            case Reset():
                self._stations.forget()
                self._corrections = Corrections()
                self._last_saved, self._depth = None, Depth()
                self._mapper.begin(station.roadmaps if (station := self._stations.present) else [])
                if self._ct:
                    self._ct = Hypotheses(self._ct.model, chosen=self._ct.chosen)
                    self._ct.vessels.bent_mm[:] = 0
            case ChooseTree():
                if self._ct:
                    self._ct.chosen = _groups(self._ct.vessels, message.side)
                self._mapper.side = message.side
                self._search_again()
            case StartAt():
                if not np.isfinite(message.point_px).all():
                    raise Refusal(f"the starting point {message.point_px} is not a pixel")
                self._start = message
                self._search_again()
            case Restore() if self._ct and message.learnt:
                self._ct.memory.restore({key: value for key, value in message.learnt.items() if key != "bent_mm"})
                self._ct.vessels.bent_mm[:] = message.learnt.get("bent_mm", 0)
            case Restore() if "roadmaps" in message.learnt:
                self._restore(*restored(message.learnt))

    @property
    def corrections(self) -> list[Correction]:
        return [each.correction for each in self._corrections.made]

    def correct(self, message: Correction | Undo) -> None:
        match message:
            case DragPoint():
                hypotheses, station = self.hypotheses, self._stations.present
                if not (hypotheses and station) or hypotheses.vessels.anatomy["id"] != message.anatomy:
                    raise Refusal("that frame's roadmap has been replaced; correct a later frame")
                if not same_view(message.geometry, station.scenes[: message.view + 1][-1].geometry):
                    raise Refusal("the C-arm has moved since that frame")
                drags = [each for each in self.corrections if isinstance(each, DragPoint)]
                undo = drag(hypotheses, message, [each for each in drags if each.anatomy == message.anatomy])
                self._corrections.made.append(Made(message, undo))
            case DeleteBranch():
                self._corrections.delete(message)
            case StartAgain():
                self._corrections.made.append(Made(message, self._start_again(self._corrections.frames_from(message))))
            case Undo():
                self._corrections.undo()

    def learnt(self) -> dict[str, Any]:
        if self._ct:
            bent_mm = self._ct.vessels.bent_mm
            return self._ct.memory.arrays() | ({"bent_mm": bent_mm.copy()} if bent_mm.any() else {})
        roadmaps = {each: each.roadmaps for each in self._stations.visited}
        if self._mapper.present and (station := self._stations.present):
            roadmaps[station] = self._mapper.roadmaps()
        return stored(roadmaps, self._depth.waiting | dict.fromkeys(self._depth.trees.values()))

    def errands(self) -> list[Reconstructing]:
        return self._depth.errands()

    def _start_again(self, injection: Sequence[Sequence[Frame]]) -> Callable[[], None]:
        """Reads these frames with nothing known of this view's tree. Returns what brings back all that was."""
        side, newest_s = self._mapper.present and self._mapper.present.side, self._time_s

        def take_up(station: Station, ct: Hypotheses | None, saved: SavedTrack | None, roadmaps: list[Roadmap]) -> None:
            self._leave()
            self._ct, station.saved, self._last_saved, station.roadmaps[:] = ct, saved, saved, roadmaps
            self._time_s = None

        self._leave()
        station, filled = self._stations.visited[-1], self._corrections.filled.copy()
        before = self._ct, station.saved, list(station.roadmaps)
        anew = self._ct and Hypotheses(self._ct.model, chosen=self._ct.chosen)
        take_up(station, anew, None, [each for each in station.roadmaps if each.side != side])
        for views in injection:
            if self._time_s is not None and not 0 < views[0].time_s - self._time_s < RUN_GAP_S:
                break
            self.track(views)
            self.settle()
        self._time_s = newest_s if self._time_s == newest_s else None  # or else the next frame comes after a gap
        self._corrections.filled = filled
        return partial(take_up, self._stations.visited[-1], *before)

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

    def _why_no_roadmap(self, instant: Instant) -> str:
        if not instant.contrast:
            return "no contrast yet"
        side = self._mapper.side
        return (
            f"learning the roadmap of the {side} tree, as chosen"
            if side in ("left", "right")
            else "learning the roadmap"
        )

    @contextmanager
    def _searching_again_on_divergence(self) -> Iterator[None]:
        """A tree that is bent far onto the wrong vessels can leave its window singular. Nothing of it is kept."""
        try:
            yield
        except np.linalg.LinAlgError:
            log.warning("the estimate diverged, so the search starts again")
            if self._ct:
                self._ct = Hypotheses(self._ct.model, chosen=self._ct.chosen)
            else:
                self._mapper.lose_present()

    def _search_again(self) -> None:
        if self._ct:
            self._ct.begin()
        else:
            self._mapper.start_again()

    def _usable(self, views: Sequence[Frame]) -> Sequence[Frame]:
        """Refuses before anything has changed. A roadmap needs no geometry, and belongs to one view."""
        if len(views) > len(state.TABLE):
            raise Refusal(
                f"frame {views[0].index}: {len(views)} views, but coronary arteries are tracked in one or two"
            )
        for view in views if self._ct else views[:1]:
            try:
                (view.geometry if self._ct else usual_geometry(view)).check()
            except Refusal as refusal:
                raise Refusal(f"frame {view.index}: {refusal}") from None
        return views if self._ct else views[:1]

    def _observed(self, frames: Sequence[Frame]) -> tuple[Instant, bool]:
        """Reads the frames, and takes up guidance anew if they begin a run or a new angle, which it also returns."""
        time_s, views = frames[0].time_s, observe(frames)
        step_s, self._time_s = None if self._time_s is None else time_s - self._time_s, time_s
        pans = None if step_s is None else self._stations.stay(frames[0], views, step_s)
        if arrived := pans is None:
            self._leave()
        pans = pans or self._stations.arrive(frames[0], views)
        pans_mm, slack_mm = np.array([pan.by_mm for pan in pans]), np.array([pan.slack_mm for pan in pans])
        elapsed_s = step_s or USUAL_STEP_S
        r_wave, breath = self._signals.r_wave(frames[0], elapsed_s), self._signals.breath(time_s)
        instant = Instant(views, elapsed_s, pans_mm, slack_mm, r_wave, breath)
        if arrived:
            self._resume(instant, after_gap=step_s is None)
        return instant, arrived

    def _leave(self) -> None:
        if self._ct and (station := self._stations.present):
            saved = SavedTrack.of(self._ct.leader)
            station.saved, self._last_saved = saved or station.saved, saved or self._last_saved
        self._mapper.put_by()

    def _resume(self, instant: Instant, after_gap: bool) -> None:
        station = self._stations.present
        assert station
        if not self._ct:
            self._mapper.begin(station.roadmaps, instant, self._depth.begin(station))
        elif saved := station.saved or self._last_saved:
            saved.resume(self._ct, instant, after_gap, same_place=saved is station.saved)
        else:
            self._ct.begin(after_gap)

    def _as_given(self, result: Estimate, views: Sequence[Frame]) -> Estimate:
        """A roadmap's overlay states the frames' own geometry, and draws nothing in a second view."""
        if self._ct:
            return result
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


def _doubted(result: Estimate, factor: float, reason: str) -> Estimate:
    result["reliability"] = round(factor * result["reliability"], 4)
    if result["views"] and factor < BELIEVED:
        result["reason"] = reason
    return nothing_to_draw("lost", reason) if result["views"] and result["reliability"] < WITHDRAWN else result


def _groups(vessels: Vessels, side: str | None) -> frozenset[int] | None:
    kinds = ["graft" if GRAFT.search(name) else name for name in vessels.group_names]
    groups = frozenset(index for index, kind in enumerate(kinds) if side in (kind, "both"))
    if side and not groups:
        raise Refusal(f"this patient has no {side} tree, only: {', '.join(vessels.group_names)}")
    return groups or None

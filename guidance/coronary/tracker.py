"""Follows one patient's coronary arteries through a whole procedure: runs, angles, signals and commands.

What depends on where the tree comes from is in `with_tree.py` and `roadmap/tracker.py`.
"""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from guidance.coronary.hindsight import Hindsight
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.intervention.corrections import Corrections, Made
from guidance.coronary.intervention.devices import Devices
from guidance.coronary.intervention.dragging import drag
from guidance.coronary.intervention.places import same_view
from guidance.coronary.model import state
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.sensing.scene import observe
from guidance.coronary.sensing.signals import Signals
from guidance.coronary.stations import Station, Stations
from guidance.coronary.step import Step
from guidance.coronary.verdict import verdict
from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.messages import (
    RUN_GAP_S,
    Correction,
    DeleteBranch,
    DragPoint,
    Frame,
    NewRun,
    Reset,
    Signal,
    StartAgain,
    StartAt,
    Undo,
)
from guidance.records import Anatomy, Estimate
from guidance.tracker import Notice, Tracker

USUAL_STEP_S = 1 / 15

log = logging.getLogger(__name__)


class CoronaryTracker(Tracker):
    def __init__(
        self, same_view_deg: float, ahead_ms: float, moving_tree: bool, hindsight: list[Hindsight] | None
    ) -> None:
        self._stations = Stations(same_view_deg)
        self._signals, self._devices, self._corrections = Signals(), Devices(), Corrections()
        self._ahead_s, self._moving_tree, self._hindsight = ahead_ms / 1000, moving_tree, hindsight
        self._time_s: float | None = None  # of the last frame of this run
        self._unsettled: Instant | None = None
        self._start: StartAt | None = None
        # Of the last overlay. It changes only with the next, so that a repeated image can be given the same one.
        self.anatomy: Anatomy | None = None

    def track(self, views: Sequence[Frame]) -> Estimate:
        frames = self._usable(views)
        station, (instant, arrived) = self._stations.present, self._observed(frames)
        if station is not self._stations.present:
            self._corrections.filled.clear()
        if instant.contrast:
            self._corrections.keep(views)
        self._unsettled, start, self._start, step = instant, self._start, None, None
        with self._searching_again_on_divergence():
            step = self._step(instant, arrived, start)
        result = self._estimate(step, instant)
        self._devices = Devices() if arrived else self._devices
        result["devices"] = self._devices.seen(instant.views, instant.step_s, result, self.anatomy)
        if self._hindsight is not None:
            if arrived or self._hindsight[-1].full:
                self._hindsight.append(Hindsight(self._moving_tree))
            self._hindsight[-1].keep(
                frames, instant, result, self.anatomy, lambda result: self._as_given(result, views)
            )
        return self._as_given(result, views)

    def settle(self) -> None:
        instant, self._unsettled = self._unsettled, None
        if instant:
            with self._searching_again_on_divergence():
                self._learn(instant)
            if self._hindsight:
                self._hindsight[-1].note(self.hypotheses)

    def notice(self, message: Notice) -> None:
        match message:
            case NewRun():
                self._time_s = None
            case Signal():
                self._signals.take(message)
            case Reset():
                self._stations.forget()
                self._corrections = Corrections()
            case StartAt():
                if not np.isfinite(message.point_px).all():
                    raise Refusal(f"the starting point {message.point_px} is not a pixel")
                self._start = message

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

    @property
    @abstractmethod
    def hypotheses(self) -> Hypotheses | None: ...

    @abstractmethod
    def _geometries(self, views: Sequence[Frame]) -> list[Geometry]:
        """Of the views to be tracked."""

    @abstractmethod
    def _arrive(self, station: Station, instant: Instant, after_gap: bool) -> None:
        """Takes up guidance at the start of a run or a new angle."""

    @abstractmethod
    def _leave(self) -> None:
        """Puts by what is known of the present station."""

    @abstractmethod
    def _step(self, instant: Instant, arrived: bool, start: StartAt | None) -> Step | None: ...

    @abstractmethod
    def _learn(self, instant: Instant) -> None: ...

    @abstractmethod
    def _lose(self) -> None:
        """Drops the present tracks, with all that they have taught."""

    @abstractmethod
    def _set_aside(self, station: Station) -> Callable[[Station], None]:
        """Leaves the station and forgets its injected tree. Returns what brings that back."""

    def _estimate(self, step: Step | None, instant: Instant) -> Estimate:
        hypotheses = self.hypotheses
        assert hypotheses
        self.anatomy = hypotheses.vessels.anatomy
        result = verdict(hypotheses, step, instant, self._ahead_s, self._moving_tree)
        self._corrections.prune(result, hypotheses)
        return result

    def _as_given(self, result: Estimate, views: Sequence[Frame]) -> Estimate:
        """In terms of the frames as they came."""
        return result

    def _start_again(self, injection: Sequence[Sequence[Frame]]) -> Callable[[], None]:
        """Reads these frames with nothing known of this view's tree. Returns what brings back all that was."""
        newest_s, filled = self._time_s, self._corrections.filled.copy()
        bring_back, self._time_s = self._set_aside(self._stations.visited[-1]), None
        for views in injection:
            if self._time_s is not None and not 0 < views[0].time_s - self._time_s < RUN_GAP_S:
                break
            self.track(views)
            self.settle()
        self._time_s = newest_s if self._time_s == newest_s else None  # or else the next frame comes after a gap
        self._corrections.filled, station = filled, self._stations.visited[-1]

        def undo() -> None:
            self._leave()
            bring_back(station)
            self._time_s = None

        return undo

    @contextmanager
    def _searching_again_on_divergence(self) -> Iterator[None]:
        """A tree that is bent far onto the wrong vessels can leave its window singular."""
        try:
            yield
        except np.linalg.LinAlgError:
            log.warning("the estimate diverged, so the search starts again")
            self._lose()

    def _usable(self, views: Sequence[Frame]) -> Sequence[Frame]:
        """Refuses before anything has changed."""
        if len(views) > len(state.TABLE):
            raise Refusal(
                f"frame {views[0].index}: {len(views)} views, but coronary arteries are tracked in one or two"
            )
        geometries = self._geometries(views)
        for view, geometry in zip(views, geometries, strict=False):
            try:
                geometry.check()
            except Refusal as refusal:
                raise Refusal(f"frame {view.index}: {refusal}") from None
        return views[: len(geometries)]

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
            self._arrive(self._stations.visited[-1], instant, after_gap=step_s is None)
        return instant, arrived

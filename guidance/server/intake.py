"""Makes the frames of every connection ready for the solver: cut, given their geometry, and paired."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from guidance.errors import Refusal
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, NewRun
from guidance.pipeline.grabber import Grabber, PrintedAngles
from guidance.pipeline.session import RUN_GAP_S, check_frame
from guidance.server.inbox import Inbox, Instant
from guidance.wire.pixels import Levels

PAIR_WITHIN_S = 0.2
MAX_UNPAIRED = 8
MAX_UNPAIRED_BYTES = 64 * 2**20


@dataclass(eq=False)
class Sender:
    """One connection."""

    address: str
    began_s: float | None = None  # its first frame
    heard_s: float = field(default_factory=time.monotonic)
    levels: Levels = field(default_factory=Levels)


@dataclass
class _Override:
    geometry: Geometry
    streamed: Geometry | None = None  # what the stream said when the override first applied
    set_s: float = field(default_factory=time.monotonic)


class Intake:
    def __init__(self, inbox: Inbox, geometries: Sequence[Geometry], grabber: Grabber | None) -> None:
        """`geometries`, one for all views or one for each, fill in what the frames do not state."""
        self.frames = 0
        self.unpaired = 0
        self._inbox, self._geometries, self._grabber = inbox, geometries, grabber
        self._printed = PrintedAngles(grabber.angles) if grabber and grabber.angles else None
        self._overrides: dict[int, _Override] = {}
        self._senders: dict[int, Sender] = {}  # by view
        self._partial: dict[int, dict[int, Frame]] = {}  # by index, then view

    def take(self, frame: Frame, sender: Sender) -> None:
        arrived_s = time.monotonic()
        captured = frame.pixels
        pixels = self._grabber.cut(captured) if self._grabber else captured
        # Compiled code is specialised on an array's layout and flags, and must not be compiled again in mid-run.
        frame = replace(frame, pixels=np.require(pixels, requirements=("C", "A", "W")))
        check_frame(frame)
        self._admit(frame, sender, arrived_s)
        frame = self._with_geometry(frame)
        if self._printed and self._printed.have_changed(captured, stated=not frame.geometry_carried):
            raise Refusal("the angles on the monitor have changed and no new geometry has come")
        self.frames += 1
        if views := self._paired(frame):
            self._inbox.put(Instant(views, arrived_s))

    def set_geometry(self, geometry: Geometry, view: int) -> None:
        """It overrides the stream's own values until those change."""
        self._overrides[view] = _Override(geometry)

    def forget_geometry(self, before_s: float) -> None:
        self._overrides = {view: each for view, each in self._overrides.items() if each.set_s > before_s}

    def _admit(self, frame: Frame, sender: Sender, now_s: float) -> None:
        """A view has one sender at a time, the last to begin, so that two streams are never mixed."""
        if sender.began_s is None:
            sender.began_s = now_s
        current = self._senders.get(frame.view)
        if current is not sender:
            if current and (current.began_s or 0) > sender.began_s and now_s - current.heard_s < RUN_GAP_S:
                raise Refusal(f"frame {frame.index}: a newer connection is sending this view")
            # The other plane, on this connection or on one just as new, has already begun the run.
            joins = frame.views > 1 and any(
                view != frame.view and (other is sender or other.began_s == other.heard_s)
                for view, other in self._senders.items()
            )
            if not joins:
                self._drop_partial(len(self._partial))
                self._inbox.put(NewRun())
            self._senders[frame.view] = sender
        sender.heard_s = now_s

    def _with_geometry(self, frame: Frame) -> Frame:
        geometry = frame.geometry
        carried = frame.geometry_carried or geometry.primary_deg is None
        if self._geometries:
            geometry = self._geometries[min(frame.view, len(self._geometries) - 1)].overridden_by(geometry)
        if override := self._overrides.get(frame.view):
            if override.streamed in (None, frame.geometry):
                geometry = geometry.overridden_by(override.geometry)
                carried = override.streamed is not None and (carried or override.geometry.primary_deg is not None)
                override.streamed = frame.geometry
            else:
                del self._overrides[frame.view]
        return replace(frame, geometry=geometry, geometry_carried=carried)

    def _paired(self, frame: Frame) -> tuple[Frame, ...]:
        if frame.views == 1:
            return (frame,)
        partners = self._partial.pop(frame.index, {})
        views = {
            view: other
            for view, other in partners.items()
            if other.views == frame.views and abs(other.time_s - frame.time_s) < PAIR_WITHIN_S
        } | {frame.view: frame}
        self.unpaired += len(partners) + 1 - len(views)
        if len(views) == frame.views:
            return tuple(views[view] for view in range(frame.views))
        self._partial[frame.index] = views
        room_for = min(MAX_UNPAIRED, max(MAX_UNPAIRED_BYTES // frame.pixels.nbytes, 1))
        self._drop_partial(len(self._partial) - room_for)
        return ()

    def _drop_partial(self, oldest: int) -> None:
        for index in list(self._partial)[: max(oldest, 0)]:
            self.unpaired += len(self._partial.pop(index))

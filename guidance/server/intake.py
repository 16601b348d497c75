"""Makes the frames of every connection ready for the solver: cut, given their geometry, and paired."""

import time
from dataclasses import dataclass, field

from guidance.errors import Refusal
from guidance.messages import MAX_VIEWS, RUN_GAP_S, Frame, NewRun, Signal
from guidance.pipeline.grabber import Grabber, PrintedAngles
from guidance.pipeline.pairing import Pairing
from guidance.server.geometries import Geometries
from guidance.server.inbox import Inbox, Instant
from guidance.wire.clocks import Steps
from guidance.wire.pixels import Levels

PAIR_WITHIN_S = 0.2


@dataclass(eq=False)
class Sender:
    """One connection."""

    address: str
    began_s: float | None = None  # its first frame
    heard_s: float = field(default_factory=time.monotonic)
    levels: Levels = field(default_factory=Levels)
    _steps: dict[tuple[str, int], Steps] = field(default_factory=dict)  # by kind and view

    def check_times(self, item: Frame | Signal, arrived_s: float) -> None:
        """Refuses times that are plainly not in seconds."""
        if isinstance(item, Frame):
            stream, times_s = ("frame", item.view % MAX_VIEWS), [item.time_s]
        else:
            stream, times_s = (item.kind, 0), item.times_s.tolist()
        self._steps.setdefault(stream, Steps(stream[0])).check(times_s, arrived_s)


class Intake:
    def __init__(self, inbox: Inbox, geometries: Geometries, grabber: Grabber | None) -> None:
        self.frames = 0
        self.pairing = Pairing(PAIR_WITHIN_S)
        self._inbox, self.geometries, self._grabber = inbox, geometries, grabber
        self._printed = PrintedAngles(grabber.angles) if grabber and grabber.angles else None
        self._senders: dict[int, Sender] = {}  # by view

    def take(self, item: Frame | Signal, sender: Sender, arrived_s: float) -> None:
        if isinstance(item, Signal):
            self._inbox.put(item)
            return
        captured = item.pixels
        pixels = self._grabber.cut(captured) if self._grabber else captured
        # Compiled code is specialised on an array's layout and flags, and must not be compiled again in mid-run.
        frame = item.showing(pixels if pixels.flags.carray else pixels.copy())
        frame.check()
        self._admit(frame, sender, arrived_s)
        frame = self.geometries.completed(frame)
        if self._printed and self._printed.have_changed(captured, stated=not frame.geometry_carried):
            raise Refusal("the angles on the monitor have changed and no new geometry has come")
        self.frames += 1
        if views := self.pairing.completed_by(frame):
            self._inbox.put(Instant(views, arrived_s))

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
                self.pairing.give_up()
                self._inbox.put(NewRun())
            self._senders[frame.view] = sender
        sender.heard_s = now_s

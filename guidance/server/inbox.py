"""The queue between the sockets and the solver. Only frames are ever skipped, and the newest one wins."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from guidance.errors import Refusal
from guidance.messages import RUN_GAP_S, Frame, NewRun, Signal

MAX_WAITING = 20_000
MAX_SKIPPED_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class Instant:
    """Every view of one moment. They are solved or skipped together."""

    views: tuple[Frame, ...]
    arrived_s: float  # on the monotonic clock

    @property
    def nbytes(self) -> int:
        return sum(view.pixels.nbytes for view in self.views)


@dataclass(frozen=True, eq=False)
class Skipped:
    """Keeps a skipped instant's place in the queue, for the recording."""

    instant: Instant


Item = Instant | Skipped | Signal | NewRun | Callable[[], None]


class Inbox:
    """Filled on the event loop and emptied by one other thread."""

    def __init__(self) -> None:
        self.skipped = 0
        self.late = 0
        self.keeps_skipped = False
        self._items: deque[Item] = deque()
        self._waiting: Instant | None = None
        self._run_began = False  # since the waiting instant was put
        self._skipped_bytes = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())

    def put(self, item: Item) -> None:
        with self._changed:
            if len(self._items) >= MAX_WAITING and not isinstance(item, Instant | NewRun):
                raise Refusal(f"{MAX_WAITING} messages are already waiting for the solver")
            if isinstance(item, NewRun):
                self._run_began = True
            elif isinstance(item, Instant):
                if self._is_late(item):
                    self.late += 1
                    return
                item = self._waiting = self._displace(item)
                self._run_began = False
            self._items.append(item)
            self._changed.notify()

    def take(self) -> Item | None:
        """Blocks. None means that the inbox is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            item = self._items.popleft() if self._items else None
            if item is self._waiting:
                self._waiting = None
            elif isinstance(item, Skipped):
                self._skipped_bytes -= item.instant.nbytes
            return item

    def stays_empty(self, for_s: float) -> bool:
        with self._changed:
            return not self._changed.wait_for(lambda: self._items or self._closed, for_s)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _is_late(self, instant: Instant) -> bool:
        """Newest is by the frames' own time, not by the order in which they came."""
        if self._waiting is None or self._run_began:
            return False
        return 0 <= self._waiting.views[0].time_s - instant.views[0].time_s <= RUN_GAP_S

    def _displace(self, newest: Instant) -> Instant:
        """Skip the waiting instant, but keep what it knew: its R wave, its time, and that the geometry was stated."""
        if (old := self._waiting) is None:
            return newest
        self.skipped += 1
        place = self._items.index(old)
        del self._items[place]
        if any(view.r_wave for view in old.views) and len(self._items) < MAX_WAITING:
            self._items.insert(place, Signal("r_wave", np.array([old.views[0].time_s]), np.ones(1)))
        if self.keeps_skipped and self._skipped_bytes + old.nbytes <= MAX_SKIPPED_BYTES:
            self._skipped_bytes += old.nbytes
            self._items.insert(place, Skipped(old))
        step_s = newest.views[0].time_s - old.views[0].time_s
        jumped = abs(step_s) > RUN_GAP_S
        if jumped and not self._run_began:
            self._items.append(NewRun())
        skipped_s = 0.0 if jumped or self._run_began else old.views[0].skipped_s + step_s
        carried = all(view.geometry_carried for view in old.views)
        views = (
            replace(view, skipped_s=skipped_s, geometry_carried=view.geometry_carried and carried)
            for view in newest.views
        )
        return replace(newest, views=tuple(views))

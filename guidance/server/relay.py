"""What other threads tell a room's displays. It reaches the event loop in the order in which it was said."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any

from guidance.display.case import Details
from guidance.messages import Views
from guidance.server.broadcast import Broadcast
from guidance.wire.records import Encoded

LONGEST_PUBLISHING_S = 0.02

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, broadcast: Broadcast) -> None:
        self._broadcast, self._loop = broadcast, asyncio.get_running_loop()
        self._published = threading.Event()
        self._published.set()

    def described(self, details: Details) -> None:
        self._soon(self._broadcast.described, details)

    def solved(self, records: list[Encoded], views: Views = (), arrived_s: float = 0.0) -> None:
        def publish() -> None:
            self._broadcast.solved(records, views, arrived_s)
            self._published.set()

        self._published.clear()
        self._soon(publish)

    def wait_until_published(self) -> None:
        """Whatever the solver does next would take the interpreter from the event loop."""
        self._published.wait(LONGEST_PUBLISHING_S)

    def unsolved(self, views: Views, cause: str, live: bool, arrived_s: float) -> None:
        self._soon(self._broadcast.unsolved, views, cause, live, arrived_s)
        self.refuse(cause)

    def withheld(self) -> None:
        """The source still shows the last case."""
        self._soon(self._broadcast.note_withheld)

    def refuse(self, cause: str, peer: str = "") -> None:
        self._soon(self._broadcast.refuse, cause, peer)

    def complain(self, cause: str) -> None:
        log.warning("%s", cause)
        self._soon(self._broadcast.note_problem, cause)

    def _soon(self, work: Callable[..., None], *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # a stuck thread may outlive the loop
            self._loop.call_soon_threadsafe(work, *arguments)

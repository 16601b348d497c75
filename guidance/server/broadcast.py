"""Hands records to every publisher, and sees to it that no overlay outlives its frames."""

import asyncio
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import cast

from guidance.display.case import Details
from guidance.messages import Frame
from guidance.records import VALID_FOR_S, Anatomy, Overlay, State
from guidance.server import limits
from guidance.server.endpoint import Endpoint
from guidance.wire.records import Encoded

QUIET_S = 0.8 * VALID_FOR_S  # leaves time for the news to travel, and allows 3 frames a second
PROBLEM_SHOWN_S = 5.0
WITHHELD_SHOWN_S = 1.0

log = logging.getLogger(__name__)


class Broadcast:
    """Used on the event loop."""

    def __init__(self, announce: Callable[[], None]) -> None:
        """`announce` publishes a status, and is called whenever what this knows of it changes."""
        self.publishers: list[Endpoint] = []
        self.state: State | None = None  # None while no frames come
        self.anatomy: Anatomy | None = None
        self.details = Details()  # of the case that the displays have last heard of
        self.live = False
        self.expired = self.refused = 0
        self.online = True
        self._announce = announce
        self._loop = asyncio.get_running_loop()
        self._quiet: asyncio.Handle | None = None
        self._live_s = self._withheld_s = -math.inf
        self._problem: tuple[str | None, float] = None, 0.0
        self._report_rate, self._logged = limits.Rate(limits.LOGGED_REFUSALS_PER_S), ""

    @property
    def problem(self) -> str | None:
        cause, since_s = self._problem
        return cause if time.monotonic() - since_s < PROBLEM_SHOWN_S else None

    @property
    def withheld(self) -> bool:
        return self.state is None and time.monotonic() - self._withheld_s < WITHHELD_SHOWN_S

    def note_withheld(self) -> None:
        was_withheld, self._withheld_s = self.withheld, time.monotonic()
        if self.withheld != was_withheld:
            self._announce()

    def refuse(self, cause: str, peer: str = "", publish: bool = True) -> None:
        self.refused += 1
        if self._report_rate.allows():
            line = " ".join(cause.split())[:400]
            gist = re.sub(r"^frame \d+", "", line)  # one cause for frame after frame is logged once
            if gist != self._logged or not self.problem:
                log.warning("refused: %s", line, extra={"peer": peer})
            self._logged = gist
            if publish:
                self.note_problem(line)

    def note_problem(self, cause: str) -> None:
        self._problem = cause, time.monotonic()
        self._announce()

    def solved(self, records: Sequence[Encoded], views: Sequence[Frame], arrived_s: float) -> None:
        for news in records if self.online else ():
            if news.type == "anatomy":
                self.anatomy = cast(Anatomy, news.record) if news.record.get("branches") else None
                self.send(news)
            elif time.monotonic() - arrived_s < VALID_FOR_S:
                self._overlay(news, views, arrived_s)
            else:
                self.expired += 1

    def unsolved(self, views: Sequence[Frame], cause: str, live: bool, arrived_s: float) -> None:
        for publisher in self.publishers:
            publisher.show_unsolved(views, cause, live, time.monotonic() - arrived_s)

    def sign_off(self) -> None:
        """The last status says that the room is offline, and nothing follows it."""
        self.online = False
        self.withdraw()
        self._announce()
        self.publishers = []

    def _overlay(self, news: Encoded, views: Sequence[Frame], arrived_s: float) -> None:
        overlay = cast(Overlay, news.record)
        if overlay["live"]:
            self._live_s = arrived_s
        was_state, was_live = self.state, self.live
        self.state, self.live = overlay["state"], arrived_s - self._live_s < QUIET_S
        if was_state is None or was_live != self.live:
            self._announce()
        self.send(news, views, time.monotonic() - arrived_s)
        if self._quiet:
            self._quiet.cancel()
        self._quiet = self._loop.call_later(arrived_s + QUIET_S - time.monotonic(), self.withdraw)
        if was_state != self.state:
            log.info("%s at frame %d of run %d", self.state, overlay["frame"], overlay["run"])

    def withdraw(self) -> None:
        if self._quiet:
            self._quiet.cancel()
        if self.state is not None:
            self.state, self.live = None, False
            self._announce()
            log.info("the overlay is withdrawn")

    def described(self, details: Details) -> None:
        is_new, self.details = details.id != self.details.id, details
        if is_new:
            self._problem, self.anatomy = (None, 0.0), None
        for publisher in self.publishers:
            if is_new:
                publisher.forget_patient()
            publisher.describe(details)
        if is_new:
            self.withdraw()

    def send(self, news: Encoded, views: Sequence[Frame] = (), latency_s: float = 0.0) -> None:
        for publisher in self.publishers:
            try:
                publisher.publish(news, views, latency_s)
            except Exception:  # the other displays must still get theirs
                log.exception("publishing to %s failed", publisher.url)

"""The one thread that touches the case."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from guidance.errors import Refusal
from guidance.messages import Message, NewRun, Reset, Signal, Views
from guidance.pipeline.threads import one_thread
from guidance.server.caseload import Caseload
from guidance.server.inbox import Inbox, Instant, Item, Skipped
from guidance.server.relay import Relay

DISPLAYS_FIRST_S = 0.001  # of an idle room's time, for the overlay to be sent and for a display on this core to read it
Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Solver:
    def __init__(self, caseload: Caseload, inbox: Inbox, relay: Relay) -> None:
        self.caseload, self._inbox, self._relay = caseload, inbox, relay
        self._busy_since_s: float | None = None
        self._thread = threading.Thread(target=self._run, name="solver", daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """How long the work in hand has taken so far."""
        since_s = self._busy_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def call(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """From the event loop: do `work` on the solver's thread, in its turn among the frames."""
        future: Future[Result] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

        self._inbox.put(job)
        return asyncio.wrap_future(future)

    def stop(self, within_s: float) -> None:
        self._inbox.close()
        self._thread.join(within_s)

    def _run(self) -> None:
        with one_thread():
            while item := self._inbox.take():
                self._busy_since_s = time.monotonic()
                self._work(item)
                self._busy_since_s = None

    def _work(self, item: Item) -> None:
        case = self.caseload.case
        match item:
            case Instant():
                self._solve(item)
            case Skipped():
                for view in case.exposures.admit(item.instant.views):
                    if case.recorder:
                        case.recorder.add("skipped", view)
            case Signal() | NewRun():
                if isinstance(item, NewRun):
                    case.exposures.begin_run()
                if cause := self._survive(item):
                    self._relay.refuse(cause)
            case _:
                item()

    def _solve(self, instant: Instant) -> None:
        case = self.caseload.case
        if not (views := case.exposures.admit(instant.views)):
            self._relay.withheld()
            return
        cause = self._survive(views, instant.arrived_s)
        idle = self._inbox.stays_empty(DISPLAYS_FIRST_S)
        self._relay.wait_until_published()
        if idle and (failure := self._survive(None)):
            self._relay.refuse(failure)
        live = case.note_pictures(views)
        if cause:
            self._relay.unsolved(views, cause, live, instant.arrived_s)

    def _survive(self, message: Message | Views | None, arrived_s: float = 0.0) -> str | None:
        """Returns why the message was of no use. With no message, the session finishes its last frame."""
        case = self.caseload.case
        try:
            case.handle(message, arrived_s) if message else case.session.settle()
        except Refusal as refusal:
            return str(refusal)
        except Exception:
            # Its state can no longer be trusted, so nothing more may be drawn from it.
            log.exception("the tracker failed")
            if not isinstance(message, Reset):
                self._survive(Reset())
            return "the tracker failed, and has been reset"
        return None

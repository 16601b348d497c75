"""The one thread that touches the session."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from guidance.errors import Refusal
from guidance.formats.recording import topic_of
from guidance.messages import Frame, Message, NewRun, Reset, Signal
from guidance.pipeline.session import Session
from guidance.pipeline.threads import one_thread
from guidance.server.inbox import Inbox, Instant, Skipped
from guidance.server.recorder import Recorder
from guidance.wire.records import Encoded

PUBLISHING_S = 0.001  # left to the event loop, which needs the interpreter to send the overlay
Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Listener(Protocol):
    """Called on the solver's thread."""

    def solved(self, records: list[Encoded], views: tuple[Frame, ...], arrived_s: float) -> None: ...

    def failed(self, cause: str) -> None: ...


class Solver:
    def __init__(self, session: Session, inbox: Inbox, listener: Listener) -> None:
        self.session = session
        self.recorder: Recorder | None = None
        self.anatomy: Encoded | None = None  # the last one published
        self._inbox, self._listener = inbox, listener
        self._busy_since_s: float | None = None
        self._thread = threading.Thread(target=self._run, name="solver", daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """How long the work in hand has taken so far."""
        since_s = self._busy_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def call(self, work: Callable[[], Result]) -> "Future[Result]":
        """Do `work` on the solver's thread, in its turn among the frames."""
        future: Future[Result] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

        self._inbox.put(job)
        return future

    def handle(self, message: Message, arrived_s: float = 0.0) -> None:
        """On the solver's thread only. The recording gets messages in the very order that the session does."""
        recorder = self.recorder
        try:
            records = [Encoded(record) for record in self.session.handle(message)]
            if records:
                self.anatomy = records[0] if records[0].type == "anatomy" else self.anatomy
                self._listener.solved(records, self.session.shown, arrived_s)
        finally:
            if recorder:
                recorder.add(topic_of(message), message)
        if recorder:
            for record in records:
                recorder.add(record.type, record)

    def stop(self, within_s: float) -> None:
        self._inbox.close()
        self._thread.join(within_s)

    def _run(self) -> None:
        with one_thread():
            while item := self._inbox.take():
                self._busy_since_s = time.monotonic()
                match item:
                    case Instant():
                        for view in item.views:
                            self._survive(view, item.arrived_s)
                        if self._inbox.stays_empty(PUBLISHING_S):
                            self._survive(None)
                    case Skipped():
                        for view in item.instant.views:
                            if self.recorder:
                                self.recorder.add("skipped", view)
                    case Signal() | NewRun():
                        self._survive(item)
                    case _:
                        item()
                self._busy_since_s = None

    def _survive(self, message: Message | None, arrived_s: float = 0.0) -> None:
        """With no message, the session finishes its last frame."""
        try:
            self.handle(message, arrived_s) if message else self.session.settle()
        except Refusal as refusal:
            self._listener.failed(str(refusal))
        except Exception:
            # Its state can no longer be trusted, so nothing more may be drawn from it.
            log.exception("the tracker failed")
            self._listener.failed("the tracker failed, and has been reset")
            if not isinstance(message, Reset):
                self._survive(Reset())

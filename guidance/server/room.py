"""One room, running: sources -> intake -> inbox -> solver -> broadcast -> publishers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from guidance.display.case import Details
from guidance.errors import Refusal
from guidance.messages import Command, Frame, Signal
from guidance.pipeline.threads import one_thread
from guidance.pipeline.warmup import warm_up
from guidance.records import Anatomy
from guidance.server.addresses import QUICKEST_FIRST, publisher_at, shares_connection, source_at
from guidance.server.broadcast import Broadcast
from guidance.server.caseload import Caseload
from guidance.server.checkpoint import Checkpoint, kind_of
from guidance.server.config import RoomConfig
from guidance.server.dispatch import Dispatch
from guidance.server.endpoint import Endpoint
from guidance.server.errands import run_errands
from guidance.server.geometries import Geometries
from guidance.server.inbox import Inbox
from guidance.server.intake import Intake, Sender
from guidance.server.readings import read_chosen
from guidance.server.relay import Relay
from guidance.server.saving import DISK_WAIT_S, Saver
from guidance.server.solver import Solver
from guidance.tracker import Tracker
from guidance.wire.commands import Request
from guidance.wire.records import Encoded, Status
from guidance.wire.urls import Url

STATUS_EVERY_S = 1.0
STUCK_S = 20.0
STOP_WITHIN_S = 2.0

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Room:
    """`async with Room(config) as room:` is ready for frames at full speed, and stops cleanly."""

    def __init__(
        self,
        config: RoomConfig,
        opening: Sequence[Command] = (),
        tracker: Tracker | None = None,
        restarted: bool = False,
    ) -> None:
        """`opening` follows the configuration's own commands. A `restarted` room numbers its recording afresh."""
        if config.record and not restarted and config.record.exists() and not config.record.is_dir():
            raise Refusal(f"{config.record}: it exists, and a recording never overwrites a file")
        self.config = config
        self.sources: list[Url] = []  # as bound
        self.published: list[Url] = []
        self.endpoints: list[Endpoint] = []
        self._ct = read_chosen(config)
        self._opening = [*config.hints(), *opening]
        self._tracker, self._restarted = tracker, restarted
        self._inbox = Inbox()
        self._intake = Intake(self._inbox, Geometries(config.read_geometries()), config.grabber)
        start = [*([self._ct["patient"]] if self._ct else []), *self._opening]
        self._checkpoint = Checkpoint(config.state, config.room, start, kind_of(tracker)) if config.state else None
        self._commands = 0
        self._warm = tracker is not None

    async def __aenter__(self) -> Self:
        self._broadcast = Broadcast(self._announce)
        self._relay = relay = Relay(self._broadcast)
        self._caseload = Caseload(self.config, self._tracker, self._checkpoint, self._inbox, relay, self._count_skipped)
        self._solver = Solver(self._caseload, self._inbox, relay)
        self._dispatch = Dispatch(self._solver, self._intake, self.refuse)
        self._saver = Saver(self._solver, relay)
        self._tasks: set[asyncio.Future[Any]] = set()
        try:
            await self._open()
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._close()
        if self._checkpoint and error_type is None:
            self._checkpoint.remove()

    def warm_up(self) -> None:
        """Blocks while the coronary tracker's code is loaded or compiled. Entering does it if no one has."""
        if not self._warm:
            with one_thread():
                warm_up()
        self._warm = True

    @property
    def details(self) -> Details:
        return self._broadcast.details

    @property
    def anatomy(self) -> Anatomy | None:
        return self._broadcast.anatomy

    # What endpoints call; see `Host`.

    def take(self, item: Frame | Signal, sender: Sender) -> None:
        self._dispatch.take(item, sender)

    def command(self, request: Request, sender: Sender | None = None) -> "asyncio.Future[str | None]":
        done = self._dispatch.send(request, sender)
        return self._spawn(self._answer(done, request.command, time.monotonic(), self.details.id, sender is not None))

    def refuse(self, cause: str, peer: str) -> None:
        self._broadcast.refuse(cause, peer)

    def status(self) -> Status:
        recorder, details = self._caseload.case.recorder, self.details
        return Status(
            type="status",
            online=self._broadcast.online,
            receiving=self._broadcast.state is not None,
            room=self.config.room,
            live=self._broadcast.live,
            state=self._broadcast.state,
            case=details.id,
            withheld=self._broadcast.withheld,
            anatomy=self.anatomy["id"] if self.anatomy else None,
            tree=details.tree,
            recording=bool(recorder and recorder.recording),
            warning=details.warning or None,
            offer=bool(details.offers),
            problem=self._broadcast.problem,
            frames=self._intake.frames,
            skipped=self._count_skipped(),
            late=self._inbox.late + self._caseload.late_frames,
            refused=self._broadcast.refused,
            commands=self._commands,
            clients=sum(endpoint.clients for endpoint in self.endpoints),
        )

    def learnt(self) -> Awaitable[dict[str, Any]]:
        return self._solver.call(lambda: self._caseload.case.session.learnt())

    def ailment(self) -> str | None:
        return f"the solver has been stuck for over {STUCK_S:.0f} s" if self._solver.busy_s > STUCK_S else None

    def _count_skipped(self) -> int:
        return self._inbox.skipped + self._intake.pairing.unpaired + self._dispatch.skipped + self._broadcast.expired

    def _announce(self) -> None:
        news, case = Encoded(self.status()), self._caseload.case
        self._broadcast.send(news)
        if case.recorder and case.details.id == self.details.id:
            case.recorder.add("status", news)

    async def _answer(self, done: Awaitable[None], name: str, asked_s: float, case: str, publish: bool) -> str | None:
        """Once a command is answered, its effect is in the status and would survive a crash."""
        try:
            await done
            if self.details.id != case and name in ("load_patient", "clear_patient", "resume"):
                self._intake.geometries.forget_overrides(before_s=asked_s)
            fault = await self._saver.recording_fault()
            await asyncio.wait([self._spawn(self._saver.save())], timeout=DISK_WAIT_S)
            if fault and name == "start_recording":
                raise Refusal(f"the recording cannot start: {fault}")
        except Exception as error:
            cause = str(error) if isinstance(error, Refusal) else f"it failed ({type(error).__name__})"
            self._broadcast.refuse(f"{name}: {cause}", publish=publish)
            return cause
        self._commands += 1
        log.info("obeyed %s", name)
        self._announce()
        return None

    def _spawn(self, work: Awaitable[Result]) -> "asyncio.Future[Result]":
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _open(self) -> None:
        await self._solver.call(self.warm_up)
        # The case opens ahead of the first frame, but only once every port is ours: a failed start leaves no file.
        bound: Future[bool] = Future()
        opened = self._solver.call(lambda: self._caseload.open(self._ct, self._opening) if bound.result() else None)
        try:
            await self._bind_all()
        except BaseException:
            bound.set_result(False)
            raise
        bound.set_result(True)
        await opened
        if (fault := await self._saver.recording_fault()) and self.config.record and not self._restarted:
            raise Refusal(f"{self.config.record}: the recording cannot start: {fault}")
        self._spawn(self._announce_regularly())
        self._spawn(self._saver.save_regularly())
        self._spawn(run_errands(self._solver, self._relay))

    async def _bind_all(self) -> None:
        publishers = [await self._bind(publisher_at(url, self.config, self)) for url in self.config.publish]
        self.published = [publisher.url for publisher in publishers]
        self._broadcast.publishers = sorted(publishers, key=lambda each: QUICKEST_FIRST.index(each.url.scheme))
        for url in self.config.source:
            shared = any(shares_connection(url, other) for other in self.config.publish)
            self.sources.append(url if shared else (await self._bind(source_at(url, self.config, self))).url)

    async def _bind(self, endpoint: Endpoint) -> Endpoint:
        self.endpoints.append(endpoint)
        try:
            await endpoint.open()
        except OSError as error:
            cause = str(error.strerror or error).rpartition(": ")[2].capitalize()  # asyncio names the address too
            raise Refusal(f"{endpoint.url}: cannot listen there: {cause}") from None
        return endpoint

    async def _close(self) -> None:
        self._broadcast.sign_off()
        await self._dispatch.close()
        await asyncio.gather(*(endpoint.close() for endpoint in self.endpoints))
        await asyncio.to_thread(self._solver.stop, STOP_WITHIN_S)
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.to_thread(self._caseload.close)
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _announce_regularly(self) -> None:
        while True:
            self._announce()
            await asyncio.sleep(STATUS_EVERY_S)

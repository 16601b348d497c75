"""One room, running: sources -> intake -> inbox -> solver -> broadcast -> publishers."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Self

from guidance.errors import Refusal
from guidance.messages import Command, Frame, Message, NewRun, SetGeometry, Signal
from guidance.pipeline.session import Session
from guidance.pipeline.threads import one_thread
from guidance.pipeline.tracker import Tracker
from guidance.pipeline.warmup import warm_up
from guidance.server import limits
from guidance.server.addresses import QUICKEST_FIRST, publisher_at, shares_connection, source_at
from guidance.server.broadcast import Broadcast
from guidance.server.case import Case
from guidance.server.checkpoint import Checkpoint
from guidance.server.config import RoomConfig
from guidance.server.endpoint import Endpoint
from guidance.server.geometries import Geometries
from guidance.server.inbox import Inbox
from guidance.server.intake import Intake, Sender
from guidance.server.solver import Solver
from guidance.wire.commands import GeometryChoice, Request
from guidance.wire.records import Encoded, Status
from guidance.wire.urls import Url

STATUS_EVERY_S = 1.0
CHECKPOINT_EVERY_S = 2.0
STUCK_S = 20.0
STOP_WITHIN_S = 2.0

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
        self._opening = [*config.opening(self._note), *opening]
        self._tracker, self._restarted = tracker, restarted
        self._inbox = Inbox()
        self._geometries = Geometries(config.read_geometries())
        self._intake = Intake(self._inbox, self._geometries, config.grabber)
        self._checkpoint = Checkpoint(config.state, config.room, self._opening) if config.state else None
        self._local = Sender("this process")
        self._command_rate = limits.Rate(limits.COMMANDS_PER_S)
        self._report_rate = limits.Rate(limits.LOGGED_REFUSALS_PER_S)
        self._refused = self._commands = 0
        self._warm = tracker is not None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._broadcast = Broadcast(self._announce)
        self._solver = Solver(Session(self.config.settings, self._tracker), self._inbox, self)
        self._case = Case(
            self.config,
            self._solver,
            self._inbox,
            self._checkpoint,
            coronary=self._tracker is None,
            forget=lambda: self._soon(self._broadcast.forget_patient),
            complain=lambda cause: self._soon(self._complain, cause),
        )
        self._tasks: list[asyncio.Task[None]] = []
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

    def submit(self, message: Message) -> None:
        """A message from within the process, treated as if it had come from a C-arm."""
        match message:
            case Frame() | Signal():
                self.take(message, self._local)
            case NewRun():
                self._inbox.put(message)
            case SetGeometry():
                self._geometries.override(message.geometry, message.view)
            case _:
                self._in_turn(lambda: self._case.apply(message), "this process")

    # What endpoints call; see `Host`.

    @property
    def label(self) -> str:
        return self._case.label

    def take(self, item: Frame | Signal, sender: Sender) -> None:
        if isinstance(item, Frame):
            self._intake.take(item, sender)
        else:
            self._inbox.put(item)

    def command(self, request: Request) -> "asyncio.Future[str | None]":
        if not self._command_rate.allows():
            raise Refusal(f"command: there are more than {limits.COMMANDS_PER_S} a second")
        if isinstance(request, GeometryChoice):
            self._geometries.override(request.geometry, request.view)
        return self._in_turn(lambda: self._case.obey(request), request.command)

    def refuse(self, cause: str, peer: str) -> None:
        self._refused += 1
        if self._report_rate.allows():
            line = " ".join(cause.split())[:400]
            if line != self._broadcast.problem:
                log.warning("refused: %s", line, extra={"peer": peer})
            self._broadcast.note_problem(line)

    def status(self) -> Status:
        return Status(
            type="status",
            online=self._broadcast.online,
            receiving=self._broadcast.state is not None,
            room=self.config.room,
            live=self._broadcast.live,
            state=self._broadcast.state,
            anatomy=self._broadcast.anatomy_id,
            tree=self._case.tree.side,
            recording=self._solver.recorder is not None,
            offer=self._case.offer is not None,
            problem=self._broadcast.problem,
            frames=self._intake.frames,
            skipped=self._inbox.skipped + self._intake.unpaired,
            late=self._inbox.late + self._solver.session.late_frames,
            refused=self._refused,
            commands=self._commands,
            clients=sum(endpoint.clients for endpoint in self.endpoints),
        )

    def ailment(self) -> str | None:
        return f"the solver has been stuck for over {STUCK_S:.0f} s" if self._solver.busy_s > STUCK_S else None

    # What the solver calls, on its own thread; see `Listener`.

    def solved(self, records: list[Encoded], views: tuple[Frame, ...], arrived_s: float) -> None:
        self._soon(self._broadcast.solved, records, views, arrived_s)

    def failed(self, cause: str) -> None:
        self._soon(self.refuse, cause, "")

    def _soon(self, work: Callable[..., None], *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # a stuck thread may outlive the loop
            self._loop.call_soon_threadsafe(work, *arguments)

    def _announce(self) -> None:
        news = Encoded(self.status())
        self._broadcast.send(news)
        if recorder := self._solver.recorder:
            recorder.add("status", news)

    def _note(self, note: str) -> None:
        """The file's name may be the patient's."""
        log.info("%s", note.replace(str(self.config.patient), "the patient's file") if self.config.patient else note)

    def _complain(self, cause: str) -> None:
        log.warning("%s", cause)
        self._broadcast.note_problem(cause)

    def _in_turn(self, work: Callable[[], None], name: str) -> "asyncio.Future[str | None]":
        asked_s, done = time.monotonic(), asyncio.wrap_future(self._solver.call(work))

        async def outcome() -> str | None:
            try:
                await done
            except Exception as error:
                cause = str(error) if isinstance(error, Refusal) else f"it failed ({type(error).__name__})"
                self.refuse(f"{name}: {cause}", "")
                return cause
            if name in ("load_patient", "clear_patient"):
                self._geometries.forget_overrides(before_s=asked_s)
            self._commands += 1
            log.info("obeyed %s", name)
            self._announce()
            return None

        return asyncio.ensure_future(outcome())

    async def _open(self) -> None:
        await asyncio.wrap_future(self._solver.call(self.warm_up))
        # The case opens ahead of the first frame, but only once every port is ours: a failed start leaves no file.
        bound: Future[bool] = Future()
        opened = self._solver.call(lambda: bound.result() and self._open_case())
        try:
            await self._bind_all()
        except BaseException:
            bound.set_result(False)
            raise
        bound.set_result(True)
        await asyncio.wrap_future(opened)
        self._tasks.append(asyncio.create_task(self._announce_regularly()))
        if self._checkpoint:
            self._tasks.append(asyncio.create_task(self._checkpoint_regularly()))

    def _open_case(self) -> bool:
        if record := self.config.record:
            try:
                self._case.start_recording(record, resumed=self._restarted)
            except Refusal as refusal:
                if not self._restarted:
                    raise Refusal(f"{record}: {refusal}") from None
                self._soon(self._complain, str(refusal))
        self._case.open(self._opening)
        return True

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
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise Refusal(f"{endpoint.url}: cannot listen there: {cause}") from None
        return endpoint

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._broadcast.sign_off()
        await asyncio.gather(*(endpoint.close() for endpoint in self.endpoints))
        await asyncio.to_thread(self._solver.stop, STOP_WITHIN_S)
        await asyncio.to_thread(self._case.close)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _announce_regularly(self) -> None:
        while True:
            self._announce()
            await asyncio.sleep(STATUS_EVERY_S)

    async def _checkpoint_regularly(self) -> None:
        while True:
            try:
                write = await asyncio.wrap_future(self._solver.call(self._case.prepare_checkpoint))
                await asyncio.to_thread(write)
            except (OSError, Refusal) as error:
                self._complain(f"the case cannot be kept for a restart: {error}")
            await asyncio.sleep(CHECKPOINT_EVERY_S)

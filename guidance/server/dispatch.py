"""Gives frames, traces and commands their turns. Used on the event loop.

An upload is read while guidance goes on. Only what follows it on its own connection waits, since that is meant for the
patient in the upload.
"""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from guidance.errors import Refusal
from guidance.messages import Frame, Signal
from guidance.server import limits
from guidance.server.intake import Intake, Sender
from guidance.server.solver import Solver
from guidance.server.uploads import read_upload
from guidance.wire.commands import GeometryChoice, Request, Upload

MAX_HELD = 256  # messages from one connection


@dataclass(eq=False)
class _Queue:
    last: "asyncio.Future[None]"
    held: deque[tuple[Frame | Signal, float]] = field(default_factory=lambda: deque(maxlen=MAX_HELD))  # with arrivals


class Dispatch:
    def __init__(self, solver: Solver, intake: Intake, refuse: Callable[[str, str], None]) -> None:
        """`refuse` is given the cause and the sender's address, for a frame or trace that has had to wait."""
        self.skipped = 0
        self._solver, self._caseload, self._intake, self._refuse = solver, solver.caseload, intake, refuse
        self._rate = limits.Rate(limits.COMMANDS_PER_S)
        self._queues: dict[Sender, _Queue] = {}
        self._uploads: set[asyncio.Future[None]] = set()
        self._reading = asyncio.Lock()

    def take(self, item: Frame | Signal, sender: Sender) -> None:
        """Of the frames that wait, only each view's newest is kept."""
        sender.check_times(item, arrived_s := time.monotonic())
        if not (queue := self._queues.get(sender)):
            self._intake.take(item, sender, arrived_s)
            return
        if isinstance(item, Frame):
            for older in [each for each in queue.held if isinstance(each[0], Frame) and each[0].view == item.view]:
                queue.held.remove(older)
                self.skipped += 1
        queue.held.append((item, arrived_s))

    def send(self, request: Request, sender: Sender | None) -> Awaitable[None]:
        """Raises Refusal, now or when awaited."""
        if not self._rate.allows():
            raise Refusal(f"command: there are more than {limits.COMMANDS_PER_S} a second")
        if isinstance(request, Upload) and len(self._uploads) >= limits.MAX_UPLOADS:
            raise Refusal(f"{limits.MAX_UPLOADS} files are already waiting to be read")
        queue = self._queues.get(sender) if sender else None
        done = asyncio.ensure_future(self._after(queue.last, request) if queue else self._begin(request))
        if isinstance(request, Upload):
            self._uploads.add(done)
            done.add_done_callback(self._uploads.discard)
        if sender and (queue or isinstance(request, Upload)):
            self._queues.setdefault(sender, _Queue(done)).last = done
            done.add_done_callback(functools.partial(self._finished, sender))
        if isinstance(request, GeometryChoice):
            if request.case is not None or queue:
                return self._then_override(done, request)
            self._intake.geometries.override(request.geometry, request.view)  # for the very next frame
        return done

    async def close(self) -> None:
        self._queues.clear()
        for upload in self._uploads:
            upload.cancel()
        await asyncio.gather(*self._uploads, return_exceptions=True)

    def _begin(self, request: Request) -> Awaitable[None]:
        """It has its place among the frames when this returns."""
        if isinstance(request, Upload):
            return self._upload(request, self._solver.call(lambda: self._caseload.check(request)))
        return self._solver.call(lambda: self._caseload.obey(request))

    async def _after(self, earlier: "asyncio.Future[None]", request: Request) -> None:
        await asyncio.wait([earlier])
        await self._begin(request)

    async def _then_override(self, done: Awaitable[None], choice: GeometryChoice) -> None:
        await done
        self._intake.geometries.override(choice.geometry, choice.view)

    async def _upload(self, upload: Upload, case_id: Awaitable[str]) -> None:
        """It is for the case that was present when it came, however long it takes to read."""
        upload = upload.model_copy(update={"case": await case_id})
        async with self._reading:
            reading = await read_upload(upload)
        await self._solver.call(lambda: self._caseload.obey(upload, reading))

    def _finished(self, sender: Sender, done: "asyncio.Future[None]") -> None:
        if sender in self._queues and self._queues[sender].last is done:
            for item, arrived_s in self._queues.pop(sender).held:
                try:
                    self._intake.take(item, sender, arrived_s)
                except Refusal as refusal:
                    self._refuse(str(refusal), sender.address)

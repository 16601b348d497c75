"""Gives commands their turn among the frames. Used on the event loop.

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
from guidance.server.caseload import Caseload
from guidance.server.intake import Sender
from guidance.server.solver import Solver
from guidance.server.uploads import read_upload
from guidance.wire.commands import Request, Upload

MAX_HELD = 256  # messages from one connection

Held = tuple[Frame | Signal, float]  # with its time of arrival


@dataclass(eq=False)
class _Queue:
    last: "asyncio.Future[None]"
    held: deque[Held] = field(default_factory=lambda: deque(maxlen=MAX_HELD))


class Dispatch:
    def __init__(self, solver: Solver, caseload: Caseload, release: Callable[[Held, Sender], None]) -> None:
        """`release` is given each frame and trace that has had to wait."""
        self.skipped = 0
        self._solver, self._caseload, self._release = solver, caseload, release
        self._rate = limits.Rate(limits.COMMANDS_PER_S)
        self._queues: dict[Sender, _Queue] = {}
        self._uploads: set[asyncio.Future[None]] = set()
        self._reading = asyncio.Lock()

    def is_waiting(self, sender: Sender | None) -> bool:
        return sender in self._queues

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
        return done

    def hold(self, item: Frame | Signal, sender: Sender) -> None:
        """Of each view, only the newest frame is kept."""
        held = self._queues[sender].held
        if isinstance(item, Frame):
            for older in [each for each in held if isinstance(each[0], Frame) and each[0].view == item.view]:
                held.remove(older)
                self.skipped += 1
        held.append((item, time.monotonic()))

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

    async def _upload(self, upload: Upload, case_id: Awaitable[str]) -> None:
        """It is for the case that was present when it came, however long it takes to read."""
        upload = upload.model_copy(update={"case": await case_id})
        async with self._reading:
            reading = await read_upload(upload)
        await self._solver.call(lambda: self._caseload.obey(upload, reading))

    def _finished(self, sender: Sender, done: "asyncio.Future[None]") -> None:
        if sender in self._queues and self._queues[sender].last is done:
            for held in self._queues.pop(sender).held:
                self._release(held, sender)

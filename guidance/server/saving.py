"""Sees the case onto the disk from the event loop, so that the solver never waits for it."""

import asyncio

from guidance.errors import Refusal
from guidance.server.relay import Relay
from guidance.server.solver import Solver

SAVE_EVERY_S = 2.0
DISK_WAIT_S = 2.0  # the longest that the answer to a command waits for the disk


class Saver:
    def __init__(self, solver: Solver, relay: Relay) -> None:
        self._solver, self._caseload, self._relay = solver, solver.caseload, relay
        self._writing = asyncio.Lock()

    async def save(self) -> None:
        try:
            await self._solver.call(self._caseload.review)
            async with self._writing:
                if write := await self._solver.call(self._caseload.prepare_checkpoint):
                    await asyncio.to_thread(write)
        except (OSError, Refusal) as error:
            self._relay.complain(f"the case cannot be kept for a restart: {error}")

    async def save_regularly(self) -> None:
        while True:
            await self.save()
            await asyncio.sleep(SAVE_EVERY_S)

    async def recording_fault(self) -> str | None:
        """Waits for a recording that has just been asked for to reach the disk."""
        if not (recorder := self._caseload.case.recorder):
            return None
        if not (recorder.began.is_set() or await asyncio.to_thread(recorder.began.wait, DISK_WAIT_S)):
            return "the disk does not answer"
        return recorder.fault

"""Does a session's errands, such as a 3D tree from the runs so far, where no frame waits for them."""

import asyncio
import pickle
import sys
from collections.abc import Callable, Sequence

from guidance.formats.packed import pack, unpack
from guidance.pipeline.threads import one_thread
from guidance.server.apart import run_apart
from guidance.server.caseload import Caseload
from guidance.server.solver import Solver
from guidance.tracker import Errand

QUIET_S = 0.5  # an errand that has stood for so long has all of its injection
MAX_WAIT_S = 300.0  # the first may have to compile


class Errands:
    def __init__(self, solver: Solver, caseload: Caseload, complain: Callable[[str], None]) -> None:
        self._solver, self._caseload, self._complain = solver, caseload, complain

    async def run(self) -> None:
        before: Sequence[Errand] = ()
        done: list[Errand] = []
        while True:
            await asyncio.sleep(QUIET_S)
            now = await self._solver.call(lambda: self._caseload.case.session.errands())
            done = [errand for errand in done if errand in now]
            if due := [errand for errand in now if errand in before and errand not in done]:
                done.append(due[0])
                try:
                    await self._do(due[0])
                except Exception as error:
                    self._complain(f"a 3D tree could not be made from the runs so far ({type(error).__name__})")
            before = now

    async def _do(self, errand: Errand) -> None:
        code, packed = await run_apart(__name__, (), await asyncio.to_thread(pickle.dumps, errand), MAX_WAIT_S)
        if code:
            raise ChildProcessError

        def deliver() -> None:
            """Meanwhile the patient may have left, or another view come."""
            if (result := unpack(packed)) and errand in self._caseload.case.session.errands():
                self._caseload.case.handle(result)

        await self._solver.call(deliver)


if __name__ == "__main__":
    given = pickle.load(sys.stdin.buffer)  # from the room that started this process, and no one else
    with one_thread():
        sys.stdout.buffer.write(pack(given()))

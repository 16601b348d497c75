"""Does a session's errands, such as a 3D tree from the runs so far, where no frame waits for them."""

import asyncio
from collections.abc import Sequence

from guidance.server.apart import call_apart
from guidance.server.relay import Relay
from guidance.server.solver import Solver
from guidance.tracker import Errand

QUIET_S = 0.5  # an errand that has stood for so long has all of its injection
MAX_WAIT_S = 300.0  # the first may have to compile


async def run_errands(solver: Solver, relay: Relay) -> None:
    before: Sequence[Errand] = ()
    done: list[Errand] = []
    while True:
        await asyncio.sleep(QUIET_S)
        now = await solver.call(lambda: solver.caseload.case.session.errands())
        done = [errand for errand in done if errand in now]
        if due := [errand for errand in now if errand in before and errand not in done]:
            done.append(due[0])
            try:
                await _run(due[0], solver)
            except Exception as error:
                relay.complain(f"a 3D tree could not be made from the runs so far ({type(error).__name__})")
        before = now


async def _run(errand: Errand, solver: Solver) -> None:
    def deliver() -> None:
        """Meanwhile the patient may have left, or another view come."""
        if errand in solver.caseload.case.session.errands():
            solver.caseload.case.handle(result)

    if result := await call_apart(errand, MAX_WAIT_S):
        await solver.call(deliver)

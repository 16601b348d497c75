"""Runs a module of this program in a process of its own.

A thread would not do: it shares the interpreter with the solver, and cannot be stopped.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

import guidance

NICENESS = 10


async def run_apart(module: str, arguments: Sequence[str], content: bytes, within_s: float) -> tuple[int, bytes]:
    """Its exit code and output, given `content` as its input. Raises TimeoutError."""
    # It must be this very copy of the program, wherever it was started from.
    path = [str(Path(guidance.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *arguments),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(path)},
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
    )
    with contextlib.suppress(AttributeError, OSError):  # Windows has no niceness
        os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + NICENESS)
    try:
        output, _ = await asyncio.wait_for(process.communicate(content), within_s)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        code = await process.wait()
    return code, output

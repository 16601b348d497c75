"""Calls a function in a process of its own.

A thread would not do: it shares the interpreter with the solver, and cannot be stopped.
"""

import asyncio
import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from subprocess import DEVNULL, PIPE, CalledProcessError
from typing import Any

from guidance.formats.packed import pack, unpack
from guidance.pipeline.threads import one_thread, same_program

NICENESS = 10


async def call_apart(work: Callable[[], Any], within_s: float) -> Any:
    """`work` must pickle, and its result pack. Raises TimeoutError or CalledProcessError."""
    pickled = await asyncio.to_thread(pickle.dumps, work)
    command, environment = same_program(__name__)
    process = await asyncio.create_subprocess_exec(*command, env=environment, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    with contextlib.suppress(AttributeError, OSError):  # Windows has no niceness
        os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + NICENESS)
    try:
        packed, _ = await asyncio.wait_for(process.communicate(pickled), within_s)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        code = await process.wait()
    if code:
        raise CalledProcessError(code, command)
    return await asyncio.to_thread(unpack, packed)


if __name__ == "__main__":
    given = pickle.load(sys.stdin.buffer)  # from the room that started this process, and no one else
    with one_thread():
        sys.stdout.buffer.write(pack(given()))

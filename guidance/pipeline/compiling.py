"""The first run after an install: it says why it is slow, and compiles what it will need on every core.

Numba compiles a kernel when it is first called, one at a time. `kernels.txt` lists the calls that each job makes, so
that other processes can fill the cache ahead of them. They also take the compiler's 200 MB away when they end.
The list is only a forecast: whatever it lacks is compiled when it is called.
"""

import contextlib
import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name
from subprocess import DEVNULL, PIPE
from typing import Any

from numba import types
from numba.core import event

from guidance.pipeline.threads import same_program, usable_cores

COMPILING = "compiling for this machine, which takes up to half a minute and happens only on the first run"
KERNELS = Path(__file__).with_name("kernels.txt")
MOST_PROCESSES = 6


class FirstRun(event.Listener):
    """Acts at most once. Numba announces only a real compilation, never a load from its cache."""

    def __init__(self, say: Callable[[str], object], *jobs: str) -> None:
        self._say, self._jobs, self._begun = say, jobs, False

    def listening(self) -> contextlib.AbstractContextManager[object]:
        return event.install_listener("numba:compile", self)

    def listen_from_now_on(self) -> None:
        event.register("numba:compile", self)

    def on_start(self, _: event.Event) -> None:
        begun, self._begun = self._begun, True
        if not begun:
            self._say(COMPILING)
            listed = [line for line in KERNELS.read_text().splitlines() if line.startswith(self._jobs)]
            count, left = min(usable_cores(), MOST_PROCESSES), iter(listed)
            with ThreadPoolExecutor(count) as pool:
                pool.map(_hand_out, [left] * min(count, len(listed)))  # if one fails, its kernels are compiled here

    def on_end(self, _: event.Event) -> None:
        pass


def line_for(job: str, kernel: Any, signature: tuple[Any, ...]) -> str:
    words = (
        f"{each.dtype},{each.ndim},{each.layout},{int(each.mutable)}" if isinstance(each, types.Array) else str(each)
        for each in signature
    )
    return " ".join([job, f"{kernel.__module__}:{kernel.__name__}", *words])


def compile_line(line: str) -> None:
    def parsed(name: str, *array: Any) -> Any:
        kind = types.boolean if name == "bool" else getattr(types, name)
        return types.Array(kind, int(array[0]), array[1], readonly=array[2] == "0") if array else kind

    _, kernel, *words = line.split()
    resolve_name(kernel).compile(tuple(parsed(*word.split(",")) for word in words))


def _hand_out(lines: Iterator[str]) -> None:
    """To a process that takes one line at a time, and so ends soon after this one does."""
    command, environment = same_program(__name__)
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True, env=environment) as process:
        assert process.stdout
        for line in lines:
            print(line, file=process.stdin, flush=True)
            process.stdout.readline()


if __name__ == "__main__":
    gc.disable()  # which would take a tenth of the time
    for asked in sys.stdin:
        with contextlib.suppress(Exception):  # the kernel has changed since it was listed
            compile_line(asked)
        print(flush=True)
    os._exit(0)

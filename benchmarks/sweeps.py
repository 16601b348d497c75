"""The CPU time and the memory that a job takes, for benchmarks that vary its size. It needs Linux."""

import argparse
import ctypes
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.service.processes import resident_mb
from guidance.pipeline.threads import one_thread


class Cost(NamedTuple):
    cpu_s: float
    added_mb: float  # the peak of resident memory, above what was held before
    result: Any


def cost(work: Callable[..., object], *arguments: Any) -> Cost:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse, uncounted, what earlier ones freed
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before_mb, start_s = resident_mb(os.getpid()), time.process_time()
    result = work(*arguments)
    return Cost(time.process_time() - start_s, resident_mb(os.getpid(), "VmHWM") - before_mb, result)


def cpu_ms(work: Callable[..., object], *arguments: Any) -> float:
    """For work that is repeated, and so reuses its memory."""
    start_s = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - start_s)


def command_cpu_s(*words: object) -> float:
    """Of `guidance WORDS`, with its imports."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "guidance", *map(str, words)], check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(run: Callable[[Path | None, bool], None]) -> None:
    """On one core. Without `--long`, a benchmark takes under about a minute."""
    parser = argparse.ArgumentParser(description=sys.modules[run.__module__].__doc__)
    parser.add_argument("shared", nargs="?", type=Path, help="the folder that holds cases/, data/ and tools/")
    parser.add_argument("--long", action="store_true", help="every size and case, as in the manual")
    options = parser.parse_args()
    with one_thread():
        run(options.shared, options.long)

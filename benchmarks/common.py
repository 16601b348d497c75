"""The harness: a benchmark's command line, how it times, and how it prints. Memory is measured as Linux reports it."""

import argparse
import ctypes
import gc
import inspect
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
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


def median_ms(work: Callable[[], object], repeats: int = 5) -> float:
    """Median wall time, after one call that is not counted."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to three significant figures."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def main(run: Callable[..., None]) -> None:
    """Calls `run(shared)` on one core, or `run(shared, long)` if it has a long form."""
    parser = argparse.ArgumentParser(description=sys.modules[run.__module__].__doc__)
    parser.add_argument("shared", nargs="?", type=Path, help="the folder that holds cases/, data/ and tools/")
    if "long" in inspect.signature(run).parameters:
        parser.add_argument("--long", action="store_true", help="every size and case, as in the manual")
    with one_thread():
        run(**vars(parser.parse_args()))

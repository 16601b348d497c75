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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

from benchmarks.service.processes import resident_mb
from guidance.formats.centrelines import write_centrelines
from guidance.geometry.tree import Tree
from guidance.pipeline.threads import one_thread

METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""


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


def command_cost(*words: object) -> Cost:
    """Of `guidance WORDS`, with its imports. A child inherits its parent's peak of memory, so a small one starts it."""
    command = [sys.executable, "-c", METER, sys.executable, "-m", "guidance", *map(str, words)]
    *printed, usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return Cost(*map(float, usage.split()), "\n".join(printed))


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


def scorer(shared: Path, name: str) -> ModuleType:
    """The scorers import one another by name."""
    sys.path.insert(0, str(shared / "tools"))
    return import_module(name)


@contextmanager
def saved(tree: Tree) -> Iterator[Path]:
    """As a file for `--patient`, in a folder of its own that is removed afterwards."""
    with TemporaryDirectory() as folder:
        write_centrelines(tree, path := Path(folder, "patient.vtp"))
        yield path


def main(*parts: Callable[..., None]) -> None:
    """Runs each part on one core. It may take `long`, and `shared`, which is DATA or, if its type allows, None."""
    wanted = {part: inspect.signature(part).parameters for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("shared", nargs="?", type=Path, metavar="DATA", help="the folder of cases/, data/ and tools/")
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts], help="these parts alone")
    parser.add_argument("--long", action="store_true", help="every case, in a benchmark that has a short form")
    given = parser.parse_args()
    with one_thread():
        for part, parameters in wanted.items():
            if given.only and part.__name__ not in given.only:
                continue
            if not given.shared and "shared" in parameters and parameters["shared"].annotation is Path:
                print(f"\n`{part.__name__}` was not measured: it needs DATA.")
            else:
                part(**{name: getattr(given, name) for name in parameters})

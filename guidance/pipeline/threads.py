"""One core for one stream of frames, and other processes for what can be done beside it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def same_program(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run a module of this very copy, wherever it was started from."""
    path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}
    return [sys.executable, "-P", "-m", module], os.environ | settings


@contextmanager
def one_thread() -> Iterator[None]:
    """A frame's arrays are too small to share among threads, and the order of their sums would vary."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(before)

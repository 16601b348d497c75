"""Where long jobs run: processes on this machine, or a Dask cluster."""

import atexit
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Lock

from guidance.errors import Refusal
from guidance.formats.reading import log_note

CONNECT_TIMEOUT_S = 10


def executor(scheduler: str | None = None, workers: int | None = None) -> AbstractContextManager[Executor]:
    """Dask at the scheduler's address, or else local processes, by default one for each core.

    Leaving it on an exception, such as Ctrl-C, abandons the work that is left.
    """
    from guidance.pipeline.threads import usable_cores  # loads NumPy, which a worker must not do yet

    return _cluster(scheduler) if scheduler else _processes(workers or usable_cores())


@contextmanager
def _processes(workers: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    with held, ProcessPoolExecutor(workers, context, _start_worker, (lifeline, context.Lock())) as pool:
        try:
            yield pool
        except BaseException:
            held.close()
            raise


def _start_worker(lifeline: Connection, first_to_compile: Lock) -> None:
    """One thread for each worker, which ends when the other end of the lifeline closes, even by a crash."""

    def end_with_parent() -> None:
        wait([lifeline])
        os._exit(1)

    def say_once_for_all(text: str) -> None:
        if first_to_compile.acquire(block=False):
            log_note(text)

    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    atexit.register(gc.freeze)  # the pool waits for it to end
    threading.Thread(target=end_with_parent, daemon=True).start()
    from guidance.pipeline.compiling import FirstRun  # loads NumPy, so only after the limits on threads

    FirstRun(say_once_for_all).listen_from_now_on()


@contextmanager
def _cluster(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise Refusal("--scheduler needs Dask: install guidance[cluster]") from None
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"{scheduler}: no Dask scheduler answers there: {error}") from None
    with client:
        if not client.nthreads():
            log_note(f"{scheduler}: the scheduler has no workers yet; waiting for one")
        yield client.get_executor(pure=False)

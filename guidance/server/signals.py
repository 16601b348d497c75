"""Being told to stop, on any platform's event loop."""

import asyncio
import os
import signal
import sys
import threading

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name)]
LOOK_EVERY_S = 0.1


def until_signalled() -> "asyncio.Task[None]":
    """Listens from now on. Signals after the first change nothing, so they cannot cut a clean stop short."""
    heard: list[int] = []

    async def wait() -> None:
        # Python runs handlers on the main thread, which a signal that reaches another thread does not wake.
        while not heard:  # noqa: ASYNC110
            await asyncio.sleep(LOOK_EVERY_S)

    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: heard.append(number))
    return asyncio.create_task(wait())


def exit_at_once_on_signal() -> None:
    """For start-up, when there is nothing to tidy."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def signal_when_input_ends() -> None:
    """For a child whose parent holds its standard input open, and stops it by closing that or by dying."""

    def watch() -> None:
        os.read(lifeline, 1)
        signal.raise_signal(signal.SIGTERM)

    lifeline = os.dup(sys.stdin.fileno())
    with open(os.devnull) as nothing:  # noqa: PTH123  # on Windows, loading a library may wait for a read of stdin
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    threading.Thread(target=watch, name="lifeline", daemon=True).start()

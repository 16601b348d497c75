"""Waiting to be told to stop."""

import asyncio
import os
import signal

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


async def until_signalled() -> None:
    """Returns on SIGTERM or SIGINT. Further ones are ignored, so that they cannot cut a clean stop short."""
    stop = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()


def exit_at_once_on_signal() -> None:
    """For start-up, when there is nothing to tidy and a compilation cannot be interrupted."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))

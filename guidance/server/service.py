"""One room as a process: it says when it is ready, and stops cleanly when told to."""

import asyncio
import gc
import logging
import os
import signal
import sys

from guidance.pipeline.compiling import CompilationNotice
from guidance.pipeline.tracker import Tracker
from guidance.server.config import RoomConfig
from guidance.server.room import Room
from guidance.server.signals import until_signalled

AFTER_COMPILING = "GUIDANCE_HAS_COMPILED"

log = logging.getLogger(__name__)


class Stuck(Exception):
    """The room can no longer work, and should be started again."""


async def serve(
    config: RoomConfig, supervised: bool = False, restarted: bool = False, tracker: Tracker | None = None
) -> None:
    if supervised:  # nothing is ever written to this pipe: it becomes readable when the supervisor dies
        asyncio.get_running_loop().add_reader(sys.stdin, _orphaned)
    gc.freeze()  # the collector need not walk what has been imported, over and over
    notice = CompilationNotice(log.warning)
    with notice.listening():
        if config.bones:
            from guidance.pipeline.bones.live import open_tracker

            tracker = open_tracker(config.bones, log.info)
        room = Room(config, tracker=tracker, restarted=restarted)  # refuses a bad file before any wait
        room.warm_up()
        if notice.given and AFTER_COMPILING not in os.environ:
            # The compiler never gives back its 200 MB. A new process loads the result from the cache.
            os.execve(sys.executable, sys.orig_argv, os.environ | {AFTER_COMPILING: "1"})
        async with room:
            signalled = asyncio.create_task(until_signalled())
            await asyncio.sleep(0)  # so that it listens before anyone hears that the room is ready
            gc.freeze()  # or a full collection would pause a frame for tens of milliseconds
            sources, published = (" ".join(map(str, urls)) for urls in (room.sources, room.published))
            print(f"ready: frames from {sources}; records to {published}", flush=True)
            while not signalled.done():
                await asyncio.wait([signalled], timeout=1)
                if ailment := room.ailment():
                    raise Stuck(ailment)
    log.info("stopped")


def _orphaned() -> None:
    asyncio.get_running_loop().remove_reader(sys.stdin)
    os.kill(os.getpid(), signal.SIGTERM)

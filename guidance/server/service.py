"""One room as a process: it says when it is ready, and stops cleanly when told to."""

import asyncio
import gc
import logging

from guidance.pipeline.compiling import FirstRun
from guidance.server.config import RoomConfig
from guidance.server.heap import reserve_heap
from guidance.server.room import Room
from guidance.server.signals import until_signalled
from guidance.tracker import Tracker

log = logging.getLogger(__name__)


class Stuck(Exception):
    """The room can no longer work, and should be started again."""


async def serve(config: RoomConfig, restarted: bool = False, tracker: Tracker | None = None) -> None:
    reserve_heap()
    gc.freeze()  # the collector need not walk what has been imported, over and over
    with FirstRun(log.warning, config.anatomy).listening():
        tracker = tracker or config.make_tracker(log.info)
        room = Room(config, tracker=tracker, restarted=restarted)  # refuses a bad file before any wait
        room.warm_up()
        async with room:
            signalled = until_signalled()
            gc.freeze()  # or a full collection would pause a frame for tens of milliseconds
            sources, published = (" ".join(map(str, urls)) for urls in (room.sources, room.published))
            print(f"ready: frames from {sources}; records to {published}", flush=True)
            while not signalled.done():
                await asyncio.wait([signalled], timeout=1)
                if ailment := room.ailment():
                    raise Stuck(ailment)
    log.info("stopped")

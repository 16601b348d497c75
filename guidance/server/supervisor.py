"""Several rooms, a process each, so that one room's load or crash is never another's."""

import asyncio
import logging
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE

from guidance.errors import Refusal
from guidance.server.config import RoomConfig
from guidance.server.signals import until_signalled

FIRST_DELAY_S, LONGEST_DELAY_S = 0.1, 10.0
STEADY_S = 60.0  # a room that ran this long is restarted at once again
STOP_WITHIN_S = 10.0

log = logging.getLogger(__name__)


async def supervise(path: Path, rooms: Sequence[RoomConfig]) -> None:
    """Raises Refusal if a room cannot start the first time. After that, a room that dies is always restarted."""
    uses = Counter(url for room in rooms for url in {str(url) for url in (*room.source, *room.publish) if url.port})
    if shared := [url for url, count in uses.items() if count > 1]:
        raise Refusal(f"{path}: {shared[0]} is used by more than one room, which would mix their patients")
    with tempfile.TemporaryDirectory(prefix="guidance-") as state:
        ready = [asyncio.Event() for _ in rooms]
        tasks = [
            asyncio.create_task(_keep_running(path, room.room, room.state or Path(state), flag))
            for room, flag in zip(rooms, ready, strict=True)
        ]
        tasks.append(until_signalled())
        announcing = asyncio.create_task(_announce(ready, [room.room for room in rooms]))
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in (*tasks, announcing):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        done.pop().result()


async def _announce(ready: Sequence[asyncio.Event], names: Sequence[str]) -> None:
    for flag in ready:
        await flag.wait()
    print(f"ready: rooms {', '.join(names)}", flush=True)


async def _keep_running(path: Path, name: str, state: Path, ready: asyncio.Event) -> None:
    command = [sys.executable, "-m", "guidance", "serve", f"--config={path}", f"--room={name}", f"--state={state}"]
    delay_s = FIRST_DELAY_S
    while True:
        started_s = time.monotonic()
        flags = ["--supervised", "--restarted"] if ready.is_set() else ["--supervised"]
        process = await asyncio.create_subprocess_exec(*command, *flags, stdin=PIPE, stdout=PIPE)
        assert process.stdout
        try:
            async for line in process.stdout:
                print(f"room {name}, process {process.pid}, is {line.decode().strip()}", flush=True)
                ready.set()
            code = await process.wait()
        finally:
            await _stop(process)
        if not ready.is_set():
            raise Refusal(f"{path}: room {name} could not start")
        delay_s = FIRST_DELAY_S if time.monotonic() - started_s > STEADY_S else min(2 * delay_s, LONGEST_DELAY_S)
        log.error("room %s ended with code %d; it restarts in %.1f s", name, code, delay_s)
        await asyncio.sleep(delay_s)


async def _stop(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()  # on Windows, `terminate` would leave the room no time to withdraw its overlay
    try:
        await asyncio.wait_for(process.wait(), STOP_WITHIN_S)
    except TimeoutError:
        process.kill()
        await process.wait()

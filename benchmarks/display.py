"""Frames a second that reach the live page at 1024², and what an open page costs a ZeroMQ subscriber."""

import json
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgpack
import zmq
from playwright.sync_api import Browser

from benchmarks.browser import chromium
from benchmarks.common import main, table
from benchmarks.service.processes import HTTP, ZMQ, serving
from guidance.formats.centrelines import write_centrelines
from guidance.messages import Frame
from guidance.wire import zeromq
from simulators.coronary import scenario

FPS, SIZE_PX, SECONDS, ROUNDS = 30, 1024, 4.0, 2
SETTLING_FRAMES = 30  # lock-on is not what is measured
COUNT_PAINTS = """
window.painted = new Set();
new MutationObserver(() => painted.add(document.querySelector(".corner.frame")?.textContent))
  .observe(document.querySelector(".planes"), { subtree: true, childList: true });
"""


class Rig:
    """A C-arm and a subscriber on one thread, so that one clock times both ends."""

    def __init__(self, source: str, published: str, frames: Sequence[Frame]) -> None:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._push, self._sub = context.socket(zmq.PUSH), context.socket(zmq.SUB)
        self._push.connect(f"tcp://{source}")
        self._sub.connect(f"tcp://{published}")
        self._sub.subscribe(b"overlay")
        self._frames, self._runs = frames, 0

    def film(self) -> list[float]:
        """Sends the run at its own rate. Returns the milliseconds from sending each frame to hearing its overlay."""
        self._runs += 1
        start_s, sent_s, latencies_ms = time.perf_counter(), {}, []
        for frame in self._frames:
            sent_s[frame.index] = time.perf_counter()
            self._push.send_multipart(zeromq.encode(replace(frame, time_s=frame.time_s + 100 * self._runs)), copy=False)
            while (left_s := start_s + (frame.index + 1) / FPS - time.perf_counter()) > 0:
                if self._sub.poll(int(1000 * left_s) + 1):
                    packed, heard_s = self._sub.recv_multipart()[1], time.perf_counter()
                    index = msgpack.unpackb(packed)["frame"]
                    if index >= SETTLING_FRAMES and index in sent_s:
                        latencies_ms.append(1000 * (heard_s - sent_s[index]))
        return latencies_ms


@contextmanager
def page_here(browser: Browser, url: str, figures: dict[str, list[float]]) -> Iterator[None]:
    def cpu_s() -> float:
        return sum(process["cpuTime"] for process in system.send("SystemInfo.getProcessInfo")["processInfo"])

    system, page = browser.new_browser_cdp_session(), browser.new_page(viewport={"width": 1920, "height": 1080})
    page.goto(url)
    page.wait_for_selector("[data-notice=idle]")
    page.evaluate(COUNT_PAINTS)
    before_s = cpu_s()
    yield
    page.wait_for_selector("[data-notice=idle]")
    painted = page.evaluate("[...painted].filter(Boolean).length")
    figures["fps"].append(painted / SECONDS)
    figures["browser_ms"].append(1000 * (cpu_s() - before_s) / max(painted, 1))
    page.close()


def _take_frames(url: str, connected: Any, count: Any) -> None:
    import asyncio

    import aiohttp

    async def take() -> None:
        ready = json.dumps({"type": "ready", "page_ms": 0})
        async with aiohttp.ClientSession() as session, session.ws_connect(f"{url}/feed") as socket:
            await socket.send_str(ready)
            connected.set()
            async for message in socket:
                if message.type == aiohttp.WSMsgType.BINARY:
                    count.value += 1
                    await socket.send_str(ready)

    asyncio.run(take())


@contextmanager
def page_elsewhere(url: str, figures: dict[str, list[float]]) -> Iterator[None]:
    """Takes every frame as a page does, and draws none: the server's work when the browser has a machine of its own."""
    context = multiprocessing.get_context("spawn")
    connected, count = context.Event(), context.Value("i", 0)
    process = context.Process(target=_take_frames, args=(url, connected, count), daemon=True)
    process.start()
    connected.wait(60)
    yield
    time.sleep(0.1)
    figures["fps"].append(count.value / SECONDS)
    process.terminate()


def run(shared: Path | None) -> None:
    case = scenario(2, "plain", side="left", size_px=SIZE_PX, fps=FPS, seconds=SECONDS)
    frames = list(case.frames())
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        write_centrelines(case.ct, patient := Path(folder, "patient.vtp"))
        arguments = "--patient", patient, "--source", ZMQ, "--publish", ZMQ, "--publish", HTTP
        with serving(*arguments) as room, chromium() as browser:
            rig, url = Rig(room.sources[0].authority, room.published[0].authority, frames), str(room.published[1])
            watchers: dict[str, Callable[[dict[str, list[float]]], AbstractContextManager[None]]] = {
                "no page": lambda _: nullcontext(),
                "a page's traffic, without the drawing": lambda own: page_elsewhere(url, own),
                "Chromium on the same cores, with no GPU": lambda own: page_here(browser, url, own),
            }
            rig.film()
            for name, watching in [*watchers.items()] * ROUNDS:
                time.sleep(0.5)
                with watching(figures[name]):
                    figures[name]["latency_ms"] += rig.film()

    medians = {name: {key: statistics.median(values) for key, values in own.items()} for name, own in figures.items()}
    alone_ms = medians["no page"]["latency_ms"]
    table(
        f"The live page at 1920×1080, with {SIZE_PX}² frames sent at {FPS} a second",
        ["watched by", "frames a second shown", "subscriber's latency, ms", "added", "browser's CPU, ms a frame"],
        [
            [
                name,
                own.get("fps", ""),
                own["latency_ms"],
                f"{own['latency_ms'] / alone_ms - 1:+.0%}",
                own.get("browser_ms", ""),
            ]
            for name, own in medians.items()
        ],
    )


if __name__ == "__main__":
    main(run)

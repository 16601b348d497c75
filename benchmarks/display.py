"""Frames a second that reach the live page at 1024², and what an open page costs a ZeroMQ subscriber."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import msgpack
import zmq
from playwright.sync_api import Browser

from benchmarks.browser import chromium
from benchmarks.common import main, saved, table
from benchmarks.service.processes import HTTP, ZMQ, serving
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
def _page(browser: Browser, url: str, figures: dict[str, list[float]]) -> Iterator[None]:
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
    figures["frames a second shown"].append(painted / SECONDS)
    figures["browser's CPU, ms a frame"].append(1000 * (cpu_s() - before_s) / max(painted, 1))
    page.close()


def page() -> None:
    case = scenario(2, "plain", side="left", size_px=SIZE_PX, fps=FPS, seconds=SECONDS)
    figures: dict[str, list[float]] = defaultdict(list)
    with (
        saved(case.ct) as patient,
        serving("--patient", patient, "--source", ZMQ, "--publish", ZMQ, "--publish", HTTP) as room,
        chromium() as browser,
    ):
        rig = Rig(room.sources[0].authority, room.published[0].authority, list(case.frames()))
        rig.film()
        for _ in range(ROUNDS):
            time.sleep(0.5)
            figures["subscriber's latency alone, ms"] += rig.film()
            time.sleep(0.5)
            with _page(browser, str(room.published[1]), figures):
                figures["with the page open"] += rig.film()
    title = f"The page at 1920×1080 with no GPU, and {SIZE_PX}² frames sent at {FPS} a second"
    table(title, list(figures), [[statistics.median(values) for values in figures.values()]])


if __name__ == "__main__":
    main(page)

"""Memory, time per frame and descriptors over many frames and reconnections."""

import itertools
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import main, table
from benchmarks.service.peers import ZeroMqDisplay, display_of, time_run
from benchmarks.service.processes import HTTP, IGTL, ZMQ, cpu_s, descriptors, resident_mb, serving
from guidance.formats.centrelines import write_centrelines
from simulators.coronary import scenario

FIFTHS = 5


def run(shared: Path | None, long: bool = False) -> None:
    header = ["frames so far", "share tracking", "median, ms", "CPU a frame, ms", "MB", "descriptors"]
    table("Soak, with new connections every 100 frames", header, _fifths(100_000 if long else 1000))


def _fifths(frames: int) -> Iterator[tuple[float, ...]]:
    made = scenario(31, seconds=100 / 15)
    one_run = list(made.frames())
    with tempfile.TemporaryDirectory() as folder:
        write_centrelines(made.ct, patient := Path(folder, "ct.vtp"))
        config = {"source": [ZMQ, IGTL], "publish": [ZMQ, IGTL, HTTP], "state": [folder], "patient": [patient]}
        options = [f"--{key}={value}" for key, values in config.items() for value in values]
        with serving(*options) as room:
            pid, sent, sources = room.process.pid, 0, itertools.cycle(room.sources)
            for fifth in range(1, FIFTHS + 1):
                before_s, times_ms, states = cpu_s(pid), [], []
                while sent < frames * fifth / FIFTHS:
                    # Every run has a new sender, a new subscriber, a display that never reads and a scrape.
                    with ZeroMqDisplay(room.published[0]) as display, display_of(room.published[1]):
                        timed, reached = time_run(one_run, next(sources), display, pause_s=0)
                    urllib.request.urlopen(f"{room.published[2]}/metrics").close()
                    sent, times_ms, states = sent + len(timed), times_ms + timed, states + reached
                cpu_ms = 1000 * (cpu_s(pid) - before_s) / len(times_ms)
                time.sleep(0.5)  # for the last connections to close
                measures = statistics.median(times_ms), cpu_ms, resident_mb(pid), descriptors(pid)
                yield sent, states.count("tracking") / len(states), *measures


if __name__ == "__main__":
    main(run)

"""A room as a process: how soon it is ready, whether it grows, and how it bears a crowd or a flood."""

import contextlib
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from subprocess import DEVNULL

import zmq
from skimage.filters import frangi

from benchmarks.common import main, median_ms, saved, table
from benchmarks.service.peers import ZeroMqDisplay, display_of, sender_to, time_run
from benchmarks.service.processes import HTTP, IGTL, ZMQ, descriptors, resident_mb, serving, started
from guidance.messages import Frame
from guidance.wire.urls import Url
from simulators.coronary import scenario

READERS, DEAF = 44, 5
PAUSE_S = 0.03
PROTOCOLS = {"ZeroMQ": ZMQ, "OpenIGTLink": IGTL}


def startup() -> None:
    pixels, rows = next(scenario(0).frames()).pixels, []
    frangi_s = median_ms(lambda: frangi(pixels, sigmas=(2, 4, 8))) / 1000
    with tempfile.TemporaryDirectory() as cache:
        for start in ("first", "next"):
            with started(
                ["-m", "guidance", "demo"], env=os.environ | {"NUMBA_CACHE_DIR": cache}, stderr=DEVNULL
            ) as room:
                rows.append((start, room.ready_s, room.ready_s / frangi_s))
    table("From `guidance demo` to `ready`", ["start", "s", "frangis"], rows)


def soak(long: bool) -> None:
    """Every run of 100 frames has a new sender, a new subscriber, a display that never reads and a scrape."""
    made, runs, rows = scenario(31, seconds=100 / 15), 1000 if long else 10, []
    frames = list(made.frames())
    with saved(made.ct) as patient:
        config = {"source": [ZMQ, IGTL], "publish": [ZMQ, IGTL, HTTP], "state": [patient.parent], "patient": [patient]}
        with serving(*(f"--{key}={value}" for key, values in config.items() for value in values)) as room:
            for number in range(1, runs + 1):
                with ZeroMqDisplay(room.published[0]) as display, display_of(room.published[1]):
                    time_run(frames, room.sources[number % 2], display, pause_s=0)
                urllib.request.urlopen(f"{room.published[2]}/metrics").close()
                if number % (runs // 5) == 0:
                    time.sleep(0.5)  # for the last connections to close
                    rows.append((number * len(frames), resident_mb(room.process.pid), descriptors(room.process.pid)))
    table("Soak, with new connections every 100 frames", ["frames so far", "MB", "descriptors"], rows)


def load() -> None:
    made, rows = scenario(31, seconds=6), []
    frames = list(made.frames())
    for name, url in PROTOCOLS.items():
        with (
            saved(made.ct) as patient,
            serving("--patient", patient, "--source", url, "--publish", url, "--publish", ZMQ) as room,
        ):
            source, published = room.sources[0], room.published[0]
            alone_ms = _median_ms(frames, source, published)
            with _crowd(published):
                # The timed display connects last, which is the worst place to be.
                crowded_ms = _median_ms(frames, source, published)
            alone_ms = (alone_ms + _median_ms(frames, source, published)) / 2
            rows.append((name, crowded_ms / alone_ms, _flood(frames, source, room.published[1])))
    header = ["protocol", "latency among 50 displays, over alone", "last overlay at ten times overload, in frame times"]
    table("A crowd, of which 5 never read, and a flood", header, rows)


def _median_ms(frames: list[Frame], source: Url, published: Url) -> float:
    with display_of(published) as display:
        return statistics.median(time_run(frames, source, display, PAUSE_S)[0])


@contextlib.contextmanager
def _crowd(url: Url) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    process = context.Process(target=_subscribe, args=(url, ready), daemon=True)
    process.start()
    try:
        ready.wait()
        yield
    finally:
        process.kill()


def _subscribe(url: Url, ready: Event) -> None:
    """Real displays have machines of their own, so these yield the cores to the room and to the timed one."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    displays = [display_of(url) for _ in range(READERS)]
    if url.scheme == "zmq":
        deaf = [zmq.Context.instance().socket(zmq.SUB) for _ in range(DEAF)]
        for each in deaf:
            each.rcvhwm, each.rcvbuf = 1, 4096
            each.subscribe(b"")
            each.connect(f"tcp://{url.authority}")
    else:
        deaf = [socket.create_connection((url.host, url.port)) for _ in range(DEAF)]
    poller, by_key = zmq.Poller(), {}
    for display in displays:
        poller.register(display.socket, zmq.POLLIN)
        by_key[display.socket if url.scheme == "zmq" else display.socket.fileno()] = display.socket
    ready.set()
    while True:
        for key, _ in poller.poll():
            by_key[key].recv_multipart() if url.scheme == "zmq" else by_key[key].recv(2**20)


def _flood(frames: list[Frame], source: Url, published: Url) -> float:
    """The worst of 9."""
    with ZeroMqDisplay(published) as display:
        frame_s, waits_s = statistics.median(time_run(frames, source, display, pause_s=0)[0]) / 1000, []
        for _ in range(9):
            with sender_to(source) as sender:
                packed = [sender.pack(frame) for frame in frames]
                start_s = time.perf_counter()
                for count, message in enumerate(packed):
                    time.sleep(max(start_s + count * frame_s / 10 - time.perf_counter(), 0))
                    sent_s = time.perf_counter()
                    sender.send(message)
                waits_s.append(display.overlay(frames[-1].index)[0] - sent_s)
    return max(waits_s) / frame_s


if __name__ == "__main__":
    main(startup, soak, load)

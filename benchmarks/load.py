"""A room with 50 subscribers, and a room that is sent ten times the frames that it can solve."""

import contextlib
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

import zmq

from benchmarks.common import main, table
from benchmarks.service.peers import ZeroMqDisplay, display_of, sender_to, time_run
from benchmarks.service.processes import IGTL, ZMQ, serving
from guidance.formats.centrelines import write_centrelines
from guidance.messages import Frame
from guidance.wire.urls import Url
from simulators.coronary import scenario

READERS, DEAF = 44, 5
PAUSE_S = 0.03


def run(shared: Path | None) -> None:
    made = scenario(31, seconds=6)
    frames = list(made.frames())
    with tempfile.TemporaryDirectory() as folder:
        write_centrelines(made.ct, patient := Path(folder, "ct.vtp"))
        crowded, flooded = [], []
        for name, url in {"ZeroMQ": ZMQ, "OpenIGTLink": IGTL}.items():
            with serving("--patient", patient, "--source", url, "--publish", url, "--publish", ZMQ) as room:
                source, published = room.sources[0], room.published[0]
                alone_ms = _median_ms(frames, source, published)
                with _crowd(published):
                    # The timed display connects last, which is the worst place to be.
                    crowded_ms = _median_ms(frames, source, published)
                alone_ms = (alone_ms + _median_ms(frames, source, published)) / 2
                crowded.append((name, alone_ms, crowded_ms, crowded_ms / alone_ms))
                flooded.append((name, *_flood(frames, source, room.published[1])))
    table("A healthy display's latency, ms", ["protocol", "alone", "one of 50, 5 never reading", "ratio"], crowded)
    header = ["protocol", "frame time, ms", "overload", "solved", "last overlay, ms", "in frame times", "worst of 9"]
    table("Sent at ten times the rate that it can solve", header, flooded)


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


def _flood(frames: list[Frame], source: Url, published: Url) -> tuple[object, ...]:
    with ZeroMqDisplay(published) as display:
        frame_ms = statistics.median(time_run(frames, source, display, pause_s=0)[0])
        waits_ms, rates, solved = [], [], 0
        for _ in range(9):
            with sender_to(source) as sender:
                packed = [sender.pack(frame) for frame in frames]
                start_s = time.perf_counter()
                for count, message in enumerate(packed):
                    time.sleep(max(start_s + count * frame_ms / 10_000 - time.perf_counter(), 0))
                    sent_s = time.perf_counter()
                    sender.send(message)
                rates.append(frame_ms * (len(frames) - 1) / (1000 * (sent_s - start_s)))
                for arrived_s, record in display.records():
                    solved += record["type"] == "overlay"
                    if record.get("frame") == frames[-1].index:
                        waits_ms.append(1000 * (arrived_s - sent_s))
                        break
    wait_ms = statistics.median(waits_ms)
    share = f"{solved}/{9 * len(frames)}"
    return frame_ms, statistics.median(rates), share, wait_ms, wait_ms / frame_ms, max(waits_ms) / frame_ms


if __name__ == "__main__":
    main(run)

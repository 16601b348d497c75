"""A room under faults: each is met by the real tracker, and then a good run must be tracked."""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np

from benchmarks.common import main, table
from benchmarks.service.peers import IgtlSender, ZeroMqDisplay, ZeroMqSender, sender_to, time_run
from benchmarks.service.processes import IGTL, ZMQ, Served, resident_mb, serving
from guidance.formats.centrelines import write_centrelines
from guidance.messages import Frame
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import HEADER, Packet
from guidance.wire.urls import Url
from simulators.carm import play
from simulators.coronary import scenario
from simulators.faults import FAULTS, with_faults

REPEATS = 200  # of each bad message, for any growth in memory to show


def run(shared: Path | None) -> None:
    made = scenario(31, seconds=2.5)
    frames = list(made.frames())
    with tempfile.TemporaryDirectory() as folder:
        write_centrelines(made.ct, patient := Path(folder, "ct.vtp"))
        with (
            serving("--patient", patient, "--source", ZMQ, "--source", IGTL, "--publish", ZMQ) as room,
            ZeroMqDisplay(room.published[0]) as display,
        ):

            def next_run(source: Url) -> str:
                while display.socket.poll(100) and next(display.records())[1].get("receiving") is not False:
                    pass
                states = time_run(frames, source, display, pause_s=0)[1]
                return f"{states.count('tracking')}/{len(states)}"

            rows = [("none", *map(next_run, room.sources))]
            for name in FAULTS:
                tracked = []
                for source in room.sources:
                    play(with_faults(frames, [name], every=8), source, speed=8)
                    _until_quiet(display)
                    tracked.append(next_run(source))
                rows.append((name, *tracked))
            table("Frames tracked in the good run after a fault", ["fault", "ZeroMQ", "OpenIGTLink"], rows)

            rows = []
            for source in room.sources:
                for name, message in _bad_messages(source, frames[0]).items():
                    rows.append((source.scheme, name, *_refusal(room, source, display, message), next_run(source)))
            header = ["source", "message", "refusal", "slowest of 5, ms", f"growth over {REPEATS}, MB", "then tracked"]
            table("Bad messages", header, rows)

            delays_ms = []
            for _ in range(5):
                time_run(frames[:3], room.sources[0], display, pause_s=0)
                stopped_s = time.perf_counter()
                delays_ms.append(1000 * (_until_quiet(display) - stopped_s))
            table(
                "From the last overlay to its withdrawal",
                ["median, ms", "slowest"],
                [(statistics.median(delays_ms), max(delays_ms))],
            )


def _until_quiet(display: ZeroMqDisplay) -> float:
    """Reads until the room says that frames have stopped, and has nothing more to say."""
    return next(
        at_s for at_s, record in display.records() if record.get("receiving") is False and not display.socket.poll(0)
    )


def _bad_messages(source: Url, frame: Frame) -> dict[str, object]:
    garbage = np.random.default_rng(0).bytes(4096)
    not_numbers = replace(frame, pixels=np.full(frame.pixels.shape, np.nan, "f4"))
    with sender_to(source) as sender:
        good, bad_pixels = sender.pack(frame), sender.pack(not_numbers)
    if source.scheme == "zmq":
        header = msgpack.unpackb(good[0])
        return {
            "garbage": [garbage, garbage],
            "NaN pixels": bad_pixels,
            "NaN geometry": [msgpack.packb(header | {"geometry": {"primary_deg": np.nan}}), good[1]],
            "2^60 bytes": [msgpack.packb(header | {"shape": [2**30, 2**30]}), good[1]],
        }
    return {
        "garbage": garbage,
        "bad CRC": good[:100] + bytes(100) + good[200:],
        "NaN pixels": bad_pixels,
        "NaN geometry": Packet("STRING", "Geometry", contents.string(b'{"primary_deg": NaN}')).pack(),
        "2^60 bytes": HEADER.pack(1, b"IMAGE", b"XA", 0, 2**60, 0),
    }


def _refusal(room: Served, source: Url, display: ZeroMqDisplay, message: object) -> tuple[str, float, float]:
    """Timed to the status that tells the displays."""

    def refused() -> int:
        with ZeroMqDisplay(room.published[0]) as newcomer:
            return int(next(record["refused"] for _, record in newcomer.records() if record["type"] == "status"))

    def send() -> float:
        sender: ZeroMqSender | IgtlSender
        with sender_to(source) as sender:
            sent_s = time.perf_counter()
            sender.send(message)
            if source.scheme != "zmq":
                sender.socket.recv(1)
        return sent_s

    times_ms, count = [], refused()
    for _ in range(5):
        sent_s, count = send(), count + 1
        told_s, status = next(each for each in display.records() if each[1].get("refused", 0) >= count)
        times_ms.append(1000 * (told_s - sent_s))
    before_mb = resident_mb(room.process.pid)
    for _ in range(REPEATS):
        send()
    next(record for _, record in display.records() if record.get("refused", 0) >= count + REPEATS)
    return status["problem"], max(times_ms), resident_mb(room.process.pid) - before_mb


if __name__ == "__main__":
    main(run)

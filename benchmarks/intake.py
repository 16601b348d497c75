"""Frames on their way in: repeats and unannounced changes of view, and OpenIGTLink beside pyigtl and the reference."""

import copy
import itertools
import socket
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyigtl
from pyigtl.comm import OpenIGTLinkBase

from benchmarks.common import main, median_ms, table
from benchmarks.service.standin import GEOMETRY
from guidance.formats.runs import open_run
from guidance.messages import Frame
from guidance.pipeline.repeats import Fingerprint, Seen
from guidance.pipeline.scenery import Scenery
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Framer, Packet
from guidance.wire.igtl.source import SOURCE_LIMITS_BYTES
from simulators.coronary import scenario

REAL = ("two-view/*.dcm", "dicom/ge-*.dcm", "dicom/philips*.dcm", "dicom/rubo*.dcm", "runs/*-run*", "video/*.avi")
TURNS_DEG = (0, 5, 10, 20, 40)
SEEDS = range(4)


def turns() -> None:
    caught = np.sum([_turns_caught(seed) for seed in SEEDS], axis=0)
    rows = [(turn, f"{count} of {len(SEEDS)}") for turn, count in zip(TURNS_DEG, caught, strict=True)]
    table("A simulated C-arm turned between runs, with no new geometry", ["degrees", "withdrawn"], rows)


def screening(shared: Path) -> None:
    paths = [path for pattern in REAL for path in sorted((shared / "data/coronary").glob(pattern))]
    runs = [[replace(frame, geometry=GEOMETRY) for frame in open_run(path).frames()] for path in paths]
    rows = [(name, f"{sum(each)} of {len(each)}") for name, each in (_repeats(runs) | _views(runs)).items()]
    table(f"{len(runs)} real runs", ["measure", "count"], rows)


def _watched(frames: list[Frame]) -> tuple[Scenery, int]:
    scenery = Scenery()
    return scenery, sum(scenery.has_changed(frame, stated=False, after_pause=False) for frame in frames)


def _withdrawn(scenery: Scenery, frames: list[Frame], after_pause: bool) -> bool:
    scenery = copy.deepcopy(scenery)
    return all(scenery.has_changed(frame, False, after_pause and at == 0) for at, frame in enumerate(frames))


def _turns_caught(seed: int) -> list[bool]:
    made = scenario(seed, size_px=256, seconds=2)
    first = made.runs[0]
    (view,) = first.views
    scenery, caught = _watched(list(made.frames()))[0], []
    for turn_deg in TURNS_DEG:
        turned = view.model_copy(update={"primary_deg": view.primary_deg + turn_deg})
        frames = replace(made, runs=(replace(first, start_s=20.0, views=(turned,)),)).frames()
        caught.append(_withdrawn(scenery, [replace(f, geometry=view) for f in itertools.islice(frames, 15)], True))
    return caught


def _repeats(runs: list[list[Frame]]) -> dict[str, list[bool]]:
    random, mistaken, found = np.random.default_rng(0), [], {0.0: [], 1.0: [], 2.0: []}
    for frames in runs:
        seen: Seen[bool] = Seen()
        for frame in frames:
            mistaken.append(bool(seen.find(image := Fingerprint.of(frame.pixels))))
            seen.add(image, True)
        for frame, noise in itertools.product(frames[::8], found):
            found[noise].append(bool(seen.find(Fingerprint.of(np.rint(random.normal(frame.pixels, noise))))))
    results = {f"repeats recognised, with capture noise of {noise} grey levels": found[noise] for noise in found}
    return {"live frames taken for repeats": mistaken} | results


def _views(runs: list[list[Frame]]) -> dict[str, list[bool]]:
    watched = [_watched(frames) for frames in runs]
    pairs = [(watched[a][0], runs[b][:4]) for a, b in itertools.permutations(range(len(runs)), 2)]
    return {
        "runs in which a change of view was imagined": [count > 0 for _, count in watched],
        "another run's view caught, after a pause": [_withdrawn(*pair, True) for pair in pairs],
        "another run's view caught, with no pause": [_withdrawn(*pair, False) for pair in pairs],
    }


def framing() -> None:
    pixels = np.random.default_rng(0).integers(0, 255, (1024, 1024), "uint16")

    def pack() -> bytes:
        return Packet("IMAGE", "XA", contents.image(pixels, np.eye(3), (0, 0, 0))).pack()

    def their_pack() -> bytes:
        return bytes(pyigtl.ImageMessage(pixels[None], device_name="XA").pack())

    def receive(connection: socket.socket) -> np.ndarray:
        framer = Framer(SOURCE_LIMITS_BYTES)
        while not (packet := framer.received(connection.recv_into(framer.space()))):
            pass
        return contents.read_image(packet.content).pixels

    def their_receive(connection: socket.socket) -> np.ndarray:
        """pyigtl's own receiver, without the 10 ms polling that its public one adds."""
        receiver = OpenIGTLinkBase()
        receiver._receive_message_from_socket(connection)
        return receiver.get_latest_messages()[0].image[0]

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sending,
        server.accept()[0] as receiving,
    ):

        def across(packer, receiver) -> np.ndarray:
            threading.Thread(target=sending.sendall, args=[packer()]).start()
            return receiver(receiving)

        assert np.array_equal(across(pack, their_receive), pixels)
        assert np.array_equal(across(their_pack, receive), pixels)
        sides, packed = ((pack, receive), (their_pack, their_receive)), pack()
        rows = [
            ("pack, send, unpack", *(median_ms(partial(across, *side), 21) for side in sides)),
            ("receive, unpack", *(median_ms(partial(across, lambda: packed, receiver), 21) for _, receiver in sides)),
        ]
    table("A 1024² 16-bit image over loopback, ms. Only guidance checks the CRC", ["work", "guidance", "pyigtl"], rows)


def reference_messages(shared: Path) -> None:
    files = [path.read_bytes() for path in (shared / "data/openigtlink").glob("*.bin")]
    same = [Framer({data[2:14].strip(b"\0").decode(): 999}).feed(data)[0].pack() == data for data in files]
    table("The reference library's messages", ["given", "packed again byte for byte"], [(len(same), sum(same))])


if __name__ == "__main__":
    main(turns, screening, framing, reference_messages)

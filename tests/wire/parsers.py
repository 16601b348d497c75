"""Each hand-written parser as a function of bytes, with valid inputs to mutate. Only a Refusal may come out."""

import contextlib
from collections.abc import Callable

import msgpack
import numpy as np

from benchmarks.service.standin import GEOMETRY
from guidance.errors import Refusal
from guidance.formats.packed import pack, unpack
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame, LoadPatient, Signal
from guidance.wire import zeromq, zmtp
from guidance.wire.commands import PolyDataUpload
from guidance.wire.igtl import contents
from guidance.wire.igtl.contents import read_polydata
from guidance.wire.igtl.framing import Framer, Packet
from guidance.wire.igtl.source import SOURCE_LIMITS_BYTES, Source
from guidance.wire.pixels import Levels

BREAK = b"|~|"  # between the messages, or the parts, of one input
KINDS = [
    *(("IMAGE", "XA"), ("POLYDATA", "Patient"), ("SENSOR", "ECG")),
    *(("STRING", name) for name in ("Geometry", "Command", "pixel_mm", "view", "views")),
    ("TRACKEDFRAME", ""),
]


def framing(data: bytes) -> None:
    with contextlib.suppress(Refusal):
        Framer(SOURCE_LIMITS_BYTES).feed(data)


def bodies(data: bytes) -> None:
    """Every body is given a right CRC, which a mutation would otherwise never get past."""
    source = Source()
    for piece in filter(None, data.split(BREAK)):
        kind, name = KINDS[piece[0] % 16 % len(KINDS)]
        packed = Packet(kind, name, piece[1:], time_s=piece[0] >> 4 & 3).pack()
        with contextlib.suppress(Refusal):
            (packet,) = Framer(SOURCE_LIMITS_BYTES).feed(bytes([0, 1 + (piece[0] >> 7)]) + packed[2:])
            _check(item := source.take(packet, 0.0))
            if isinstance(item, PolyDataUpload):
                read_polydata(item.content)
    with contextlib.suppress(Refusal):
        _check(source.release())


def zeromq_stream(data: bytes) -> None:
    peer = zmtp.Peer(zmtp.Role(b"PULL", (b"PUSH",), 2, 1000))
    with contextlib.suppress(Refusal):
        while data:
            count = min(len(data), len(peer.space()))
            peer.space()[:count], data = data[:count], data[count:]
            for message in peer.received(count):
                assert isinstance(message, Refusal) or sum(map(len, message)) <= 1000


def zeromq_parts(data: bytes) -> None:
    with contextlib.suppress(Refusal):
        _check(zeromq.decode(data.split(BREAK), Levels()))


def stored(data: bytes) -> None:
    with contextlib.suppress(ValueError):
        unpack(data)


def _check(item: object) -> None:
    if isinstance(item, Frame):
        assert item.pixels.ndim == 2
        assert item.pixels.dtype in ("uint8", "uint16")
        assert np.isfinite(item.time_s)


def _examples() -> dict[str, list[bytes]]:
    ramp, line = np.arange(12).reshape(3, 4), np.arange(12.0).reshape(4, 3)
    pictures = [ramp.astype("u1"), ramp.astype("i2"), ramp.astype("f4"), np.dstack([ramp] * 3).astype("u2")]
    images = [contents.image(pixels, np.eye(3), (0, 0, 0)) for pixels in pictures]
    texts = [GEOMETRY.model_dump_json(), '{"command": "start_at", "point_px": [1, 2]}', "0.3 0.3", "1", "2"]
    version_2 = Packet("IMAGE", "XA", images[0], 1.0, {"view": "0", "geometry": texts[0]}, version=2).pack()
    xml = b'<TrackedFrame><FrameField Name="PrimaryAngle" Value="30" /></TrackedFrame>'
    greeting = zmtp.GREETING.pack(0xFF, 0x7F, 3, 1, b"NULL", 0) + b"\4\x1a\5READY\x0bSocket-Type\0\0\0\4PUSH"
    pieces = [
        *(b"\x10" + image for image in images),
        b"\1" + contents.polydata(line, [2, 2], {"Radius": line[:, 0]}),
        b"\2" + contents.sensor([0.5]),
        *(bytes([0x13 + n]) + contents.string(text.encode()) for n, text in enumerate(texts)),
        b"\x18" + contents.TRACKED_FRAME.pack(3, 1, 1, 4, 3, 1, 12, len(xml), 0) + xml + bytes(12),
        b"\x80" + version_2[58:],
    ]
    frame, signal = Frame(1, 0.5, pictures[0], GEOMETRY), Signal("ecg", line[0], line[1])
    return {
        "framing": [version_2 + Packet("OTHER", "x", bytes(9)).pack() + Packet("IMAGE", "", images[1]).pack()],
        "bodies": [*pieces, BREAK.join(pieces)],
        "zeromq_stream": [greeting + b"\4\7\4PING\0\0" + b"\1\2ab\2" + (300).to_bytes(8) + bytes(300)],
        "zeromq_parts": [
            *(BREAK.join(zeromq.encode(each)) for each in (frame, signal, Frame(0, 0, pictures[2]))),
            msgpack.packb({"command": "set_geometry", "geometry": GEOMETRY.as_map()}),
            msgpack.packb({"command": "load_patient", "name": "a.vtp"}) + BREAK + b"<xml>",
        ],
        "stored": [pack(each) for each in (frame, signal, LoadPatient(Tree((Branch("LAD", line),))))],
    }


PARSERS: dict[str, Callable[[bytes], None]] = {
    each.__name__: each for each in (framing, bodies, zeromq_stream, zeromq_parts, stored)
}
EXAMPLES = _examples()

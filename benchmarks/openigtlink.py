"""OpenIGTLink framing beside pyigtl's, and agreement with messages packed by the reference library."""

import socket
import threading
from pathlib import Path

import numpy as np
import pyigtl
from pyigtl.comm import OpenIGTLinkBase

from benchmarks.common import main, median_ms, table
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Code, Framer, Packet
from guidance.wire.igtl.source import SOURCE_LIMITS_BYTES


def run(shared: Path | None) -> None:
    rows = []
    for side, dtype in ((512, "uint8"), (1024, "uint16"), (2048, "uint16")):
        pixels = np.random.default_rng(0).integers(0, 255, (side, side), dtype)
        rows += [(f"{side}², {dtype}", *row, row[2] / row[1]) for row in _framing(pixels)]
    table("One image, ms. Only guidance checks the CRC", ["image", "work", "guidance", "pyigtl", "times as fast"], rows)
    if shared:
        table("Messages from the reference library", ["check", "agree"], _golden(shared / "data/openigtlink"))


def _framing(pixels: np.ndarray) -> list[tuple[str, float, float]]:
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
        return [
            ("pack", median_ms(pack, 21), median_ms(their_pack, 21)),
            (
                "receive over loopback, unpack",
                *(median_ms(lambda r=r: across(lambda: packed, r), 21) for _, r in sides),
            ),
            ("pack, send over loopback, unpack", *(median_ms(lambda s=side: across(*s), 21) for side in sides)),
        ]


def _golden(folder: Path) -> list[tuple[str, str]]:
    files = {path.stem: path.read_bytes() for path in folder.glob("*.bin")}
    packets = {name: Framer({data[2:14].strip(b"\0").decode(): 999}).feed(data)[0] for name, data in files.items()}
    ramp, steps = np.arange(12).reshape(3, 4), np.diag([0.25, 0.5, 1])
    matrix = np.array([[0, -1, 0, 10.5], [1, 0, 0, -20.25], [0, 0, 1, 30]])
    images = {
        **dict.fromkeys(("image_u16_le_lps", "image_u16_be_lps", "v2_image_metadata"), ramp + 1000),
        "image_u8_ras": ramp,
        "image_subvolume": [[5, 6], [9, 10]],
        "image_rgb": [[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [9, 9, 9]]],
    }
    read = [np.array_equal(contents.read_image(packets[name].content).pixels, image) for name, image in images.items()]
    for name in ("polydata_lines_radius", "v2_polydata_metadata"):
        model = contents.read_polydata(packets[name].content)
        lines = [line.tolist() for line in model.lines]
        read.append((lines, model.scalars["Radius"].tolist()) == ([[0, 1, 2], [1, 3]], [2, 1.5, 1, 0.75]))
    read += [
        len(contents.read_polydata(packets["polydata_triangles"].content).points_mm) == 4,
        contents.read_string(packets["v2_string_utf8"].content) == "LAO 30°",
        contents.read_sensor(packets["sensor_millivolt"].content).tolist() == [0.125, -0.5, 1.25],
    ]
    written = {
        "image_u8_ras": contents.image(ramp.astype("u1"), steps, (10, 20, 30)),
        "polydata_empty": contents.EMPTY_POLYDATA,
        "string_ascii": contents.string(b"-30.5"),
        "transform_name20": contents.transform(matrix),
        "capability": contents.capability(["IMAGE", "GET_POLYDATA", "STATUS"]),
    }
    status = contents.status(Code.NOT_READY, "no centreline loaded"), bytes(packets["status_not_ready"].content)
    checks = {
        "unpacked and packed again, byte for byte": [packets[name].pack() == data for name, data in files.items()],
        "contents read": read,
        "contents written": [packets[name].content == content for name, content in written.items()]
        + [len({content[:2] + content[30:] for content in status}) == 1],
    }
    return [(name, f"{sum(results)} of {len(results)}") for name, results in checks.items()]


if __name__ == "__main__":
    main(run)

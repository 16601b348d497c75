import asyncio
import contextlib
import json
import socket
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyigtl
import pytest

from benchmarks.service.processes import IGTL, ZMQ, free_port
from benchmarks.service.standin import GEOMETRY, noise_frames
from guidance.server import limits
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import HEADER, Code, Packet
from tests.server.rig import IgtlPeer, Spy, dialled, eventually, image_packet, listening, room_with, string_packet


def code_of(status):
    return int.from_bytes(status.content[:2])


@pytest.mark.parametrize(
    "arrange", [lambda p: p[None], lambda p: p, lambda p: np.repeat(p[None, ..., None], 3, axis=3)], ids=range(3)
)
async def test_stock_pyigtl_sends_frames_and_gets_state_and_points(arrange):
    frame = next(noise_frames(1))
    async with room_with(spy := Spy(), source=IGTL, publish=IGTL) as room:
        sender, display = (pyigtl.OpenIGTLinkClient(port=url[0].port) for url in (room.sources, room.published))
        try:
            display.send_message(pyigtl.StringMessage("Points", device_name="Start"), wait=False)
            display.send_message(pyigtl.StringMessage('{"command": "reset"}', device_name="Command"), wait=False)
            await eventually(lambda: room.status()["commands"])
            sender.send_message(pyigtl.StringMessage(GEOMETRY.model_dump_json(), device_name="Geometry"), wait=False)
            arrived = {}

            def has_all():
                later = replace(frame, time_s=frame.time_s + 0.01 * room.status()["frames"])
                if not room.status()["receiving"]:
                    sender.send_message(pyigtl.ImageMessage(arrange(later.pixels), device_name="XA"), wait=False)
                for message in display.get_latest_messages():
                    if "lost" not in getattr(message, "string", "") and np.size(getattr(message, "image", 1)):
                        arrived[message.device_name] = message
                return len(arrived) == 3

            await eventually(has_all)
        finally:
            await asyncio.gather(asyncio.to_thread(sender.stop), asyncio.to_thread(display.stop))
    assert np.array_equal(spy.tracked[0][0].pixels, frame.pixels)
    assert spy.tracked[0][0].geometry == GEOMETRY
    assert json.loads(arrived["Guidance"].string).items() >= {"state": "tracking", "reliability": 0.9}.items()
    assert np.array_equal(arrived["Image"].image[0], frame.pixels)
    np.testing.assert_allclose(arrived["Points"].image[0, :5, :2], spy.drawn[0]["points_px"], rtol=1e-6)


async def test_the_reference_library_sends_and_reads_on_one_connection(tmp_path):
    source = Path(__file__).with_name("reference_peer.cpp")
    build = ["g++", "-w", source, "-I/usr/include/openigtlink", "-lOpenIGTLink", "-o", tmp_path / "peer"]
    await asyncio.to_thread(subprocess.run, build, check=True)
    url = f"igtl-listen://127.0.0.1:{free_port()}"
    async with room_with(spy := Spy(), source=url, publish=url) as room:
        printed = await asyncio.to_thread(subprocess.check_output, [tmp_path / "peer", str(room.sources[0].port)])
    lines = printed.decode().splitlines()
    assert lines[:2] == ["STATUS Server 13", "POLYDATA Overlay 0"]
    model = next(line.split() for line in lines if line.startswith("POLYDATA Overlay 10 2 error95_mm"))
    column, row = spy.drawn[1]["points_px"][-1]
    expected = [39.5 - column, 31.5 - row, spy.drawn[1]["error95_mm"][-1]]
    np.testing.assert_allclose(np.array(model[-3:], float), expected, rtol=1e-4)
    assert any('"time_s":1700000000.25' in line for line in lines)
    assert lines[-1] == "IMAGE Image 80 64 1000"


async def test_the_overlay_lies_on_the_image_that_the_display_is_sent_and_is_emptied_when_frames_stop():
    async with room_with(spy := Spy(), publish=IGTL) as room, dialled(room.published[0]) as display:
        await display.first("POLYDATA", "Overlay")
        room.submit(next(noise_frames(1)))
        packed = (await display.first("IMAGE", "Image")).pack()
        await eventually(lambda: len(display.of("POLYDATA", "Overlay")) == 3)
        await eventually(lambda: len(display.summaries()) == 2)
    image = pyigtl.ImageMessage()
    image.unpack(image.parse_header(packed[:58]), packed[58:])
    before, drawn, after = (contents.read_polydata(each.content) for each in display.of("POLYDATA", "Overlay"))
    pixels = np.c_[drawn.points_mm, np.ones(10)] @ np.linalg.inv(image.ijk_to_world_matrix).T
    assert image.world_coordinate_system == "ras"
    np.testing.assert_allclose(pixels[drawn.lines[1], :3], np.c_[spy.drawn[1]["points_px"], np.zeros(5)], atol=1e-3)
    np.testing.assert_allclose(drawn.scalars["error95_mm"][:5], spy.drawn[0]["error95_mm"], rtol=1e-6)
    assert not before.lines
    assert not after.lines
    assert display.summaries()[1].items() >= {"state": "lost", "reliability": 0, "receiving": False}.items()


async def test_bones_go_out_as_transforms_in_ras_under_names_that_never_collide():
    lps = np.array([[0, 0, 1, 10], [1, 0, 0, 20], [0, 1, 0, 30], [0, 0, 0, 1.0]])
    names = ["femur", "a very long name for the tibia", "a very long name for the patella"]

    class Bones(Spy):
        def track(self, views):
            return super().track(views) | {
                "bones": [{"name": n, "world_from_bone": lps, "reliability": 0.8} for n in names]
            }

    async with room_with(Bones(), publish=IGTL) as room, dialled(room.published[0]) as display:
        await display.first("STATUS", "Server")
        room.submit(next(noise_frames(1)))
        await display.first("STRING", "Guidance")
    transforms = [packet for packet in display.packets if packet.type == "TRANSFORM"]
    assert len({packet.name for packet in transforms}) == 3
    ras = np.frombuffer(transforms[0].content, ">f4").reshape(4, 3).T
    np.testing.assert_allclose(ras @ [-1, -2, 3, 1], (lps @ [1, 2, 3, 1])[:3] * [-1, -1, 1])


async def test_queries_are_answered_and_version_2_is_used_only_once_the_peer_has():
    async with room_with(Spy(), publish=f"{IGTL}?send=Guidance") as room, dialled(room.published[0]) as display:
        display.send(Packet("GET_CAPABIL", "c"), Packet("GET_IMAGE", "Image"), Packet("GET_TDATA", "t"))
        display.send(Packet("STT_TDATA", "t", bytes(36)), Packet("WHATEVER", "x", bytes(200_000)))
        assert b"GET_POLYDATA" in bytes((await display.first("CAPABILITY", "c")).content)
        assert not (await display.first("IMAGE", "Image")).content
        assert not (await display.first("TDATA", "t")).content
        assert (await display.first("RTS_TDATA", "t")).content == b"\1"
        assert {packet.version for packet in display.packets} == {1}

        display.send(Packet("GET_STATUS", "s", version=2), Packet("STT_IMAGE", "Fused"))
        status = await display.first("STATUS", "s")
        assert (code_of(status), status.version) == (Code.NOT_READY, 2)
        assert (await display.first("RTS_IMAGE", "Fused")).content == b"\0"
        room.submit(next(noise_frames(1)))
        assert contents.read_image((await display.first("IMAGE", "Fused")).content).pixels.shape == (64, 80, 3)
        assert len(display.of("IMAGE", "Image")) == 1
        assert not display.of("POLYDATA", "Overlay")
        display.send(Packet("GET_POLYDATA", ""))
        assert (await display.first("POLYDATA", "Overlay")).metadata == {"frame": "0"}


async def test_a_plus_server_is_dialled_and_redialled_and_its_trailing_fields_are_paired(tmp_path, monkeypatch):
    monkeypatch.setattr("guidance.server.igtl_link.FIELDS_WAIT_S", 30)
    (tmp_path / "c-arm.json").write_text(GEOMETRY.model_dump_json())
    port, peers = free_port(), []
    async with (
        room_with(spy := Spy(), source=f"igtl://127.0.0.1:{port}", geometry=tmp_path / "c-arm.json") as room,
        listening(room.published[0]) as heard,
        await asyncio.start_server(lambda *streams: peers.append(IgtlPeer(*streams)), "127.0.0.1", port),
    ):
        plus = (await eventually(lambda: peers))[0]
        plus.send(Packet("STATUS", "", contents.status(Code.OK)))
        for frame in noise_frames(3):
            image = image_packet(frame)
            plus.send(image, string_packet("PositionerPrimaryAngle", str(10 + frame.index), image.time_s))
            await heard.overlay(frame.index, run=0)
        assert [views[0].geometry.primary_deg for views in spy.tracked] == [-30, 11, 12]
        assert spy.tracked[2][0].geometry.pixel_mm == GEOMETRY.pixel_mm
        assert [(packet.type, packet.version) for packet in plus.packets] == [("STATUS", 2)]

        plus.writer.close()
        plus = (await eventually(lambda: peers[1:]))[0]
        for frame in noise_frames(2):
            plus.send(image_packet(frame, time_s=0))
            await eventually(lambda count=4 + frame.index: len(spy.tracked) == count)
        assert 0 == spy.tracked[3][0].time_s < spy.tracked[4][0].time_s
        plus.writer.close()


async def test_a_listening_display_is_dialled_and_hears_of_the_shutdown_last(monkeypatch):
    monkeypatch.setattr("guidance.server.igtl.PICTURES_AFTER_S", 60)
    peers = []
    async with await asyncio.start_server(lambda *streams: peers.append(IgtlPeer(*streams)), "127.0.0.1") as slicer:
        async with room_with(Spy(), publish=f"igtl://127.0.0.1:{slicer.sockets[0].getsockname()[1]}") as room:
            await (await eventually(lambda: peers))[0].first("STATUS", "Server")
            room.submit(next(noise_frames(1)))
            await peers[0].first("STRING", "Guidance")
        await peers[0].reading
        peers[0].writer.close()
    assert code_of(peers[0].packets[-1]) == Code.SHUTTING_DOWN
    assert "Image" in {packet.name for packet in peers[0].packets}


GOOD = image_packet(next(noise_frames(1)))
BAD = {
    "bad CRC": (GOOD.pack()[:-1] + b"?", False),
    "NaN": (image_packet(replace(next(noise_frames(1)), pixels=np.full((64, 64), np.nan, "f4"))), False),
    "not a JSON object": (string_packet("Geometry", '{"primary_deg": NaN}'), False),
    "metadata sizes": (
        struct.pack(">H", 2) + Packet("IMAGE", "XA", struct.pack(">HHII", 12, 2, 99, 0)).pack()[2:],
        False,
    ),
    "counts do not fit": (Packet("POLYDATA", "Patient", b"\xff" * 40), False),
    "truncated": (Packet("IMAGE", "XA", bytes(10)), False),
    "garbage": (b"POST / HTTP/1.1\r\n" * 4, True),
    f"claims {2**60} bytes": (HEADER.pack(1, b"IMAGE", b"XA", 0, 2**60, 0), True),
}


@pytest.mark.parametrize("cause", BAD)
async def test_a_bad_message_is_refused_by_name_and_the_next_frame_is_tracked(cause, caplog):
    message, fatal = BAD[cause]
    async with (
        room_with(Spy(), source=IGTL) as room,
        listening(room.published[0]) as heard,
        dialled(room.sources[0]) as sender,
        dialled(room.sources[0]) as another,
    ):
        sender.send(message)
        assert cause.encode() in bytes((await sender.first("STATUS", "Refused")).content)
        await eventually(lambda: sender.reading.done() == fatal)
        (another if fatal else sender).send(GOOD)
        await heard.overlay(0)
    assert cause in caplog.text


async def test_connections_that_come_and_go_or_sit_idle_leave_room_for_the_c_arm(monkeypatch, caplog):
    monkeypatch.setattr(limits, "HALF_MESSAGE_S", 0.25)
    async with room_with(spy := Spy(), source=IGTL, publish=[]) as room:
        for cut in (0, 30, 58, 1000) * 5:
            async with dialled(room.sources[0]) as sender:
                sender.send(GOOD.pack()[:cut])
        async with dialled(room.sources[0]) as stalled:
            stalled.send(GOOD.pack()[:1000])
            await stalled.reading
        await eventually(lambda: room.status()["clients"] == 0)
        assert "truncated message" in caplog.text

        idle = [socket.create_connection(("127.0.0.1", room.sources[0].port)) for _ in range(limits.MAX_IGTL_SENDERS)]
        async with dialled(room.sources[0]) as sender:
            sender.send(GOOD)
            await eventually(lambda: spy.tracked)
        for connection in idle:
            connection.close()


async def test_unfinished_messages_share_one_limit_and_give_way_to_the_c_arm(caplog):
    async with room_with(spy := Spy(), source=IGTL, publish=[]) as room, contextlib.AsyncExitStack() as stack:
        *stalled, sender = [await stack.enter_async_context(dialled(room.sources[0])) for _ in range(7)]
        for peer in stalled:
            peer.send(HEADER.pack(1, b"IMAGE", b"XA", 0, 2**26, 0))
        await eventually(lambda: sum(peer.reading.done() for peer in stalled) == 2)
        sender.send(GOOD)
        await eventually(lambda: spy.tracked)
    assert "unfinished messages take over" in caplog.text


async def test_a_display_that_stops_reading_holds_nobody_up_and_then_gets_the_present_state():
    async with (
        room_with(Spy(), publish=IGTL) as room,
        dialled(room.published[0]) as healthy,
        dialled(room.published[0]) as deaf,
    ):
        await deaf.first("STATUS", "Server")
        deaf.writer.transport.pause_reading()
        for frame in noise_frames(40, (1024, 1024)):
            room.submit(frame)
            await eventually(lambda index=frame.index: any(each["frame"] == index for each in healthy.summaries()))
        await eventually(lambda: not healthy.summaries()[-1]["receiving"])
        deaf.writer.transport.resume_reading()
        await eventually(lambda: deaf.summaries()[-1:] == healthy.summaries()[-1:])
    assert len(deaf.of("IMAGE", "Image")) < 15
    assert deaf.of("POLYDATA", "Overlay")[-1].content == contents.EMPTY_POLYDATA


async def test_a_peer_that_is_not_allowed_is_sent_nothing(caplog):
    async with (
        room_with(Spy(), source=ZMQ, publish=IGTL, igtl={"allow": ["127.0.0.2"]}) as room,
        dialled(room.published[0]) as display,
    ):
        await display.reading
    assert not display.packets
    assert "not in [igtl] allow" in caplog.text


async def test_a_wires_tip_is_a_ring_on_the_image_that_goes_when_frames_stop():
    class Wired(Spy):
        def track(self, views):
            wire = {"kind": "wire", "view": 0, "tip_px": (10.0, 20.0), "branch": 1, "point": 2.0, "outside": None}
            return super().track(views) | {"devices": [wire]}

    async with room_with(Wired(), publish=IGTL) as room, dialled(room.published[0]) as display:
        await display.first("STATUS", "Server")
        room.submit(next(noise_frames(1)))
        await eventually(lambda: len(display.summaries()) == 2)
    *_, shown, after = (contents.read_polydata(each.content) for each in display.of("POLYDATA", "Tips"))
    np.testing.assert_allclose(
        shown.points_mm[1:].mean(axis=0), np.multiply([29.5, 11.5, 0], [0.2244, 0.2259, 1]), atol=0.01
    )
    assert not after.lines and display.summaries()[0]["devices"][0]["branch"] == 1

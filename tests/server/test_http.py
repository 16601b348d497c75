import logging
import ssl
from dataclasses import replace

import aiohttp
import cv2
import msgpack
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.service.processes import HTTP, IGTL, ZMQ
from benchmarks.service.standin import GEOMETRY, noise_frames
from guidance.errors import Refusal
from guidance.formats.recording import Recording
from guidance.messages import ChooseTree, LoadPatient, Reset, StartAt
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Packet
from tests.server.rig import (
    Pusher,
    Spy,
    centrelines,
    certificate,
    dialled,
    eventually,
    listening,
    room_with,
    small_tree,
)

TOKEN = "a-token-that-is-long-enough"


@pytest.fixture
async def web():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        yield session


async def command(web, room, name, **values):
    async with web.post(f"{room.published[0]}/command", json={"command": name, **values}) as response:
        return await response.json()


async def test_health_and_metrics(web, monkeypatch):
    async with room_with(spy := Spy(), publish=HTTP) as room:
        first, second = noise_frames(2)
        room.submit(first)
        await eventually(lambda: room.status()["receiving"] or spy.tracked)
        await command(web, room, "reset")
        text = await (await web.get(f"{room.published[0]}/metrics")).text()
        assert (await web.get(f"{room.published[0]}/healthz")).status == 200

        monkeypatch.setattr("guidance.server.room.STUCK_S", 0)
        spy.free.clear()
        room.submit(second)
        await eventually(lambda: len(spy.tracked) == 2)
        assert (await web.get(f"{room.published[0]}/healthz")).status == 503
        spy.free.set()
    samples = {each.name: each.value for family in text_string_to_metric_families(text) for each in family.samples}
    assert samples["guidance_latency_seconds_count"] == samples["guidance_frames_total"] == 1
    assert samples["guidance_skipped_frames_total"] == 0
    assert 'guidance_state{state="tracking"}' in text


async def test_commands_reach_the_tracker_and_bad_ones_are_named(web):
    async with room_with(spy := Spy(), publish=HTTP) as room:
        assert await command(web, room, "choose_tree", side="left") == {"ok": True}
        await command(web, room, "start_at", point_px=[3, 4])
        await command(web, room, "reset")
        assert spy.noticed[-3:] == [ChooseTree("left"), StartAt((3, 4)), Reset()]
        assert (await (await web.get(f"{room.published[0]}/status")).json())["tree"] == "left"
        assert "side" in (await command(web, room, "choose_tree", side="middle"))["error"]
        assert "no interrupted case" in (await command(web, room, "resume"))["error"]
        assert (await web.post(f"{room.published[0]}/command", data=bytes(2**17))).status == 413


async def test_commands_past_the_rate_are_refused(web, monkeypatch):
    monkeypatch.setattr("guidance.server.limits.COMMANDS_PER_S", 0.5)
    async with room_with(Spy(), publish=HTTP) as room:
        assert "a second" in (await command(web, room, "reset"))["error"]


async def test_a_set_geometry_holds_until_the_stream_says_otherwise(web):
    frames = list(noise_frames(3))
    frames[2] = replace(frames[2], geometry=GEOMETRY.model_copy(update={"primary_deg": 45}))
    async with room_with(spy := Spy(), publish=HTTP) as room:
        await command(web, room, "set_geometry", geometry={"primary_deg": 12})
        for frame in frames:
            room.submit(frame)
            await eventually(lambda count=frame.index + 1: len(spy.tracked) == count)
    assert [views[0].geometry.primary_deg for views in spy.tracked] == [12, 12, 45]


async def test_a_change_in_the_printed_angles_withdraws_the_overlay_until_geometry_is_set(web):
    def captured(index, text):
        frame = list(noise_frames(index + 1, (100, 200)))[index]
        frame.pixels[:20] = index  # the capture's own noise
        cv2.putText(frame.pixels, text, (2, 14), cv2.FONT_HERSHEY_PLAIN, 1, 230)
        return replace(frame, geometry_carried=True)

    grabber = {"size_px": [200, 100], "crop": [0, 20, 200, 80], "angles": [0, 0, 200, 20]}
    async with room_with(spy := Spy(), publish=HTTP, grabber=grabber) as room:
        room.submit(captured(0, "RAO 30"))
        room.submit(captured(1, "RAO 30"))
        with pytest.raises(Refusal, match="angles on the monitor have changed"):
            room.submit(captured(2, "RAO 38"))
        await command(web, room, "set_geometry", geometry={"primary_deg": -38})
        room.submit(captured(3, "RAO 38"))
        room.submit(captured(4, "RAO 38"))
    assert (spy.tracked[-1][0].index, spy.tracked[-1][0].geometry.primary_deg) == (4, -38)


async def test_a_new_patient_leaves_nothing_of_the_last_and_no_name_leaks(web, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (folder := tmp_path / "recordings").mkdir()
    async with (
        room_with(None, publish=[HTTP, ZMQ, IGTL], record=folder / "day.mcap") as room,
        listening(room.published[1]) as heard,
        dialled(room.published[2]) as slicer,
    ):
        upload = f"{room.published[0]}/patient?name=SURNAME.vtp&label=SURNAME"
        assert (await web.post(upload, data=centrelines(tmp_path, small_tree()))).status == 200
        first_id = room.status()["anatomy"]
        await command(web, room, "choose_tree", side="left")
        await command(web, room, "set_geometry", geometry={"primary_deg": 12})
        room.submit(next(noise_frames(1, (128, 128))))
        await slicer.first("IMAGE", "Image")

        assert (await web.post(upload, data=b"<not centrelines")).status == 400
        assert (room.status()["anatomy"], room.details.label) == (first_id, "SURNAME")
        metrics = await (await web.get(f"{room.published[0]}/metrics")).text()

        with Pusher(room.sources[0]) as pusher:
            await pusher.send(
                [msgpack.packb({"command": "load_patient", "name": "b.vtp"}), centrelines(tmp_path, small_tree(9))]
            )
            await eventually(lambda: room.status()["commands"] == 4)
            await pusher.send(next(noise_frames(1, (128, 128), seed=1)))
            await eventually(lambda: len(slicer.of("IMAGE", "Image")) == 3)
        assert (room.details.label, room.status()["tree"]) == ("", None)
        assert not contents.read_image(slicer.of("IMAGE", "Image")[1].content).pixels.any()
        async with listening(room.published[1]) as late:
            assert late[0]["id"] == room.status()["anatomy"] != first_id

    recorded = [list(Recording(folder / name).messages()) for name in ("day.mcap", "day-2.mcap")]
    patients = [[each.tree for each in file if isinstance(each, LoadPatient) and each.tree] for file in recorded]
    assert [len(trees) for trees in patients] == [1, 1]
    assert recorded[1][-1].geometry == GEOMETRY
    published = repr([heard, list(Recording(folder / "day.mcap").records(["commands", "status"]))])
    assert "SURNAME" not in caplog.text + metrics + published


async def test_slicer_can_send_the_patient_as_a_model():
    branches = small_tree().branches
    points_ras = np.vstack([branch.points_mm for branch in branches]) * [-1, -1, 1]
    async with room_with(None, publish=[IGTL, ZMQ]) as room, listening(room.published[1]) as heard:
        async with dialled(room.published[0]) as slicer:
            slicer.send(
                Packet("POLYDATA", "Patient", contents.polydata(points_ras, [60, 60], {"Radius": np.ones(120)}))
            )
            assert (await slicer.first("STATUS", "Command")).content[:2] == b"\0\1"
            slicer.send(Packet("POLYDATA", "Patient", contents.polydata(points_ras * 1e9, [60, 60], {})))
            await eventually(lambda: "more than a patient" in (room.status()["problem"] or ""))
        anatomy = (await eventually(lambda: heard.of("anatomy")))[-1]
    np.testing.assert_allclose(anatomy["branches"][0]["points_mm"][0], branches[0].points_mm[0], atol=0.5)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "rebound.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
    ids=str,
)
async def test_another_page_can_neither_read_nor_command(web, headers):
    async with room_with(spy := Spy(), publish=HTTP) as room:
        url = room.published[0]
        assert (await web.post(f"{url}/command", json={"command": "reset"}, headers=headers)).status == 403
        assert (await web.get(f"{url}/status", headers=headers)).status == 403
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await web.ws_connect(f"{url}/feed", headers=headers)
        assert Reset() not in spy.noticed
        async with web.ws_connect(f"{url}/feed", origin=str(url)) as feed:
            assert await feed.receive_json()


async def test_tls_and_a_token_as_a_header_or_a_cookie(web, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    authority, key = certificate(tmp_path)
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    access = {"token_file": tmp_path / "token", "certificate": authority, "key": key}
    async with room_with(Spy(), publish="https://127.0.0.1:0", http=access) as room:

        async def status_of(path, **options):
            trust = ssl.create_default_context(cafile=authority)
            async with web.get(f"{room.published[0]}{path}", ssl=trust, allow_redirects=False, **options) as response:
                return response.status

        assert [await status_of(path) for path in ("/", "/metrics", "/feed", "/?token=wrong")] == [401] * 4
        assert await status_of("/healthz") == 200
        assert await status_of("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}) == 200
        assert await status_of(f"/?token={TOKEN}") == 303
        assert await status_of("/status") == 200
    assert TOKEN not in caplog.text

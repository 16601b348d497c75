"""The feed's WebSocket, without a browser."""

import json
import struct
import time

import numpy as np
import pytest
from aiohttp import WSMsgType, web
from aiohttp.test_utils import TestClient, TestServer

from guidance.display.feed import Feed
from guidance.pipeline.session import Session
from tests.display.rig import Puppet, frame_at, vessel_px

READY = {"type": "ready", "page_ms": 0}


@pytest.fixture
async def room():
    feed, app, session = Feed(), web.Application(), Session(tracker=Puppet())
    feed.mount(app)

    def film(index, **changes):
        for record in session.handle(frame_at(index)):
            feed.publish(record | changes, session.shown)

    film(0)
    async with TestClient(TestServer(app)) as client:
        yield feed, film, client


async def next_overlay(socket):
    await socket.send_json(READY)
    async for message in socket:
        if message.type == WSMsgType.BINARY:
            return json.loads(message.data[4 : 4 + struct.unpack_from("<I", message.data)[0]])["overlay"]


async def next_case(socket):
    async for message in socket:
        if message.json()["type"] == "case":
            return message.json()


async def test_page_gets_the_newest_frame_and_one_that_never_asks_holds_up_no_other(room):
    _, film, client = room
    _idle, socket = await client.ws_connect("/feed"), await client.ws_connect("/feed")
    assert (await next_overlay(socket))["frame"] == 0
    for index in range(1, 9):
        film(index)
    overlay = await next_overlay(socket)
    assert overlay["frame"] == 8
    projected_px = frame_at(8).geometry.camera(400, 512).project(np.array(overlay["tree"][0]["points_mm"]))
    assert projected_px == pytest.approx(vessel_px(8), abs=0.5)


async def test_a_held_image_does_not_end_a_pause(room, monkeypatch):
    feed, film, client = room
    socket = await client.ws_connect("/feed")
    assert (await next_case(socket))["confirmed"]
    start_s = time.monotonic()
    for index, share in enumerate((0.6, 1.2), start=1):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda share=share: start_s + share * feed.long_pause_s)
            film(index, live=False)
    assert not (await next_case(socket))["confirmed"]


async def test_requests_that_make_no_sense_change_nothing(room):
    _, _, client = room
    socket = await client.ws_connect("/feed")
    await next_case(socket)
    for anatomy, point in (("puppet", 120), ("another", 1), ("puppet", 7)):
        await socket.send_json({"type": "target", "anatomy": anatomy, "target": {"branch": 0, "point": point}})
    assert (await next_case(socket))["target"] == {"branch": 0, "point": 7}
    await socket.send_str("{")
    assert await next_case(socket) is None and socket.closed
    for query in ("", "branch=-1&from_mm=0&to_mm=9", "branch=1&from_mm=0&to_mm=9", "branch=0&from_mm=nan&to_mm=9"):
        assert (await client.get(f"/viewpoints?{query}")).status == 400

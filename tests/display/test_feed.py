"""The feed's WebSocket, without a browser."""

import asyncio
import json
import struct

import numpy as np
import pytest
from aiohttp import WSMsgType, web
from aiohttp.test_utils import TestClient, TestServer

from guidance.display.case import Details
from guidance.display.feed import Feed
from guidance.pipeline.session import Session
from tests.display.rig import Puppet, frame_at, vessel_px

READY = {"type": "ready", "page_ms": 0}


@pytest.fixture
async def room():
    feed, app, session = Feed(), web.Application(), Session(tracker=Puppet())
    feed.mount(app)
    feed.describe(Details())

    def film(index, **changes):
        for record in session.handle(frame_at(index)):
            feed.publish(record | {"valid_for_s": 60} | changes, session.shown)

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


async def test_an_overlay_that_has_expired_is_not_sent_to_a_page_that_asks_late(room):
    _, film, client = room
    socket = await client.ws_connect("/feed")
    film(1, valid_for_s=0)
    asking = asyncio.create_task(next_overlay(socket))
    await asyncio.sleep(0.1)
    film(2)
    assert (await asking)["frame"] == 2


async def test_requests_that_make_no_sense_change_nothing(room):
    _, _, client = room
    socket = await client.ws_connect("/feed")
    await next_case(socket)
    await socket.send_str("{")
    assert await next_case(socket) is None and socket.closed
    for query in ("", "branch=-1&from_mm=0&to_mm=9", "branch=1&from_mm=0&to_mm=9", "branch=0&from_mm=nan&to_mm=9"):
        assert (await client.get(f"/viewpoints?{query}")).status == 400

import asyncio
import contextlib
import threading
import time
import tracemalloc
from dataclasses import replace

import msgpack
import numpy as np
import pytest
import zmq
import zmq.asyncio
import zmq.auth

from benchmarks.service.standin import GEOMETRY, noise_frames
from guidance.client import Credentials, follow
from guidance.errors import Refusal
from guidance.messages import Reset, Signal
from guidance.server import limits
from guidance.wire import zeromq
from tests.server.rig import Pusher, Spy, eventually, listening, room_with


async def test_a_plain_sender_and_a_plain_subscriber_need_only_the_documented_map():
    pixels = np.random.default_rng(0).integers(0, 1024, (64, 80)).astype("<u2")
    header = {"frame": 7, "time_s": 0.5, "shape": [64, 80], "dtype": "uint16", "geometry": GEOMETRY.as_map()}
    async with room_with(spy := Spy()) as room:
        with Pusher(room.sources[0]) as pusher, zmq.asyncio.Context.instance().socket(zmq.SUB) as subscriber:
            subscriber.subscribe(b"")
            subscriber.connect(f"tcp://{room.published[0].authority}")
            await subscriber.recv_multipart()
            await pusher.send([msgpack.packb(header), pixels.tobytes()])
            before = []
            while (parts := await subscriber.recv_multipart())[0] != b"overlay":
                before.append(msgpack.unpackb(parts[1]))
    overlay = msgpack.unpackb(parts[1])
    assert (overlay["frame"], overlay["time_s"], overlay["anatomy"]) == (7, 0.5, "stand-in")
    assert overlay["views"][0]["branches"][1]["points_px"] == spy.drawn[1]["points_px"].tolist()
    assert before[-1]["receiving"]
    assert np.array_equal(spy.tracked[0][0].pixels, pixels)
    assert spy.tracked[0][0].pixels.flags.writeable


async def test_a_subscriber_that_joins_a_busy_room_gets_the_anatomy_first():
    async def stream():
        for frame in noise_frames(10**6):
            room.submit(frame)
            await asyncio.sleep(0.001)

    async with room_with(spy := Spy()) as room:
        streaming = asyncio.create_task(stream())
        await eventually(lambda: len(spy.tracked) > 2)  # so that there is an anatomy to be had
        for _ in range(10):
            async with listening(room.published[0]) as heard:
                assert heard[0]["type"] == "anatomy"
        streaming.cancel()


async def test_a_run_begins_with_a_connection_or_a_jump_in_time():
    frames = list(noise_frames(4))
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        for run in range(3):
            with Pusher(room.sources[0]) as pusher:
                await pusher.send(frames[0])
                await heard.overlay(0, run)
        with Pusher(room.sources[0]) as pusher:
            await pusher.send(frames[2])
            await heard.overlay(2, run=3)
            await pusher.send(frames[1])
            await eventually(lambda: room.status()["late"] == 1)
            await pusher.send(replace(frames[3], time_s=-5))
            await heard.overlay(3, run=4)


async def test_two_senders_are_never_mixed():
    first, second = list(noise_frames(2)), list(noise_frames(1, seed=1))
    async with room_with(spy := Spy()) as room, listening(room.published[0]) as heard:
        with Pusher(room.sources[0]) as old, Pusher(room.sources[0]) as new:
            await old.send(first[0])
            await heard.overlay(0, run=0)
            await new.send(second[0])
            await heard.overlay(0, run=1)
            await old.send(first[1])
            await eventually(lambda: room.status()["refused"] or len(spy.tracked) == 3)
    assert "newer connection" in (room.status()["problem"] or "") or heard.of("overlay")[-1]["run"] == 2


async def test_under_overload_the_newest_pair_wins_and_no_signal_is_lost():
    pairs = [
        [replace(frame, view=view, views=2, r_wave=frame.index == 12) for view, frame in enumerate(pair)]
        for pair in zip(noise_frames(14), noise_frames(14, seed=1), strict=True)
    ]
    async with room_with(spy := Spy()) as room, listening(room.published[0]) as heard:
        with Pusher(room.sources[0]) as pusher:
            spy.free.clear()
            await pusher.send(*pairs[0])
            await eventually(lambda: spy.tracked)
            for pair in pairs[1:]:
                await pusher.send(Signal("ecg", np.array([pair[0].time_s]), np.ones(1)), *reversed(pair))
            await pusher.send(*pairs[11], replace(pairs[13][0], index=14, time_s=14 / 15))
            await eventually(lambda: room.status()["frames"] == 31)
            spy.free.set()
            await heard.overlay(13)
    assert [[(view.index, view.view) for view in views] for views in spy.tracked] == [
        [(0, 0), (0, 1)],
        [(13, 0), (13, 1)],
    ]
    assert (room.status()["skipped"], room.status()["late"]) == (12, 1)
    signals = [(each.kind, each.times_s[0]) for each in spy.noticed if isinstance(each, Signal)]
    assert signals == [*(("ecg", n / 15) for n in range(1, 13)), ("r_wave", 12 / 15), ("ecg", 13 / 15)]


@pytest.mark.parametrize(("jump_s", "run"), [(0, 0), (-2, 1)])
async def test_skipping_seconds_of_frames_is_no_jump_in_time_and_hides_none(jump_s, run):
    first, *rest = noise_frames(40)
    async with room_with(spy := Spy()) as room, listening(room.published[0]) as heard:
        spy.free.clear()
        room.submit(first)
        await eventually(lambda: spy.tracked)
        for frame in rest:
            room.submit(replace(frame, time_s=frame.time_s + jump_s * (frame.index > 20)))
        spy.free.set()
        assert (await heard.overlay(39))["run"] == run


async def test_a_biplane_sender_that_reconnects_at_once_loses_no_pair():
    pair = [replace(next(noise_frames(1, seed=view)), view=view, views=2) for view in (0, 1)]
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        for run in range(3):
            with Pusher(room.sources[0]) as pusher:
                await pusher.send(*pair)
                await heard.overlay(0, run)


async def test_each_plane_may_have_a_connection_of_its_own():
    async with room_with(spy := Spy()) as room, listening(room.published[0]) as heard:
        with Pusher(room.sources[0]) as a, Pusher(room.sources[0]) as b:
            for one, other in zip(noise_frames(2), noise_frames(2, seed=1), strict=True):
                await a.send(replace(one, views=2))
                await b.send(replace(other, view=1, views=2))
                await heard.overlay(one.index, run=0)
    assert [len(views) for views in spy.tracked] == [2, 2]


def altered(**changes):
    header, pixels = zeromq.encode(next(noise_frames(1)))
    return [msgpack.packb(msgpack.unpackb(header) | changes), pixels]


BAD = {
    "not a whole msgpack map": [b"\xc1garbage", b""],
    "has two parts": altered()[:1],
    "the limits are 2 parts": [*altered(), *[b""] * 20_000],
    "looks like milliseconds since 1970": altered(time_s=1.8e12),
    "looks like nanoseconds since 1970": altered(time_s=18 * 10**17),
    "ecg times look like milliseconds": [
        msgpack.packb({"signal": "ecg", "times_s": [0, 2, 4, 6, 8], "values": [0] * 5})
    ],
    "take 5120 bytes, but 100 came": [altered()[0], bytes(100)],
    "the limit is 4096": altered(shape=[2**30, 2**30]),
    "sides must be 64": altered(shape=[2, 2560]),
    "primary_deg": altered(geometry={"primary_deg": float("nan")}),
    "time_s": altered(time_s=float("inf")),
    "dtype": altered(dtype="object"),
    "NaN": [altered(dtype="float32")[0], np.full((64, 80), np.nan, "<f4").tobytes()],
    "view 3 of 2": altered(view=3, views=2),
    "1 times and 2 values": [msgpack.packb({"signal": "ecg", "times_s": [0], "values": [1, 2]})],
    "command": [msgpack.packb({"command": "explode"})],
}


@pytest.mark.parametrize("cause", BAD)
async def test_a_bad_message_is_refused_by_name_and_the_next_frame_is_tracked(cause, caplog):
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with Pusher(room.sources[0]) as pusher:
            await pusher.send(BAD[cause], next(noise_frames(1)))
            await heard.overlay(0, run=0)
    assert cause in caplog.text
    assert any(cause in (status["problem"] or "") for status in heard.of("status"))


@pytest.mark.parametrize(("unit", "per_s"), [("milliseconds", 1e3), ("microseconds", 1e6), ("nanoseconds", 1e9)])
async def test_times_in_another_unit_are_named_until_they_come_in_seconds(unit, per_s):
    *wrong, right = noise_frames(9)
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with Pusher(room.sources[0]) as pusher:
            await pusher.send(*(replace(frame, time_s=frame.time_s * per_s) for frame in wrong), right)
            await heard.overlay(8)
        assert f"frame times look like {unit}" in room.status()["problem"]
        assert room.status()["refused"] == 4


async def test_a_message_of_many_large_parts_takes_the_memory_of_few(caplog):
    part = zmq.Frame(bytes(2**22))
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with Pusher(room.sources[0]) as pusher:
            tracemalloc.start()
            await pusher.socket.send_multipart([part] * 50, copy=False)
            await pusher.send(next(noise_frames(1)))
            await heard.overlay(0)
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
    assert peak_bytes < 4 * len(part)
    assert "too large" in caplog.text


async def test_a_subscriber_may_send_no_more_than_subscriptions(caplog):
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with zmq.asyncio.Context.instance().socket(zmq.XSUB) as talker:
            talker.linger = 0
            talker.connect(f"tcp://{room.published[0].authority}")
            await talker.send_multipart([b"chatter" * 500] * 500)
            await eventually(lambda: "too large" in caplog.text)
        room.submit(next(noise_frames(1)))
        await heard.overlay(0)


async def test_a_subscriber_gets_only_its_own_topics_and_a_newcomer_disturbs_no_other():
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with zmq.asyncio.Context.instance().socket(zmq.SUB) as subscriber:
            subscriber.heartbeat_ivl, subscriber.linger = 5, 0
            subscriber.subscribe(b"over")
            subscriber.connect(f"tcp://{room.published[0].authority}")
            for frame in noise_frames(5000):
                room.submit(frame)
                if await subscriber.poll(20):
                    break
            assert (await subscriber.recv_multipart())[0] == b"overlay"
        assert len(heard.of("anatomy")) == 1
        assert not room.status()["refused"]


async def test_a_tracker_that_fails_is_reset_and_the_room_goes_on():
    class Failing(Spy):
        def track(self, views):
            return 1 / 0 if views[0].index == 0 else super().track(views)

    first, second = noise_frames(2)
    async with room_with(tracker := Failing()) as room, listening(room.published[0]) as heard:
        room.submit(first)
        await eventually(lambda: Reset() in tracker.noticed)
        room.submit(second)
        await heard.overlay(1)


async def test_displays_are_told_when_frames_stop_even_if_the_solver_is_stuck():
    first, second = noise_frames(2)
    async with room_with(spy := Spy()) as room, listening(room.published[0]) as heard:
        room.submit(first)
        overlay = await heard.overlay(0)
        spy.free.clear()
        room.submit(second)
        await eventually(lambda: any(each.get("receiving") is False for each in heard[heard.index(overlay) :]))
        spy.free.set()
    assert room.status()["online"] is False


async def test_the_client_expires_an_overlay_by_itself(monkeypatch):
    monkeypatch.setattr("guidance.server.broadcast.QUIET_S", 600)  # a server that says nothing
    frames = noise_frames(10**6)
    async with room_with(Spy()) as room, contextlib.aclosing(follow(str(room.published[0]))) as changes:
        async for current in changes:
            if current.overlay:
                break
            room.submit(next(frames))
        assert current.overlay["views"][0]["branches"][0]["points_px"].shape == (5, 2)
        assert current.anatomy["id"] == current.overlay["anatomy"]
        async for current in changes:
            if not current.overlay:
                break
        assert current.status["receiving"]


async def test_subscribers_that_never_read_hold_nobody_up():
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with contextlib.ExitStack() as stack:
            for _ in range(5):
                deaf = stack.enter_context(zmq.Context.instance().socket(zmq.SUB))
                deaf.rcvhwm, deaf.rcvbuf, deaf.linger = 1, 1024, 0
                deaf.subscribe(b"")
                deaf.connect(f"tcp://{room.published[0].authority}")
            await eventually(lambda: room.status()["clients"] == 6)
            for frame in noise_frames(400):
                room.submit(frame)
                await heard.overlay(frame.index)
        await eventually(lambda: room.status()["clients"] == 1)


async def test_a_subscriber_that_reads_again_gets_the_present_state_and_no_backlog():
    spy = Spy()
    spy.drawn = [spy.drawn[0] | {"points_px": np.ones((20_000, 2))}]
    async with room_with(spy) as room:
        with zmq.asyncio.Context.instance().socket(zmq.SUB) as slow:
            slow.rcvhwm, slow.rcvbuf, slow.linger = 1, 2**16, 0
            slow.subscribe(b"")
            slow.connect(f"tcp://{room.published[0].authority}")
            await slow.recv_multipart()
            for frame in noise_frames(30):
                room.submit(frame)
                await eventually(lambda index=frame.index: spy.tracked[index:])
            await eventually(lambda: not room.status()["receiving"])
            frames = []
            while (record := msgpack.unpackb((await slow.recv_multipart())[1])).get("frames") != 30:
                frames += [record["frame"]] if record["type"] == "overlay" else []
    assert 0 < len(frames) < 10
    assert not record["receiving"]


async def test_connections_past_the_limit_are_turned_away(monkeypatch, caplog):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 1)
    async with room_with(Spy()) as room, listening(room.published[0]):
        with zmq.Context.instance().socket(zmq.SUB) as extra:
            extra.linger = 0
            extra.subscribe(b"")
            extra.connect(f"tcp://{room.published[0].authority}")
            await eventually(lambda: "already 1 connections" in caplog.text)
            assert not extra.poll(0)


async def test_curve_admits_only_the_listed_keys(tmp_path, caplog):
    (clients := tmp_path / "clients").mkdir()
    public, secret = zmq.auth.create_certificates(tmp_path, "server")
    known = Credentials(public, zmq.auth.create_certificates(clients, "known")[1])
    stranger = Credentials(public, zmq.auth.create_certificates(tmp_path, "stranger")[1])
    first, second = noise_frames(2)
    async with (
        room_with(Spy(), zmq={"key": secret, "clients": clients}) as room,
        listening(room.published[0], known) as heard,
    ):
        with Pusher(room.sources[0], stranger) as refused, Pusher(room.sources[0]) as keyless:
            refused.socket.send_multipart(zeromq.encode(first))
            keyless.socket.send_multipart(zeromq.encode(first))
            await eventually(lambda: "CURVE key is not among" in caplog.text)
            with Pusher(room.sources[0], known) as pusher:
                await pusher.send(second)
                await heard.overlay(1)
    assert room.status()["frames"] == 1


async def test_a_room_stops_even_if_libzmq_never_finishes_closing(monkeypatch, tmp_path):
    release, finished, term = threading.Event(), [], zmq.Context.term

    def stuck(context):
        if threading.current_thread() is not threading.main_thread():
            release.wait(30)
            finished.append(context)
        term(context)

    monkeypatch.setattr(zmq.Context, "term", stuck)
    async with room_with(Spy(), zmq={"key": zmq.auth.create_certificates(tmp_path, "server")[1], "clients": tmp_path}):
        pass
    assert not finished
    release.set()


async def test_a_port_in_use_is_refused_and_leaves_no_recording(tmp_path):
    async with room_with(Spy()) as room:
        with pytest.raises(Refusal, match=f"{room.sources[0]}: cannot listen there: Address already in use"):
            async with room_with(Spy(), source=room.sources[0], record=tmp_path / "new.mcap"):
                pass
    assert not list(tmp_path.iterdir())


async def test_an_overlay_is_published_before_the_tracker_learns_even_with_a_trace_waiting(monkeypatch):
    monkeypatch.setattr("guidance.server.relay.LONGEST_PUBLISHING_S", 30)
    states = []

    class Learning(Spy):
        def settle(self):
            if self.tracked:
                states.append(room.status()["state"])

    async with room_with(Learning()) as room:
        room.submit(next(noise_frames(1)))
        room.submit(Signal("ecg", np.zeros(1), np.zeros(1)))
        time.sleep(0.1)  # noqa: ASYNC251  # a busy event loop
        assert (await eventually(lambda: states))[0] == "tracking"

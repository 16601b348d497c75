import asyncio
import os
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.service.processes import IGTL, ZMQ, descriptors, free_port
from benchmarks.service.standin import noise_frames
from guidance.errors import Refusal
from guidance.messages import NewRun, Signal
from simulators.carm import play
from simulators.faults import FAULTS, with_faults
from tests.server.rig import Spy, dialled, eventually, listening, room_with


@pytest.mark.parametrize("source", [ZMQ, IGTL])
async def test_the_next_good_run_is_tracked_after_each_fault(source):
    frames, good = list(noise_frames(12, (128, 128))), list(noise_frames(3, seed=1))
    async with room_with(spy := Spy(), source=source) as room, listening(room.published[0]) as heard:
        for name in FAULTS:
            script = list(with_faults(frames, [name], every=4))
            assert script != frames
            await asyncio.to_thread(play, script, room.sources[0], 100)
            heard.clear()
            spy.tracked.clear()
            await asyncio.to_thread(play, [replace(f, time_s=f.time_s + 50) for f in good], room.sources[0], 10)
            await eventually(lambda: any(abs(each["time_s"] - 50 - 2 / 15) < 1e-6 for each in heard.of("overlay")))
            assert np.array_equal(spy.tracked[-1][0].pixels, good[2].pixels)
            assert heard.of("overlay")[-1]["live"]
    assert room.status()["late"]


@pytest.mark.parametrize("scheme", ["zmq", "igtl-listen", "igtl"])
async def test_the_c_arm_sends_both_planes_with_their_geometry_r_waves_and_ecg(scheme):
    a, b = (
        replace(next(noise_frames(1, dtype="uint16", seed=view)), time_s=0.25, view=view, views=2) for view in (0, 1)
    )
    a, b = replace(a, r_wave=True), replace(b, geometry=b.geometry.model_copy(update={"primary_deg": 60}))
    address = f"://127.0.0.1:{free_port()}"
    other_end = {"zmq": "zmq", "igtl": "igtl-listen", "igtl-listen": "igtl"}[scheme]
    async with room_with(spy := Spy(), source=scheme + address):
        script = [NewRun(), a, b, Signal("ecg", np.array([0.25]), np.array([1.5]))]
        assert await asyncio.to_thread(play, script, other_end + address) == 2
        ecg = await eventually(lambda: [each for each in spy.noticed if isinstance(each, Signal)])
    assert (ecg[0].kind, ecg[0].times_s[0], ecg[0].values[0]) == ("ecg", 0.25, 1.5)
    for sent, got in zip((a, b), spy.tracked[0], strict=True):
        assert (got.index, got.time_s, got.r_wave, got.geometry) == (0, 0.25, sent.r_wave, sent.geometry)
        assert np.array_equal(got.pixels, sent.pixels)


async def test_reconnections_leak_no_descriptor():
    async with room_with(Spy(), source=[ZMQ, IGTL], publish=[ZMQ, IGTL]) as room:

        async def visit():
            async with listening(room.published[0]), dialled(room.published[1]):
                for source in room.sources:
                    await asyncio.to_thread(play, noise_frames(2), source, 0)
            await eventually(lambda: room.status()["clients"] == 0)

        await visit()
        before = descriptors(os.getpid())
        for _ in range(10):
            await visit()
        await eventually(lambda: descriptors(os.getpid()) <= before)


def test_an_unknown_fault_is_refused_with_the_known_ones():
    with pytest.raises(Refusal, match="drops, duplicates"):
        with_faults([], ["gremlins"])

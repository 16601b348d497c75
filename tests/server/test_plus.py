import numpy as np
import pytest

from benchmarks.service.standin import noise_frames
from guidance.errors import Refusal
from guidance.wire.igtl.framing import Packet
from guidance.wire.igtl.source import Source
from tests.server.plus import RF_REAL, UTC_S, Plus, tracked_frame
from tests.server.rig import Spy, eventually, room_with

PIXELS = next(noise_frames(1)).pixels


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("kind", ["IMAGE", "TRACKEDFRAME"])
async def test_live_angles_arrive_with_each_frame_on_every_connection(kind, dtype):
    plus, frames = Plus(kind), list(noise_frames(4, dtype=dtype))
    async with plus.serving() as url, room_with(spy := Spy(), source=url) as room:
        for connections, pair in enumerate((frames[:2], frames[2:]), start=1):
            await eventually(lambda count=connections: plus.heard == ["STATUS"] * count)
            for frame in pair:
                plus.send(frame.pixels, frame.time_s, {"PositionerPrimaryAngle": str(10 + frame.index)})
                await eventually(lambda index=frame.index: spy.tracked[index:])
            plus.writer.close()
    for sent, (got,) in zip(frames, spy.tracked, strict=True):
        assert (got.geometry.primary_deg, got.geometry_carried) == (10 + sent.index, False)
        assert got.time_s - UTC_S == pytest.approx(sent.time_s, abs=1e-3)
        assert np.array_equal(got.pixels, sent.pixels)
    assert not room.status()["refused"]


@pytest.mark.parametrize("kind", ["USMESSAGE", "VIDEO"])
async def test_a_type_that_is_not_read_is_explained_once(kind):
    plus = Plus(kind)
    async with plus.serving() as url, room_with(spy := Spy(), source=url) as room:
        await eventually(lambda: plus.heard)
        for frame in noise_frames(5):
            plus.types = [kind, "IMAGE"] if frame.index == 4 else [kind]
            plus.send(frame.pixels, frame.time_s, {})
        await eventually(lambda: spy.tracked)
        assert room.status()["refused"] == 1
        assert room.status()["problem"].startswith(f"OpenIGTLink {kind}: ")
        assert "send IMAGE or TRACKEDFRAME" in room.status()["problem"]


def test_a_tracked_frame_may_be_in_colour():
    frame = Source().take(Packet("TRACKEDFRAME", "", tracked_frame(np.dstack([PIXELS] * 3), {})), 0)
    assert np.array_equal(frame.pixels, PIXELS)


BAD = {
    "RF data": tracked_frame(PIXELS, {}, RF_REAL),
    "holds no image": tracked_frame(PIXELS[:0, :0], {}),
    "bytes and holds": tracked_frame(PIXELS, {})[:-1],
    "XML is damaged": tracked_frame(PIXELS, {}, prologue="<"),
    "entities could expand": tracked_frame(PIXELS, {}, prologue='<!DOCTYPE a [<!ENTITY b "c">]>'),
    "primary_deg": tracked_frame(PIXELS, {"PrimaryAngle": "999"}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_tracked_frame_is_refused_by_name(cause):
    with pytest.raises(Refusal, match=f"TRACKEDFRAME: .*{cause}"):
        Source().take(Packet("TRACKEDFRAME", "", BAD[cause]), 0)

import errno
import resource
import threading
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.service.processes import ZMQ, standing_in
from benchmarks.service.standin import noise_frames
from guidance.errors import Refusal
from guidance.formats.packed import pack
from guidance.formats.recording import Recording, RecordingWriter
from guidance.formats.runs import read_runs
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, Reset, Signal
from guidance.pipeline.choices import Choices
from guidance.pipeline.offline import Study
from guidance.wire.commands import parse_command
from tests.server.rig import Pusher, Spy, eventually, listening, room_with


def indices(messages):
    return [message.index for message in messages if isinstance(message, Frame)]


async def test_it_holds_frames_skipped_frames_signals_commands_and_outputs(tmp_path):
    frames = [replace(frame, r_wave=frame.index == 2) for frame in noise_frames(5, dtype="uint16")]
    async with room_with(spy := Spy(), record=tmp_path / "a.mcap", ahead_ms=40) as room:
        spy.free.clear()
        room.submit(frames[0])
        await eventually(lambda: spy.tracked)
        for message in (*frames[1:], Signal("ecg", np.arange(3.0), np.ones(3))):
            room.submit(message)
        spy.free.set()
        await room.command(parse_command({"command": "choose_tree", "side": "right"}))
    recording = Recording(tmp_path / "a.mcap")
    assert (recording.frames, recording.settings["ahead_ms"]) == (2, 40)
    assert indices(recording.messages()) == [0, 4]
    assert [each.kind for each in recording.messages() if isinstance(each, Signal)] == ["r_wave", "ecg"]
    sent = [each for each in recording.sent() if isinstance(each, Frame)]
    assert [(each.index, each.r_wave, each.geometry) for each in sent] == [
        (f.index, f.r_wave, f.geometry) for f in frames
    ]
    assert np.array_equal([each.pixels for each in sent], [each.pixels for each in frames])
    assert [each["frame"] for each in recording.records(["overlay"])] == [0, 4]
    assert [each["id"] for each in recording.records(["anatomy"])] == ["stand-in"]
    assert list(recording.records(["commands"])) == [{"command": "choose_tree", "side": "right"}]
    assert (tmp_path / "a.mcap").stat().st_mode & 0o077 == 0


async def test_a_recording_started_in_mid_case_has_the_anatomy_and_a_name_of_its_own(tmp_path):
    frames = noise_frames(3)
    async with room_with(Spy(), recordings=tmp_path) as room:
        room.submit(Reset())
        for name in ("start_recording", "stop_recording") * 2:
            assert await room.command(parse_command({"command": name})) is None
            assert room.status()["recording"] == (name == "start_recording")
            if name == "start_recording":
                room.submit(next(frames))
    recordings = [Recording(path) for path in tmp_path.iterdir()]
    assert sorted(indices(each.messages()) for each in recordings) == [[0], [1]]
    assert all(next(each.records(["anatomy", "overlay"]))["type"] == "anatomy" for each in recordings)


async def test_masked_text_is_never_recorded(tmp_path):
    frame = next(noise_frames(1, (100, 120)))
    frame.pixels[:] //= 2
    frame.pixels[5:10, 30:60] = 255
    grabber = {"size_px": [120, 100], "crop": [20, 0, 100, 100], "masks": [[28, 3, 40, 10]]}
    async with room_with(Spy(), record=tmp_path / "a.mcap", grabber=grabber) as room:
        room.submit(frame)
    (recorded,) = [each for each in Recording(tmp_path / "a.mcap").sent() if isinstance(each, Frame)]
    assert recorded.pixels.shape == (100, 100)
    assert recorded.pixels.max() < 128


async def test_geometry_files_reach_every_recording_and_every_view(tmp_path):
    async with room_with(Spy(), record=(path := tmp_path / "a.mcap")) as room:
        for view, frame in enumerate(noise_frames(2)):
            room.submit(replace(frame, index=0, time_s=0, view=view, views=2))
    replayed = read_runs([path, path], geometry=[Geometry(primary_deg=1), Geometry(primary_deg=2)])
    assert [each.geometry.primary_deg for each in replayed if isinstance(each, Frame)] == [1, 1, 2, 2]
    with pytest.raises(Refusal, match="its own timing"):
        read_runs([path], fps=30)

    (tmp_path / "all.json").write_text('{"pixel_mm": 0.5}')
    (*_, last) = Study([path], Choices(geometry=tmp_path / "all.json"))
    assert [view.geometry.pixel_mm for view in last.views] == [(0.5, 0.5)] * 2


def test_an_existing_file_is_never_overwritten(tmp_path):
    (path := tmp_path / "a.mcap").write_text("precious")
    with pytest.raises(Refusal, match="never overwrites"):
        room_with(Spy(), record=path)
    with pytest.raises(FileExistsError):
        RecordingWriter(path, {})
    with pytest.raises(Refusal, match="not a recording"):
        Recording(path)
    assert path.read_text() == "precious"


async def test_it_opens_after_a_kill_and_a_disk_that_fills_stops_only_the_recording(tmp_path):
    path, frames = tmp_path / "a.mcap", noise_frames(10**4)
    with standing_in({"source": ZMQ, "publish": ZMQ, "record": path}) as served, Pusher(served.sources[0]) as pusher:
        async with listening(served.published[0]) as heard:

            async def send_one():
                await pusher.send(frame := next(frames))
                await heard.overlay(frame.index)

            for _ in range(5):
                await send_one()
            await eventually(lambda: indices(Recording(path).messages()) == [0, 1, 2, 3, 4])

            resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 1000,) * 2)
            while "recording has stopped" not in (heard.of("status")[-1]["problem"] or ""):
                await send_one()
            assert not heard.of("status")[-1]["recording"]
            await send_one()
            served.process.kill()
    assert Recording(path).frames is None
    assert indices(Recording(path).messages())[:5] == [0, 1, 2, 3, 4]


async def test_a_recording_that_cannot_start_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RecordingWriter, "flush", full)
    async with room_with(Spy(), recordings=tmp_path) as room, listening(room.published[0]) as heard:
        for _ in range(10):
            assert "No space left" in await room.command(parse_command({"command": "start_recording"}))
    assert not any(status["recording"] for status in heard.of("status"))
    with pytest.raises(Refusal, match="No space left"):
        async with room_with(Spy(), record=tmp_path / "a.mcap"):
            pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["deleted", "does not answer", "cannot be written"])
async def test_the_status_does_not_say_that_it_records_when_nothing_reaches_the_file(tmp_path, monkeypatch, fault):
    released = threading.Event()
    async with room_with(Spy(), record=tmp_path / "a.mcap") as room:
        assert room.status()["recording"]
        if fault == "deleted":
            (tmp_path / "a.mcap").unlink()
        elif fault == "does not answer":
            monkeypatch.setattr("guidance.server.recorder.STALL_S", 0.5)
            monkeypatch.setattr(RecordingWriter, "flush", lambda _: released.wait(30))
        else:
            monkeypatch.setattr(RecordingWriter, "flush", lambda _: 1 / 0)
        await eventually(lambda: fault in room.details.recording_fault)
        assert not room.status()["recording"]
        released.set()


async def test_a_disk_that_hangs_stops_the_recording_and_not_the_frames(tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(RecordingWriter, "write", lambda *_: released.wait(30))
    monkeypatch.setattr("guidance.server.recorder.MAX_BACKLOG_BYTES", 100_000)
    async with room_with(Spy(), record=tmp_path / "a.mcap") as room, listening(room.published[0]) as heard:
        for frame in noise_frames(20):
            room.submit(frame)
            await heard.overlay(frame.index)
        released.set()
    assert any("cannot keep up" in (status["problem"] or "") for status in heard.of("status"))


async def test_one_cut_short_anywhere_reads_as_far_as_it_goes_and_damage_is_refused(tmp_path):
    async with room_with(spy := Spy(), record=tmp_path / "a.mcap") as room:
        for frame in noise_frames(12, (512, 512)):
            room.submit(replace(frame, pixels=np.random.default_rng(frame.index).permuted(frame.pixels)))
            await eventually(lambda count=frame.index + 1: len(spy.tracked) == count)
    whole, counts = (tmp_path / "a.mcap").read_bytes(), []
    for length in np.linspace(400, len(whole) - 1, 12).astype(int):
        (tmp_path / "cut.mcap").write_bytes(whole[:length])
        read = indices(Recording(tmp_path / "cut.mcap").messages())
        assert read == list(range(len(read)))
        counts.append(len(read))
    assert counts == sorted(counts)
    assert (counts[0], counts[-1]) == (0, 12)

    middle = len(whole) // 2
    (tmp_path / "bad.mcap").write_bytes(whole[:middle] + bytes(50) + whole[middle + 50 :])
    with pytest.raises(Refusal, match=r"bad\.mcap: it is damaged"):
        list(Recording(tmp_path / "bad.mcap").messages())


def test_a_recording_of_format_1_is_read_and_a_later_one_is_refused(tmp_path, monkeypatch):
    for number in (1, 3):
        with monkeypatch.context() as patched:
            patched.setattr("guidance.formats.recording.FORMAT", number)
            writer = RecordingWriter(tmp_path / f"{number}.mcap", {})
        writer.write("frames", pack(next(noise_frames(1))), 0)
        writer.close()
    assert [frame.index for frame in Recording(tmp_path / "1.mcap").messages()] == [0]
    with pytest.raises(Refusal, match="format 3"):
        Recording(tmp_path / "3.mcap")

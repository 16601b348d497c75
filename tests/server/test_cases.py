"""One patient at a time: a case ends whole, and nothing that was meant for it touches the next."""

import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.service.standin import noise_frames
from guidance.formats.recording import Recording
from guidance.messages import Frame, LoadPatient, NewRun
from guidance.server.exposures import Exposures
from guidance.wire.commands import parse_command
from tests.server.rig import Spy, centrelines, eventually, listening, obey, room_with, small_tree


@pytest.fixture(autouse=True)
def any_rate(monkeypatch):
    monkeypatch.setattr("guidance.server.limits.COMMANDS_PER_S", 10_000)


def at(frame, index):
    return replace(frame, index=index, time_s=index / 15)


@pytest.mark.parametrize(
    "command",
    [
        {"command": "label", "text": "Roe"},
        {"command": "clear_patient"},
        {"command": "start_recording"},
        {"command": "choose_tree", "side": "left"},
        {"command": "set_geometry", "geometry": {"primary_deg": 1}},
        {"command": "mark_target", "anatomy": "stand-in", "branch": 0, "point": 0},
        {"command": "load_patient", "name": "a.vtp", "content": b""},
    ],
    ids=lambda command: command["command"],
)
async def test_a_command_for_one_case_does_not_act_on_the_next(command):
    async with room_with(spy := Spy()) as room:
        ending = room.command(parse_command({"command": "clear_patient"}))
        assert "has ended" in await room.command(parse_command(command | {"case": room.status()["case"]}))
        await ending
        assert room.status()["commands"] == 1 and not room.status()["recording"]
        room.submit(next(noise_frames(1)))
    assert spy.tracked[0][0].geometry.primary_deg == -30


async def test_a_target_is_a_point_of_the_present_anatomy():
    async with room_with(Spy()) as room:
        room.submit(next(noise_frames(1)))
        for anatomy, point, cause in (("stand-in", 5, "no such point"), ("another", 1, "has changed")):
            marking = {"command": "mark_target", "anatomy": anatomy, "branch": 0, "point": point}
            assert cause in await room.command(parse_command(marking))
        assert not room.details.marks


@pytest.mark.parametrize("standing", [False, True], ids=["on command", "with --record"])
async def test_whatever_is_done_no_recording_holds_two_cases_or_two_cts(tmp_path, standing):
    choose, cases = random.Random(3), {}
    frames = noise_frames(100, (128, 128))
    async with room_with(None, **{"record" if standing else "recordings": tmp_path}) as room:
        for step in range(60):
            before = room.status()
            match choose.choice(["ct", "ct", "frame", "frame", "clear_patient", "start_recording", "start_recording"]):
                case "ct":
                    room.submit(LoadPatient(small_tree(step)))
                case "frame":
                    room.submit(frame := next(frames))
                    cases[frame.index] = before["case"]
                case command:
                    await obey(room, command)
            await obey(room, "confirm")
            if room.status()["case"] != before["case"]:
                assert room.status()["recording"] == standing
    recordings = list(map(Recording, tmp_path.iterdir()))
    assert len(recordings) > 5
    for recording in recordings:
        messages = list(recording.messages())
        assert sum(isinstance(each, LoadPatient) and each.tree is not None for each in messages) <= 1
        of_frames = {cases[each.index] for each in messages if isinstance(each, Frame)}
        assert len(of_frames | {status["case"] for status in recording.records(["status"])}) == 1


@pytest.mark.parametrize(
    ("exposed", "options", "same"),
    [(False, {}, True), (False, {"label": "Doe"}, False), (True, {}, False), (True, {"same_patient": True}, True)],
)
async def test_a_ct_joins_the_case_that_awaits_it_and_otherwise_begins_the_next(tmp_path, exposed, options, same):
    async with room_with(None) as room:
        await obey(room, "label", text="Roe")
        first = room.status()["case"]
        if exposed:
            room.submit(next(noise_frames(1, (128, 128))))
        await obey(room, "load_patient", name="a.vtp", content=centrelines(tmp_path, small_tree()), **options)
        assert (room.status()["case"] == first, room.details.label == "Roe") == (same, same)


async def test_a_held_or_replayed_picture_of_the_last_case_is_neither_published_nor_recorded(tmp_path):
    *old, new = noise_frames(4)
    async with room_with(spy := Spy(), record=tmp_path / "a.mcap") as room, listening(room.published[0]) as heard:
        for frame in old:
            room.submit(frame)
            await obey(room, "confirm")
        for index in range(3, 15):
            if index in (3, 9):
                await obey(room, "clear_patient")
            room.submit(at(old[index % 3], index))
        await eventually(lambda: room.status()["withheld"])
        room.submit(NewRun())
        room.submit(at(old[-1], 15))
        room.submit(at(new, 16))
        assert (await heard.overlay(16))["run"] == 0
    assert [views[0].index for views in spy.tracked] == [0, 1, 2, 16]
    later = [each for name in ("a-2", "a-3") for each in Recording(tmp_path / f"{name}.mcap").sent()]
    assert [each.index for each in later if isinstance(each, Frame)] == [16]


def test_a_plane_that_is_still_held_is_blanked_and_a_file_played_again_is_let_in():
    a, b, c = noise_frames(3)
    exposures = Exposures()
    for first in (a, c):
        exposures.note([first, replace(b, view=1)])
    exposures = exposures.for_next_case()
    assert not exposures.admit([a, replace(b, view=1)])
    exposures.begin_run()
    again, held = exposures.admit([a, replace(b, view=1)])
    assert np.array_equal(again.pixels, a.pixels) and not held.pixels.any()


async def test_a_held_picture_does_not_end_a_pause(monkeypatch):
    held = next(noise_frames(1))
    async with room_with(Spy()) as room:
        room.submit(held)
        await obey(room, "label", text="Roe")
        monkeypatch.setattr("guidance.server.case.LONG_PAUSE_S", 0.5)
        times = iter(range(1, 10**6))
        await eventually(lambda: room.submit(at(held, next(times))) or not room.details.confirmed)


async def test_an_overlay_that_has_expired_is_counted_and_not_sent(monkeypatch):
    late, prompt = noise_frames(2)
    async with room_with(Spy()) as room, listening(room.published[0]) as heard:
        with monkeypatch.context() as patch:
            patch.setattr("guidance.server.broadcast.VALID_FOR_S", 0)
            room.submit(late)
            await eventually(lambda: room.status()["skipped"] == 1)
        room.submit(prompt)
        await heard.overlay(1)
    assert [overlay["frame"] for overlay in heard.of("overlay")] == [1]

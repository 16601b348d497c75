"""What a room keeps across a crash, and what it must not."""

import contextlib
import os
import time

import numpy as np
import pytest

from benchmarks.service.standin import noise_frames
from guidance.display.case import Details
from guidance.formats.packed import pack
from guidance.messages import ChooseTree, LoadPatient, Reset, Restore
from guidance.server.checkpoint import OFFERED_S, Checkpoint, Saved
from guidance.server.config import RoomConfig
from guidance.server.room import Room
from tests.server.rig import Spy, eventually, obey, room_with, small_tree


class Learner(Spy):
    def learnt(self):
        return {"beat": np.arange(3.0)}


@contextlib.asynccontextmanager
async def crashing(room, age_s=0):
    with contextlib.suppress(ZeroDivisionError):
        async with room:
            yield room
            await eventually((path := room.config.state / "room.case").exists)
            raise ZeroDivisionError
    os.utime(path, (time.time() - age_s,) * 2)


def restored(tracker):
    return [each.learnt["beat"].tolist() for each in tracker.noticed if isinstance(each, Restore)]


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())


async def test_what_was_learnt_comes_back_after_a_crash_and_not_after_a_clean_stop(tmp_path):
    async with crashing(room_with(Learner(), state=tmp_path)):
        pass
    for expected in ([[0, 1, 2]], []):
        async with room_with(tracker := Spy(), state=tmp_path):
            assert restored(tracker) == expected
    assert not list(tmp_path.iterdir())


async def test_the_whole_case_survives_one_crash_after_another(tmp_path):
    held = next(noise_frames(1))

    def restarted():
        return crashing(room_with(Spy(), state=tmp_path, recordings=tmp_path / "recordings"))

    async with restarted() as room:
        room.submit(held)
        await obey(room, "clear_patient")
        await obey(room, "label", text="Roe")
        await obey(room, "mark_target", anatomy="stand-in", branch=1, point=2)
        await obey(room, "choose_tree", side="left")
        await obey(room, "start_recording")
        before = room.details
    for _ in range(3):
        async with restarted() as room:
            kept = ("id", "label", "marks", "marked", "tree")
            assert [getattr(room.details, name) for name in kept] == [getattr(before, name) for name in kept]
            assert room.status()["recording"]
            room.submit(held)
            await eventually(lambda room=room: room.status()["withheld"])
    assert len(list((tmp_path / "recordings").iterdir())) == 4


async def test_a_room_that_records_every_case_does_so_after_a_crash_unless_it_was_told_to_stop(tmp_path):
    async with crashing(room_with(Spy(), state=tmp_path)):
        pass
    for expected in (True, False):
        async with crashing(room_with(Spy(), state=tmp_path, record=tmp_path)) as room:
            assert room.status()["recording"] == expected
            await obey(room, "stop_recording")


async def test_an_old_case_stays_on_offer_through_any_restarts_until_it_is_taken_up(tmp_path):
    async with crashing(room_with(Learner(), state=tmp_path), age_s=600) as room:
        await obey(room, "label", text="Roe")
    for age_s in (0, 600, 600):
        async with crashing(room_with(Learner(), state=tmp_path), age_s) as room:
            assert [offer["label"] for offer in room.details.offers] == ["Roe"]
    async with room_with(Spy(), state=tmp_path):
        pass
    async with room_with(tracker := Spy(), state=tmp_path) as room:
        assert (room.status()["offer"], restored(tracker), room.details.label) == (True, [], "")
        await obey(room, "resume")
        assert (room.status()["offer"], restored(tracker), room.details.label) == (False, [[0, 1, 2]], "Roe")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", ["discard", "clear_patient", "time"])
async def test_an_offer_that_ends_leaves_the_disk(tmp_path, ending):
    async with crashing(room_with(Spy(), state=tmp_path), OFFERED_S + 1 if ending == "time" else 600) as room:
        await obey(room, "label", text="Jane Roe")
    async with room_with(Spy(), state=tmp_path) as room:
        if ending != "time":
            assert b"Jane Roe" in stored(tmp_path)
            await obey(room, ending)
        assert not room.status()["offer"] and b"Jane Roe" not in stored(tmp_path)


async def test_a_room_restarted_with_another_patient_keeps_that_one(tmp_path):
    config = RoomConfig(state=tmp_path)
    async with crashing(Room(config, [LoadPatient(small_tree()), ChooseTree("left")])):
        pass
    async with Room(config, [LoadPatient(small_tree(9))]) as room:
        assert (room.status()["offer"], room.status()["tree"]) == (True, None)


async def test_a_patient_who_has_gone_is_not_brought_back_even_by_the_command_line(tmp_path):
    for commands in (1, 0):
        async with crashing(Room(RoomConfig(state=tmp_path), [LoadPatient(small_tree())])) as room:
            if room.status()["anatomy"]:
                await obey(room, "clear_patient")
            assert room.status()["commands"] == commands
            assert b"LCX" not in stored(tmp_path)


def test_a_checkpoint_that_is_being_written_goes_with_its_patient(tmp_path, monkeypatch):
    checkpoint, saved = Checkpoint(tmp_path, "room", []), Saved((Reset(),), Details(label="Jane Roe"))
    write = checkpoint.prepare(saved)
    checkpoint.remove()
    write()
    monkeypatch.setattr(os, "fsync", lambda _: checkpoint.remove())
    checkpoint.prepare(saved)()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["room.case", "room.case.partial", ".partial-0a1b2c3d.case", "room.12.offer"])
def test_a_checkpoint_that_was_cut_off_is_deleted(tmp_path, name):
    (tmp_path / name).write_bytes(pack({"label": "Jane Roe", "commands": [Reset()]})[:-3])
    (tmp_path / "other.case.partial").touch()
    assert Checkpoint(tmp_path, "room", []).recover() is None
    assert [path.name for path in tmp_path.iterdir()] == ["other.case.partial"]


async def test_a_checkpoint_of_format_1_is_taken_up_whole(tmp_path):
    commands = [Reset(), ChooseTree("right"), Restore({"beat": np.arange(3.0)})]
    (tmp_path / "room.case").write_bytes(pack({"version": "0.1.0", "commands": commands, "label": "Roe", "start": b""}))
    async with room_with(tracker := Spy(), state=tmp_path) as room:
        await obey(room, "resume")
        assert (room.details.label, room.status()["tree"], restored(tracker)) == ("Roe", "right", [[0, 1, 2]])

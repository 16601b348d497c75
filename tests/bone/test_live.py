import asyncio
from dataclasses import replace

import numpy as np
import pyigtl
import pytest

from guidance.bone.outlines import Outlines
from guidance.bone.tracker import BUDGET, BoneTracker
from guidance.errors import Refusal
from guidance.formats.meshes import write_mesh
from guidance.messages import Frame, Reset, Restore
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.live import open_tracker
from guidance.pipeline.offline import steps
from guidance.pipeline.session import Session
from guidance.server.config import configure
from guidance.wire.records import to_json
from tests.bone.support import KNEE, error_mm, images, known, model, rough
from tests.server.rig import Room


def play(session, frames):
    messages = [
        Frame(frame, frame / 15, pixels, KNEE.geometries[view], view, 2)
        for frame in frames
        for view, pixels in enumerate(images(frame))
    ]
    return [step.record for step in steps(session, messages)]


def test_two_bones_are_searched_for_in_slices_and_then_caught_up_on():
    starts = [rough(pose) for pose in KNEE.poses(2).values()]
    session = Session(tracker=BoneTracker([known(), known("tibia")], starts))
    anatomy, first, *_, last = play(session, range(2, 30))
    assert anatomy["source"] == "bone"
    assert (first["state"], first["views"], first["reliability"]) == ("searching", [], 0)
    assert last["state"] == "tracking" and last["reliability"] > 0.9 and to_json(last)
    for index, bone in enumerate(last["bones"]):
        mesh, pose = KNEE.meshes[bone["name"]], KNEE.poses(29)[bone["name"]]
        assert error_mm(mesh, pose, mesh, bone["world_from_bone"]) < 0.4
        drawn = np.vstack([line["points_px"] for line in last["views"][1]["branches"] if line["branch"] == index])
        true = KNEE.cameras[1].project(mesh.moved(pose).vertices_mm)
        assert len(drawn) > 80 and np.linalg.norm(drawn[:, None] - true, axis=2).min(axis=1).mean() < 1
    assert last["kinematics"]["tibia_flexion_deg"] == pytest.approx(KNEE.flexion_deg(29), abs=3)
    assert 1 < last["kinematics"]["tibia_medial_space_mm"] < 9
    session.handle(Reset())
    assert play(session, [30])[-1]["state"] == "searching"


def test_a_known_bone_is_drawn_within_eight_frames_of_a_rough_start():
    session = Session(tracker=BoneTracker([known()], [rough(KNEE.poses(2)["femur"])]))
    assert play(session, range(2, 10))[-1]["reliability"] > 0.9


def test_one_view_is_drawn_though_its_depth_is_unsure():
    tracker = BoneTracker([known()], [KNEE.poses(2)["femur"]])
    *_, last = (tracker.track([Frame(frame, 0.0, images(frame)[0], KNEE.geometries[0])]) for frame in range(2, 12))
    assert last["state"] == "tracking" and "do not fix" in last["reason"]


def test_an_outline_that_is_probably_wrong_is_withdrawn_while_the_bone_is_still_followed(monkeypatch):
    session = Session(tracker=BoneTracker([known()], [KNEE.poses(2)["femur"]]))
    assert play(session, range(2, 12))[-1]["state"] == "tracking"
    with monkeypatch.context() as patch:
        patch.setattr("guidance.bone.reliability.AGREEMENT_IF_RIGID", 1.1)
        (doubted,) = play(session, [12])
    assert (doubted["state"], doubted["views"]) == ("lost", []) and "off the edges" in doubted["reason"]
    assert play(session, [13])[-1]["reliability"] > 0.9


def test_a_learnt_shape_survives_a_restart():
    first = Session(tracker=BoneTracker([model()], [rough(KNEE.poses(2)["femur"])]))
    assert play(first, range(2, 32))[-1]["state"] == "tracking"
    second = Session(tracker=BoneTracker([model()]))
    second.handle(Restore(first.learnt()))
    assert play(second, range(32, 40))[-1]["reliability"] > 0.9
    np.testing.assert_allclose(second.learnt()["shared0"][:5], first.learnt()["shared0"][:5], atol=0.4)


def test_the_endless_knee_is_never_taken_for_a_replay():
    frames = replace(KNEE, period=2).frames(4)
    overlays = [
        step.record
        for step in steps(Session(tracker=BoneTracker([known()], [KNEE.poses(0)["femur"]])), frames)
        if step.views
    ]
    assert [overlay["live"] for overlay in overlays] == [True] * 4


def test_one_view_with_no_start_is_refused():
    with pytest.raises(Refusal, match="--start"):
        Session(tracker=BoneTracker([known()])).handle(Frame(0, 0.0, images(2)[0], KNEE.geometries[0]))


def test_serve_publishes_a_transform_for_each_bone(tmp_path):
    async def scene():
        config = configure({"source": "zmq://127.0.0.1:0", "publish": "igtl-listen://127.0.0.1:0"})
        async with Room(config, tracker=open_tracker(choices)) as room:
            client = pyigtl.OpenIGTLinkClient("127.0.0.1", room.published[0].port)
            try:
                for frame in range(40):  # the same moment of each landing, under fresh noise
                    for view, pixels in enumerate(images(2 + frame * KNEE.period)):
                        room.submit(Frame(frame, frame / 15, pixels, KNEE.geometries[view], view, 2))
                    await asyncio.to_thread(client.wait_for_message, "Guidance", 60)
                    latest = {message.device_name: message for message in client.get_latest_messages()}
                    if {"femur", "tibia"} <= set(latest):
                        return latest
            finally:
                await asyncio.to_thread(client.stop)

    ras = np.diag([-1, -1, 1, 1])
    for name, pose in KNEE.poses(2).items():
        write_mesh(tmp_path / f"{name}.ply", KNEE.meshes[name])
        np.savetxt(tmp_path / f"{name}.txt", rough(pose))
    named = {
        option: [f"{name}={tmp_path / name}.{suffix}" for name in KNEE.meshes]
        for option, suffix in (("mesh", "ply"), ("start", "txt"))
    }
    choices = BoneChoices.parse(named)
    messages = asyncio.run(scene())
    for name, pose in KNEE.poses(2).items():
        assert error_mm(KNEE.meshes[name], pose, KNEE.meshes[name], ras @ messages[name].matrix @ ras) < 0.5


def test_no_frame_bears_much_of_a_search(monkeypatch):
    rounds, match = [], Outlines.match
    monkeypatch.setattr(Outlines, "match", lambda *arguments: (rounds.append(1), match(*arguments)))
    session, counts = Session(tracker=BoneTracker([model()], [rough(KNEE.poses(2)["femur"])])), []
    for frame in range(2, 32):
        last = play(session, [frame])[-1]
        counts.append(len(rounds))
    assert last["state"] == "tracking" and len(rounds) > 8 * BUDGET
    assert np.diff(counts, prepend=0).max() <= 2 * BUDGET  # 14 rounds, of about 2 ms


def test_a_bone_that_stops_dead_is_drawn_in_that_very_frame():
    session = Session(tracker=BoneTracker([known()], [KNEE.poses(2)["femur"]]))
    play(session, range(2, 12))
    for index, frame in enumerate([14, 18, 22, 22 + KNEE.period], 12):
        for view, pixels in enumerate(images(frame)):
            records = session.handle(Frame(index, index / 15, pixels, KNEE.geometries[view], view, 2))
    mesh, pose = KNEE.meshes["femur"], KNEE.poses(22)["femur"]
    assert error_mm(mesh, pose, mesh, records[-1]["bones"][0]["world_from_bone"]) < 0.4


@pytest.mark.parametrize(
    "spoil",
    [np.zeros_like, lambda pixels: np.full_like(pixels, 255), lambda pixels: pixels[:64].copy(), np.flipud],
    ids=["black", "white", "a strip", "upside down"],
)
def test_spoilt_frames_are_not_trusted_and_the_bone_is_found_again(spoil):
    tracker = BoneTracker([known()], [KNEE.poses(2)["femur"]])

    def track(frame, change=np.asarray):
        views = enumerate(images(frame))
        return tracker.track(
            [Frame(frame, 0.0, change(pixels), KNEE.geometries[view], view, 2) for view, pixels in views]
        )

    assert [track(frame) for frame in range(2, 12)][-1]["reliability"] > 0.9
    assert track(12, spoil)["reliability"] < 0.5
    assert any(track(13)["reliability"] > 0.9 for _ in range(60))


def test_pixels_that_would_make_the_picture_metres_wide_are_refused():
    geometries = [geometry.model_copy(update={"pixel_mm": (5.0, 5.0)}) for geometry in KNEE.geometries]
    with pytest.raises(Refusal, match=r"14\d\d mm wide"):
        BoneTracker([known()]).track([Frame(0, 0.0, images(2)[view], geometries[view], view, 2) for view in range(2)])

import numpy as np
import pytest

from guidance.bone.tracker import BoneTracker
from guidance.errors import Refusal
from guidance.messages import Frame, Reset, Restore
from guidance.pipeline.offline import steps
from guidance.pipeline.session import Session
from guidance.wire.records import to_json
from tests.bone.support import KNEE, error_mm, images, known, model, rough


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
    anatomy, first, *_, last = play(session, range(2, 12))
    assert anatomy["source"] == "bone"
    assert (first["state"], first["views"], first["reliability"]) == ("searching", [], 0)
    assert last["state"] == "tracking" and last["reliability"] > 0.9 and to_json(last)
    for index, bone in enumerate(last["bones"]):
        mesh, pose = KNEE.meshes[bone["name"]], KNEE.poses(11)[bone["name"]]
        assert error_mm(mesh, pose, mesh, bone["world_from_bone"]) < 0.4
        drawn = np.vstack([line["points_px"] for line in last["views"][1]["branches"] if line["branch"] == index])
        true = KNEE.cameras[1].project(mesh.moved(pose).vertices_mm)
        assert len(drawn) > 80 and np.linalg.norm(drawn[:, None] - true, axis=2).min(axis=1).mean() < 1
    session.handle(Reset())
    assert play(session, [12])[-1]["state"] == "searching"


def test_a_learnt_shape_survives_a_restart():
    first = Session(tracker=BoneTracker([model()], [rough(KNEE.poses(2)["femur"])]))
    assert play(first, range(2, 13))[-1]["state"] == "tracking"
    second = Session(tracker=BoneTracker([model()]))
    second.handle(Restore(first.learnt()))
    assert play(second, range(13, 17))[-1]["reliability"] > 0.9
    np.testing.assert_allclose(second.learnt()["shared0"][:5], first.learnt()["shared0"][:5], atol=0.4)


def test_one_view_with_no_start_is_refused():
    with pytest.raises(Refusal, match="--start"):
        Session(tracker=BoneTracker([known()])).handle(Frame(0, 0.0, images(2)[0], KNEE.geometries[0]))

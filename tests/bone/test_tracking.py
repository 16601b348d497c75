import numpy as np
import pytest
from scipy.spatial import KDTree

from guidance.bone.measures import measure
from guidance.bone.shape import Bone
from guidance.geometry.pose import invert, rigid, transform
from guidance.geometry.surface import Surface
from guidance.imaging.edges import find_edges
from simulators.bone.radiograph import Body, detected, exposure
from simulators.bone.scenes import Hip
from tests.bone.support import KNEE, error_mm, images, knee_errors_mm, known, model, rough, track

LANDING = range(2, 12)


def start(frame, name="femur"):
    return rough(KNEE.poses(frame)[name])


def test_edges_ignore_gain_and_the_border_of_the_field():
    eight = find_edges(images(2)[0], 0.6)
    twelve = find_edges(images(2)[0].astype(np.uint16) * 16 + 100, 0.6)
    np.testing.assert_allclose(twelve.gradient, eight.gradient, atol=0.05)
    rows, columns = np.nonzero(eight.field)
    assert 175 < np.hypot(rows - 191.5, columns - 191.5).max() < 190
    noise = np.random.default_rng(0).normal(128, 9, (256, 256)).astype(np.uint8)
    assert find_edges(noise, 0.5).gradient[20:-20, 20:-20].std() == pytest.approx(1, abs=0.15)


def test_a_still_knee_is_found_unaided_and_its_error_bars_hold():
    (found,) = track([model()], [None], [images(20)])
    assert knee_errors_mm(found, [20])[0] < 1.0
    assert found.reliabilities[0] > 0.8
    mesh = found.bone.mesh
    near = mesh.vertices_mm[:, 2] < 90
    truth = Surface(KNEE.meshes["femur"].moved(invert(found.poses[0]) @ KNEE.poses(20)["femur"]))
    assert (truth.distance_mm(mesh.vertices_mm[near]) < found.error95_mm[near]).mean() > 0.88


def test_a_hip_is_found_unaided_and_measured():
    hip = Hip(seed=8, size_px=384)
    (found,) = track([model("proximal_femur")], [None], [hip.images()], hip.cameras)
    pose = hip.poses()["femur"]
    assert error_mm(hip.meshes["femur"], pose, found.bone.mesh, found.poses[0]) < 1.3
    values, true = measure(found.bone.mesh).values, measure(hip.meshes["femur"]).values
    assert np.linalg.norm(transform(found.poses[0], np.array(values["head_centre_mm"])) - pose[:3, 3]) < 1.5
    assert values["neck_shaft_deg"] == pytest.approx(true["neck_shaft_deg"], abs=4)


def test_femur_and_tibia_keep_their_own_edges_through_a_landing():
    tracks = track([known(), known("tibia")], [start(2), start(2, "tibia")], map(images, LANDING))
    for found in tracks:
        assert knee_errors_mm(found, LANDING, found.bone.name).max() < 0.35
        assert found.reliabilities.min() > 0.9


def test_a_bone_that_vanishes_is_lost_and_then_found_again():
    blank = [np.random.default_rng(view).normal(120, 4, (384, 384)).astype(np.uint8) for view in range(2)]
    frames = [2, 3, 4, 4, 4, 4, 9, 10, 11]
    (found,) = track([known()], [start(2)], [blank if 2 < at < 6 else images(frame) for at, frame in enumerate(frames)])
    assert found.placed == [0, 1, 2, 6, 7, 8]
    assert found.reliabilities[3:6].max() < 0.05
    assert knee_errors_mm(found, frames)[found.placed].max() < 0.35


def test_a_black_view_gives_no_confidence_and_is_named():
    (found,) = track([known()], [start(2)], [(images(2)[0], np.zeros((384, 384), np.uint8))])
    assert found.reliabilities[0] < 0.05
    assert "view 2" in found.verdicts[0].reason


def test_one_view_tracks_within_its_plane_and_owns_up_to_its_depth():
    (found,) = track([known()], [start(2)], [images(frame)[:1] for frame in LANDING])
    camera, centre = KNEE.cameras[0], known().mesh.centre_mm
    for frame, pose in zip(LANDING, found.poses, strict=True):
        true, own = transform(KNEE.poses(frame)["femur"], centre), transform(pose, centre)
        assert np.linalg.norm(camera.project(true) - camera.project(own)) < 1.5
    assert not ((found.reliabilities > 0.9) & (knee_errors_mm(found, LANDING) > 2)).any()


def test_a_mesh_of_the_other_side_with_holes_is_mirrored():
    mesh = KNEE.meshes["femur"]
    holes = KDTree(mesh.vertices_mm[::900]).query(mesh.vertices_mm[mesh.faces[:, 0]])[0] < 4
    (found,) = track([Bone.known("femur", mesh.with_faces(~holes).mirrored())], [start(20)], [images(20)])
    assert found.bone.is_mirrored
    assert knee_errors_mm(found, [20])[0] < 0.6


def test_the_wrong_bone_is_never_reliable():
    shifted = rigid(np.zeros(3), np.array([35.0, 0, 60]))
    (found,) = track([model("proximal_femur")], [shifted], [images(frame) for frame in (2, 3, 4)])
    assert found.reliabilities.max() < 0.5


@pytest.mark.parametrize("seed", [0, 9])  # in which its mirror image has the higher score
def test_an_opaque_implant_is_placed_by_its_outer_outline(seed):
    mesh = KNEE.meshes["femur"]
    implant = mesh.with_faces(mesh.vertices_mm[mesh.faces, 2].max(axis=1) < 22).closed()
    pose, random = KNEE.poses(20)["femur"], np.random.default_rng(seed)
    pictures = [
        detected(exposure(camera, [(Body(implant, metal=True), pose)], [], random), random) // 2 + 60
        for camera in KNEE.cameras
    ]
    (found,) = track([Bone.known("implant", implant)], [rough(pose)], [pictures])
    assert error_mm(implant, pose, implant, found.poses[0]) < 0.4

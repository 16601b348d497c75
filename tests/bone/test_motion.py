import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from guidance.bone.joints import Skin, joint_motion, joint_space
from guidance.bone.measures import measure
from guidance.bone.smoothing import smooth
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import invert, rigid, rotation_vector, spread_directions, transform
from simulators.bone.anatomy import distal_femur, proximal_femur, tibia
from tests.bone.support import known

NOWHERE = np.zeros(3)


def test_smoothing_at_500_frames_a_second_halves_the_noise_and_keeps_an_impact():
    random, time_s, centre = np.random.default_rng(0), np.arange(130) / 500, known().mesh.centre_mm
    after_s = (time_s - 0.13).clip(0)
    height_mm, bend = 2000 * (0.13 - time_s).clip(0) - 100 * after_s, 8 * after_s
    true = np.array(
        [rigid(np.array([b, 0, 0]), np.array([0, 0, h]), centre) for h, b in zip(height_mm, bend, strict=True)]
    )
    noisy = np.array(
        [rigid(random.normal(0, 0.005, 3), random.normal(0, 0.15, 3), transform(pose, centre)) @ pose for pose in true]
    )
    smoothed = smooth(known(), noisy, np.tile(np.diag(np.repeat([0.15, 0.005], 3) ** -2), (130, 1, 1)))

    def errors(poses):
        gaps = [invert(own) @ pose for own, pose in zip(poses, true, strict=True)]
        return np.linalg.norm([[transform(gap, centre) - centre, rotation_vector(gap[:3, :3])] for gap in gaps], axis=2)

    assert (errors(smoothed).mean(axis=0) < 0.6 * errors(noisy).mean(axis=0)).all()
    assert errors(smoothed)[62:69, 0].max() < 0.4  # a tenth of the 4 mm that it was moving in each frame


@pytest.mark.parametrize("side", ["right", "left"])
def test_joint_motion_has_clinical_signs_on_both_sides(side):
    flexed, adducted, turned = (rigid(np.radians(turn), NOWHERE) for turn in ([40, 0, 0], [0, -5, 0], [0, 0, 12]))
    pose = flexed @ rigid(NOWHERE, np.array([-1.0, -3, 0])) @ adducted @ turned
    assert transform(flexed, np.array([0, 0, -1.0]))[1] > 0  # the foot goes back
    assert transform(adducted, np.array([0, 0, -1.0]))[0] > 0  # a right foot goes to the midline
    assert transform(turned, np.array([0, -1.0, 0]))[0] > 0  # and so do its toes
    mirror = np.diag([-1 if side == "left" else 1, 1, 1, 1])
    values = joint_motion((mirror @ pose @ mirror)[None], side)
    assert_allclose([value[0] for value in values.values()], [40, 5, 12, 1, 3, -np.sin(np.radians(5))], atol=1e-6)


def test_each_part_and_side_is_recognised_and_its_axes_move_with_it():
    tilt = rigid(np.array([0.1, -0.08, 0.1]), np.array([50.0, -20, 300]))
    for mesh, part in (
        (distal_femur(), "distal femur"),
        (proximal_femur(), "proximal femur"),
        (tibia(), "proximal tibia"),
    ):
        upright, moved = measure(mesh), measure(mesh.moved(tilt))
        assert upright.part == moved.part == part
        gap = invert(tilt @ upright.bone_from_anatomy) @ moved.bone_from_anatomy
        assert np.degrees(np.linalg.norm(rotation_vector(gap[:3, :3]))) < 3
        assert np.linalg.norm(gap[:3, 3]) < 1.5
        if "femur" in part:
            assert (upright.side, measure(mesh.mirrored()).side) == ("right", "left")
    assert measure(proximal_femur()).values["head_radius_mm"] == pytest.approx(23, abs=0.3)


def test_joint_space_follows_a_distraction():
    poses = np.array([rigid(NOWHERE, np.array([0, 0, -drop])) for drop in (0.0, 3.0)])
    spaces = joint_space(Skin(distal_femur()), tibia(), measure(tibia()), poses, "right")
    for before, after in spaces.values():
        assert 3 < before < 9
        assert after - before == pytest.approx(3, abs=0.3)


def test_a_skin_gives_the_signed_gap_to_a_coarse_mesh():
    ball = trimesh.creation.icosphere(3, 20)  # with edges of about 3 mm
    skin, directions = Skin(Mesh(np.array(ball.vertices), np.array(ball.faces))), spread_directions(200)
    for gap_mm in (-2.0, 0.5, 6.0):
        assert_allclose(skin.gaps_mm((20 + gap_mm) * directions), gap_mm, atol=0.1)


@pytest.mark.parametrize("towards_cut", [1, -1])
def test_a_shaft_with_no_condyles_or_plateau_is_given_no_anatomy(towards_cut):
    capsule = trimesh.creation.capsule(120, 14)
    rod = Mesh(np.array(capsule.vertices), np.array(capsule.faces)).subdivided(3)
    found = measure(rod.with_faces((towards_cut * rod.vertices_mm[rod.faces, 2]).max(axis=1) < 30))
    assert (found.part, found.side, found.values) == ("other", None, {})


@pytest.mark.parametrize("turn_deg", [-35, 35])
def test_a_knee_that_lay_turned_in_the_scanner_has_the_same_axes(turn_deg):
    turn = rigid(np.radians([0, 0, turn_deg]), np.zeros(3))
    turned = measure(distal_femur().moved(turn)).bone_from_anatomy
    np.testing.assert_allclose(turned, turn @ measure(distal_femur()).bone_from_anatomy, atol=1e-3)

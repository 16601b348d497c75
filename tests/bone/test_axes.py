"""A bone's anatomical axes, and so the signs of its motion, do not depend on the axes in which its mesh was saved."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from guidance.bone.kinematics import facing_alike
from guidance.bone.measures import Measures, measure, measure_together
from guidance.geometry.pose import rigid
from simulators.bone import anatomy

TURNS = {
    "RAS": [0, 0, np.pi],
    "sideways": [0, 0, np.pi / 2],
    "y up": [-np.pi / 2, 0, 0],
    "upside down": [0, np.pi, 0],
    "anyhow": [1.0, 2.0, 0.4],
}


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("part", ["distal_femur", "proximal_femur", "tibia"])
def test_a_bone_shows_its_own_axes(part, left, turn):
    mesh = getattr(anatomy, part)(1)
    mesh, saved_from_lps = mesh.mirrored() if left else mesh, rigid(np.array(TURNS[turn], float), np.zeros(3))
    beside = [anatomy.distal_femur(1)] if part == "tibia" else []  # which shows a tibia its way up
    found, *_ = measure_together([each.moved(saved_from_lps) for each in (mesh, *beside)])
    wanted = measure(mesh).turned(saved_from_lps)
    assert (found.part, found.side) == (wanted.part, None if part == "tibia" else "left" if left else "right")
    assert_allclose(found.bone_from_anatomy[:3, :3], wanted.bone_from_anatomy[:3, :3], atol=0.04)
    assert_allclose(found.values.get("head_centre_mm", 0), wanted.values.get("head_centre_mm", 0), atol=0.5)


@pytest.mark.parametrize("turn", ["RAS", None])
def test_an_implant_faces_the_way_that_the_femur_above_it_does(turn):
    bent = rigid(np.radians([100, 0, 0]), np.zeros(3))
    saved = rigid(np.array(TURNS.get(turn, [0, 0, 0]), float), np.zeros(3))
    implant = SimpleNamespace(poses=(bent @ saved)[None], placed=[0]), Measures("other", np.eye(4))
    femur = SimpleNamespace(poses=np.eye(4)[None], placed=[0]), Measures("distal femur", np.eye(4), "right")
    (track, measures), _ = facing_alike([implant, femur])
    assert_allclose(track.poses[0] @ measures.bone_from_anatomy, bent, atol=1e-9)

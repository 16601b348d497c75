import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from guidance.errors import Refusal
from guidance.geometry.correspondence import correspond
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import best_fit, invert, rigid, transform
from guidance.geometry.surface import Surface
from guidance.geometry.thickness import thickness_map
from guidance.pipeline.threads import one_thread
from simulators.bone.anatomy import distal_femur, proximal_femur
from tests.bone.support import KNEE


def mesh_of(shape):
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


@pytest.mark.parametrize("seed", range(4))
def test_poses_agree_with_scipy_and_are_recovered_from_points(seed):
    random = np.random.default_rng(seed)
    turn, points = random.normal(size=3), random.normal(0, 30, (20, 3))
    pose = rigid(turn, random.normal(0, 50, 3), points[0])
    assert_allclose(pose[:3, :3], Rotation.from_rotvec(turn).as_matrix(), atol=1e-9)
    assert_allclose(invert(pose) @ pose, np.eye(4), atol=1e-9)
    assert_allclose(best_fit(points, transform(pose, points)), pose, atol=1e-8)
    assert_allclose(
        transform(best_fit(points, 1.3 * transform(pose, points), scale=True), points), 1.3 * transform(pose, points)
    )


def test_subdividing_a_box_keeps_it_closed_and_the_same_size():
    fine = mesh_of(trimesh.creation.box([40, 9, 3])).subdivided(2.0)
    assert not fine.rim.any()
    assert fine.graph.max() <= 2.0 + 1e-6
    assert trimesh.Trimesh(fine.vertices_mm, fine.faces).volume == pytest.approx(40 * 9 * 3)


def test_a_cut_is_opened_and_can_be_spanned_again_but_a_round_end_is_left():
    femur = distal_femur()
    opened = femur.without_cuts()
    assert opened.vertices_mm[opened.rim, 2].min() > femur.vertices_mm[:, 2].max() - 4
    assert np.abs(opened.closed().face_vectors_mm2.sum(axis=0)).max() < 1e-6
    ball = mesh_of(trimesh.creation.icosphere(3, 20))
    assert ball.without_cuts() is ball


def test_a_mesh_that_moves_keeps_its_tables_and_not_its_normals():
    mesh, turn = mesh_of(trimesh.creation.box()), rigid(np.array([1.0, 0, 0]), np.zeros(3))
    edges, normals = mesh.edges, mesh.normals
    assert mesh.moved(turn).edges is edges
    assert_allclose(mesh.moved(turn).normals, transform(turn, normals), atol=1e-9)


def test_resampling_is_even_and_stays_on_the_surface():
    coarse = distal_femur().resampled(1500)
    assert 1100 < len(coarse.vertices_mm) < 1900
    assert np.percentile(Surface(coarse).distance_mm(distal_femur().vertices_mm), 95) < 0.4


def test_thickness_through_a_ball_is_its_chord():
    ball, camera = mesh_of(trimesh.creation.icosphere(4, 30)), KNEE.cameras[0]
    thickness = thickness_map(ball.vertices_mm, ball.faces, camera.projection, camera.rows, camera.columns)
    away_mm = np.hypot(np.arange(384) - 191.5, 0.5) * camera.pixel_mm(np.zeros(3))
    clear = np.abs(away_mm - 30) > 2
    assert_allclose(thickness[191, clear], 2 * np.sqrt((900 - away_mm[clear] ** 2).clip(0)), atol=0.3)


def test_correspondence_across_sides_lengths_and_scanner_frames():
    scanner = rigid(np.array([1.0, 2.0, 0.4]), np.array([100.0, 4, -300]))
    meshes = [
        distal_femur(1),
        distal_femur(1, 110.0).mirrored().moved(scanner),
        distal_femur(2, 160.0),
        distal_femur(3),
    ]
    with one_thread():
        found = correspond(meshes, vertices=900)
    assert found.mirrored.tolist() == [False, True, False, False]
    assert found.residual_mm.max() < 0.5
    mean = found.shapes_mm.mean(axis=0)
    assert np.percentile(Surface(distal_femur()).distance_mm(mean[mean[:, 2] < 100]), 90) < 3  # in the meshes' frame
    one, same = found.shapes_mm[:2, mean[:, 2] < 80]
    assert np.linalg.norm(transform(best_fit(one, same), one) - same, axis=1).mean() < 1.0


def test_another_bone_or_another_unit_is_refused_by_name():
    femurs = [distal_femur(1), distal_femur(2)]
    with pytest.raises(Refusal, match=r"hip\.ply"), one_thread():
        correspond([*femurs, proximal_femur()], vertices=500, names=["a", "b", "hip.ply"])
    with pytest.raises(Refusal, match=r"cm\.ply: .*millimetres"):
        correspond([*femurs, Mesh(femurs[0].vertices_mm / 10, femurs[0].faces)], names=["a", "b", "cm.ply"])


def test_coarsening_keeps_a_mesh_closed_and_where_it_was():
    fine = distal_femur().subdivided(1.2)
    coarse = fine.coarsened(6000)
    assert 5000 < len(coarse.vertices_mm) < 7500 and not coarse.rim.any()
    assert np.percentile(Surface(fine).distance_mm(coarse.vertices_mm), 95) < 0.1


def test_a_fine_mesh_and_a_mirrored_one_give_the_shape_that_a_plain_one_does():
    plain = distal_femur(2)
    with one_thread():
        found = correspond(iter([plain, plain.subdivided(1.2), plain.mirrored()]), vertices=1300)
    assert found.mirrored.tolist() == [False, False, True]
    assert_allclose(found.shapes_mm[2], found.shapes_mm[0], atol=1e-3)
    assert Surface(plain).distance_mm(found.shapes_mm[1]).mean() < 0.1

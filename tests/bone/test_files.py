import json

import cv2
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from guidance.errors import Refusal
from guidance.formats.cameras import read_calibration
from guidance.formats.meshes import read_mesh, write_mesh
from guidance.formats.poses import read_poses
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import rigid
from guidance.pipeline.bones.building import build_model
from guidance.pipeline.bones.choices import BoneChoices
from tests.bone.support import KNEE, mayacam

BALL = trimesh.creation.icosphere(2, 20).apply_translation([30, 10, 5])
MESH = Mesh(np.array(BALL.vertices), np.array(BALL.faces))
CAMERA, POINTS = KNEE.cameras[0], np.random.default_rng(0).normal(0, 40, (9, 3))


def assert_is_the_ball(mesh, centre=(30, 10, 5)):
    assert len(mesh.vertices_mm) == len(MESH.vertices_mm)
    assert_allclose(mesh.normals, (mesh.vertices_mm - centre) / 20, atol=0.06)


@pytest.mark.parametrize("suffix", [".ply", ".STL", ".obj"])
def test_meshes_in_metres_and_inside_out_read_as_clean_ones(tmp_path, suffix):
    write_mesh(path := tmp_path / f"ball{suffix}", Mesh(MESH.vertices_mm / 1000, MESH.faces[:, ::-1]))
    notes = []
    assert_is_the_ball(read_mesh(path, report=notes.append))
    assert "metres" in notes[0]


def test_legacy_vtk_and_its_ras_mark(tmp_path):
    points = "\n".join(" ".join(map(str, point)) for point in MESH.vertices_mm.tolist())
    faces = "\n".join(f"3 {a} {b} {c}" for a, b, c in MESH.faces)
    (path := tmp_path / "ball.vtk").write_text(
        f"# vtk DataFile Version 4.2\n3D Slicer output. SPACE=RAS\nASCII\nDATASET POLYDATA\n"
        f"POINTS {len(MESH.vertices_mm)} float\n{points}\nPOLYGONS {len(MESH.faces)} {4 * len(MESH.faces)}\n{faces}\n"
    )
    assert_is_the_ball(read_mesh(path), (-30, -10, 5))
    assert_is_the_ball(read_mesh(path, "LPS"))


@pytest.mark.parametrize("name", ["junk.ply", "junk.stl", "junk.obj", "junk.vtk", "junk.txt"])
@pytest.mark.parametrize("content", [b"", b"ply\nformat ascii 1.0\nelement vertex 9\n\xff\x00"])
def test_what_is_no_mesh_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Refusal, match=name):
        read_mesh(tmp_path / name)


@pytest.mark.parametrize(
    ("suffix", "encoding"), [("ply", "ascii"), ("ply", "binary"), ("stl_ascii", None), ("stl", None)]
)
def test_a_mesh_that_is_cut_short_is_refused(tmp_path, suffix, encoding):
    data = BALL.export(file_type=suffix, **{"encoding": encoding} if encoding else {})
    data = data.encode() if isinstance(data, str) else data
    (path := tmp_path / f"ball.{suffix[:3]}").write_bytes(data[: data.rfind(b"\n", 0, int(0.9 * len(data))) + 1])
    with pytest.raises(Refusal, match="ball"):
        read_mesh(path)


@pytest.mark.parametrize("scale", [0.1, 20])
def test_a_size_that_no_bone_has_is_refused(tmp_path, scale):
    write_mesh(path := tmp_path / "ball.ply", Mesh(scale * MESH.vertices_mm, MESH.faces))
    with pytest.raises(Refusal, match=r"ball\.ply: .*save it in millimetres"):
        build_model([path] * 3, tmp_path / "model.npz")


@pytest.mark.parametrize(
    "meshes", [["right_distal_femur_bone=a.stl"], ["fémur=a.stl"], [f"right_distal_femur_bone_{n}.stl" for n in "ab"]]
)
def test_a_name_that_cannot_be_used_is_refused_with_the_limit(meshes):
    with pytest.raises(Refusal, match=" 20 "):
        BoneChoices.parse({"mesh": meshes})


def test_every_form_of_a_camera_projects_alike(tmp_path):
    forms = {
        "matrix.json": json.dumps({"size": [384, 384], "projection": (7 * CAMERA.projection).tolist()}),
        "angles.json": json.dumps({"size": [384, 384], **KNEE.geometries[0].as_map()}),
        "MayaCam1.txt": mayacam(CAMERA),
        "windows.txt": "\ufeff" + mayacam(CAMERA).title().replace("\n", "\r\n").replace(",", ", "),
    }
    for name, text in forms.items():
        (tmp_path / name).write_bytes(text.encode())
        camera = read_calibration(tmp_path / name).camera
        assert_allclose(camera.project(POINTS), CAMERA.project(POINTS), atol=1e-5)
        assert_allclose(camera.depth_mm(POINTS), CAMERA.depth_mm(POINTS))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"size": [384, 384], "projection": [[1, 0, 0], [0, 1, 0]]}', "3x4"),
        ('{"projection": []}', "size"),
        ('{"size": [384, 384], "projection": [], "dist_coeffs": [0.2, 0]}', "dist_coeffs. would not be applied"),
        ('{"size": [384, 384], "projection": [], "units": "cm"}', "--world-units"),
        (
            mayacam(CAMERA).split("rotation")[0] + "rotation\n" + "1,2,3\n" * 3 + "translation\n0,0,900",
            "not a rotation",
        ),
        (mayacam(CAMERA).split("translation")[0], "translation"),
        ("1,2,3\n4,5,6", "MayaCam 2"),
    ],
)
def test_a_faulty_camera_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "camera").write_text(text)
    with pytest.raises(Refusal, match=f"camera: .*{cause}"):
        read_calibration(tmp_path / "camera")


def test_a_table_and_lens_coefficients_undo_distortion(tmp_path):
    spot = np.zeros((384, 384), np.uint16)
    spot[100, 303] = 999
    (camera := tmp_path / "camera.txt").write_text(mayacam(CAMERA))
    columns, rows = np.meshgrid(np.arange(384), np.arange(384))
    np.savetxt(table := tmp_path / "LUT.csv", np.vstack([columns + 3, rows - 2]), "%d", ", ")
    assert read_calibration(camera, table).undistorted(spot)[102, 300] == 999

    camera.write_text(mayacam(CAMERA) + "\nundistortion\n5\n" + "0\n" * 7)
    _, _, _, (column, row) = cv2.minMaxLoc(read_calibration(camera).undistorted(spot))
    ideal = (np.array([column, row]) - 191.5) / CAMERA.focal_px
    assert_allclose(ideal * (1 + 5 * ideal @ ideal) * CAMERA.focal_px + 191.5, [303, 100], atol=0.7)

    np.savetxt(table, columns, "%d", ",")
    with pytest.raises(Refusal, match=r"LUT\.csv: .*768 lines"):
        read_calibration(camera, table)


def test_a_start_in_any_usual_layout(tmp_path):
    pose, path = rigid(np.array([0.3, 1, -2]), np.array([10.0, 20, 30])), tmp_path / "start.txt"
    for matrix, delimiter in ((pose, " "), (pose[:3], ";"), (pose.T.reshape(1, 16), ",")):
        np.savetxt(path, matrix, "%.5f", delimiter, header="world from bone, frame 1")
        assert_allclose(read_poses(path)[0], pose, atol=1e-4)
    np.savetxt(path, pose * [-1, 1, 1, 1])
    with pytest.raises(Refusal, match="not a rotation"):
        read_poses(path)[0]

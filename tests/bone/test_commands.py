import base64
import csv
import json
import re
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile

from guidance.bone.joints import joint_motion
from guidance.bone.measures import measure
from guidance.cli import main
from guidance.formats.meshes import read_mesh, write_mesh
from guidance.formats.models import StoredModel, write_model
from guidance.formats.poses import LabAxes, read_poses, write_jts, write_tra
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import invert, rigid
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.bones.trial import Trial
from simulators.bone.anatomy import tibia
from tests.bone.support import KNEE, error_mm, images, mayacam, model, rough

FRAMES = range(7, 13)
VIEWS = "--view a.json a --view b.json b"


@pytest.fixture
def guidance(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a short trial. Returns its exit status and its notes."""
    monkeypatch.chdir(tmp_path)
    for view, (name, camera) in enumerate(zip("ab", KNEE.cameras, strict=True)):
        (tmp_path / name).mkdir()
        for frame in FRAMES:
            cv2.imwrite(f"{name}/{frame}.png", images(frame)[view])
        (tmp_path / f"{name}.json").write_text(
            json.dumps({"size": [384, 384], "projection": (-camera.projection).tolist()})
        )
    for name, mesh in KNEE.meshes.items():
        write_mesh(tmp_path / f"{name}.stl", mesh)
        np.savetxt(f"{name}.txt", rough(KNEE.poses(FRAMES[0])[name]))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["guidance", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    return run


def column(path, name):
    with path.open() as file:
        return np.array([float(row[name]) for row in csv.DictReader(file)])


def last_error_mm(folder, name="femur"):
    pose = np.vstack([np.loadtxt(folder / "poses.csv", delimiter=",", skiprows=1)[-1, 2:].reshape(3, 4), [0, 0, 0, 1]])
    return error_mm(KNEE.meshes[name], KNEE.poses(FRAMES[-1])[name], read_mesh(folder / "surface.ply"), pose)


def test_a_shape_found_in_one_trial_serves_the_next(guidance, tmp_path):
    write_model(tmp_path / "femur.npz", StoredModel("bone", model().as_model(), model().mesh.faces))
    assert (
        guidance(f"bone track {VIEWS} --model femur.npz --start femur.txt --out one --video v.mp4 --report r.html")[0]
        == 0
    )
    assert last_error_mm(tmp_path / "one") < 0.9
    assert b"error95_mm" in (tmp_path / "one/surface.ply").read_bytes()[:400]
    packed = re.search(r'class="report-data">([^<]+)', (tmp_path / "r.html").read_text())[1]
    assert json.loads(zlib.decompress(base64.b64decode(packed)))["frames"][-1]["series"]["femur_flexion_deg"] < -3
    assert (tmp_path / "v.mp4").stat().st_size
    assert guidance(f"bone track {VIEWS} --model one/shape.npz --start femur.txt --out two")[0] == 0
    assert last_error_mm(tmp_path / "two") < 0.9


def test_a_model_of_two_tibiae_and_a_known_femur_give_joint_angles_from_xmalab_files(guidance, tmp_path):
    write_mesh(tmp_path / "right.obj", tibia(3))
    write_mesh(tmp_path / "left.ply", tibia(4).mirrored())
    assert guidance("model build right.obj left.ply --out tibia.npz")[0] == 0
    for view, name in enumerate("ab"):
        tifffile.imwrite(f"{name}.tif", np.array([images(frame)[view] for frame in FRAMES], np.uint16) * 200)
        (tmp_path / f"{name}.txt").write_text(mayacam(KNEE.cameras[view], unit_mm=10))
    for name in KNEE.meshes:
        np.savetxt(
            f"{name}.txt",
            np.loadtxt(f"{name}.txt") * np.where(np.arange(16).reshape(4, 4) % 4 == 3, 0.1, 1)
            + np.diag([0, 0, 0, 0.9]),
        )
    line = (
        "bone track --view a.txt a.tif --view b.txt b.tif --fps 500 --mesh femur.stl --model tibia.npz "
        "--start femur=femur.txt --start tibia=tibia.txt --out knee"
    )
    assert "--world-units" in guidance(line)[1]
    assert guidance(f"{line} --world-units cm")[0] == 0
    assert last_error_mm(tmp_path / "knee/femur") < 0.35
    assert last_error_mm(tmp_path / "knee/tibia", "tibia") < 1.5
    femur, shank = (measure(mesh).bone_from_anatomy for mesh in KNEE.meshes.values())
    poses = [invert(pose["femur"] @ femur) @ pose["tibia"] @ shank for pose in map(KNEE.poses, FRAMES)]
    errors = (
        column(tmp_path / "knee/kinematics.csv", "tibia_flexion_deg")
        - joint_motion(np.array(poses), "right")["flexion_deg"]
    )
    assert np.abs(errors).max() < 5  # the shaft that gives the tibia's axis is partly out of view
    assert errors.std() < 0.4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--view a.json a --view b.json b/7.png --mesh femur.stl", "7.png: it has 1 frames"),
        (f"{VIEWS} --mesh femur.stl --start far.txt", "a.json: this camera does not see"),
        ("--view a.json a --mesh femur.stl", "--start"),
        ("--view a.json --mesh femur.stl", "two paths"),
        (VIEWS, "--mesh or a --model"),
        (f"{VIEWS} --model femur.stl", "femur.stl: cannot be read as a model"),
        (f"{VIEWS} --mesh femur.stl --mesh tibia.stl --start femur.txt", "NAME=FILE"),
        (f"{VIEWS} --mesh missing.stl", "missing.stl"),
    ],
)
def test_refusals_are_one_line_and_leave_nothing(guidance, tmp_path, options, cause):
    np.savetxt("far.txt", rigid(np.zeros(3), np.array([0, 0, 500.0])))
    status, notes = guidance(f"bone track {options} --fps 100 --out result")
    assert status == 2 and cause in notes and notes.count("\n") == 1
    assert not (tmp_path / "result").exists()


def test_a_sheet_is_refused(guidance, tmp_path):
    square = Mesh(np.array([[0, 0, 0], [60, 0, 0], [60, 40, 0], [0, 40, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    write_mesh(tmp_path / "sheet.stl", square.subdivided(10))
    code, notes = guidance(f"bone track {VIEWS} --mesh sheet.stl --out result")
    assert code == 2 and "sheet.stl: it is a sheet" in notes


def test_a_trial_draws_on_the_frames_as_they_were_read(guidance, tmp_path):
    choices = BoneChoices.parse({"mesh": "femur.stl", "start": "femur.txt", "camera": ["a.json", "b.json"]})
    trial = Trial(choices, [tmp_path / "a", tmp_path / "b"])
    *_, last = trial.steps(trial.track())
    for view, pixels in zip(last.views, images(FRAMES[-1]), strict=True):
        np.testing.assert_array_equal(view.pixels, pixels, strict=True)


def test_one_view_with_jtmls_files_and_a_key_frame_that_is_not_the_first(guidance, tmp_path):
    camera = KNEE.cameras[0]
    inner = np.array([[camera.focal_px, 0, -191.5], [0, -camera.focal_px, -191.5], [0, 0, -1]])
    jtml_from_world = np.vstack([np.linalg.solve(inner, camera.projection), [0, 0, 0, 1]])
    if np.linalg.det(jtml_from_world) < 0:  # JTML's pictures are as seen from the source
        for frame in FRAMES:
            cv2.imwrite(f"a/{frame}.png", images(frame)[0][:, ::-1])
        jtml_from_world[0] *= -1
    (tmp_path / "calibration.txt").write_text(f"JT_INTCALIB\n1000\n0\n0\n{1000 / camera.focal_px}\n")
    truth = [jtml_from_world @ KNEE.poses(frame)["femur"] for frame in FRAMES]
    write_jts(tmp_path / "femur.jts", [None, None, None, rough(truth[3])], LabAxes())
    assert guidance("bone track --view calibration.txt a --mesh femur.stl --start femur.jts --out out")[0] == 0
    for name in ("poses.jts", "poses.tra", "poses.csv"):
        poses = read_poses(tmp_path / "out" / name)
        assert list(poses) == list(range(len(FRAMES)))
        assert np.abs(poses[0] - truth[0])[:2, 3].max() < 1 and np.abs(poses[0] - truth[0])[:3, :3].max() < 0.05


def test_a_key_frame_finds_the_bone_after_a_jump_that_one_view_cannot_follow(guidance, tmp_path):
    for frame in FRAMES[3:]:
        cv2.imwrite(f"a/{frame}.png", images(frame)[0][::-1, ::-1])  # half a turn about the central ray
    shift = rigid(np.pi * KNEE.cameras[0].beam, np.zeros(3), KNEE.cameras[0].source_mm)
    truth = [KNEE.poses(FRAMES[0])["femur"], None, None, None, shift @ KNEE.poses(FRAMES[4])["femur"]]
    write_tra(tmp_path / "femur.tra", [pose if pose is None else rough(pose) for pose in truth], LabAxes())
    assert guidance("bone track --view a.json a --mesh femur.stl --start femur.tra --out out")[0] == 0
    found = read_poses(tmp_path / "out/poses.tra")
    for frame in (3, 5):
        assert np.abs(found[frame] - shift @ KNEE.poses(FRAMES[frame])["femur"])[:3, :3].max() < 0.05

import numpy as np
import pytest
from numpy.testing import assert_allclose

from guidance.errors import Refusal
from guidance.formats.cameras import read_calibration
from guidance.formats.poses import LabAxes, read_poses, write_jts, write_tra
from guidance.geometry.pose import invert, rigid, transform

POSE = rigid(np.array([0.3, -0.2, 0.5]), np.array([12.5, -3.25, 40]))


def text_of(matrix, separator=","):
    return "\n".join(separator.join(f"{value:.6f}" for value in row) for row in matrix)


@pytest.mark.parametrize(
    "text",
    [
        text_of(POSE, ";").replace(".", ","),
        text_of(POSE, "\t").replace(".", ","),
        text_of(POSE, ", "),
        text_of(POSE).replace("-", "\N{MINUS SIGN}"),
        '"' + text_of(POSE, '","').replace("\n", '"\n"') + '"',
        "Trial 3, frame 1\n" + str(POSE.tolist()),
    ],
)
def test_a_pose_as_a_spreadsheet_saves_it(tmp_path, text):
    (path := tmp_path / "start.csv").write_text(text, encoding="utf-8")
    assert_allclose(read_poses(path)[0], POSE, atol=1e-5)


@pytest.mark.parametrize("bad", ["nan", "#N/A", "12.5mm"])
def test_a_bad_value_is_named_and_its_row_is_not_dropped(tmp_path, bad):
    (path := tmp_path / "start.csv").write_text(text_of(POSE.T).replace("12.500000", bad))
    with pytest.raises(Refusal, match=f"start.csv: '{bad}' is not a number"):
        read_poses(path)[0]


def turn(axis, degrees):
    return rigid(np.radians(degrees) * np.eye(3)["xyz".index(axis)], np.zeros(3))[:3, :3]


def as_jtml_draws(point, row, distance, right, up, pitch, size):
    """By its renderer's equations, in which y runs up and a pixel's centre is at a half."""
    x, y, z = turn("z", row[3]) @ turn("x", row[4]) @ turn("y", row[5]) @ point + row[:3]
    across, upward = -distance / pitch * np.array([x, y]) / z + np.array(size) / 2 + np.array([right, up]) / pitch
    return across - 0.5, size[1] - 0.5 - upward


ROW = np.array([18.5, 19.7, -1027.7, -26.7, -7.4, 40.0])
POINT = np.array([10.0, -20, 30])


def test_jtmls_calibration_and_poses_put_a_point_where_jtml_does(tmp_path):
    (camera := tmp_path / "calibration.txt").write_bytes(b"JT_INTCALIB\r\n1198\r\n4\r\n-7\r\n0.373\r\n")
    rows = [
        "JTA_EULER_KINEMATICS",
        "X_TRAN\t\tY_TRAN",
        "NOT_OPTIMIZED,\t0,\t0,\t0,\t0,\t0,",
        ",\t".join(map(str, ROW)) + ",",
    ]
    (path := tmp_path / "femur.jts").write_text("\n".join(rows))
    ((frame, pose),) = read_poses(path).items()
    drawn = read_calibration(camera, size=(1024, 900)).camera.project(transform(pose, POINT))
    assert frame == 1
    assert_allclose(drawn, as_jtml_draws(POINT, ROW, 1198, 4, -7, 0.373, (1024, 900)))
    write_jts(path, [None, pose], LabAxes())
    heading, _, lost, found = path.read_text().splitlines()
    assert (heading, lost.split(",")[0]) == ("JT_EULER_312", "NOT_OPTIMIZED")
    assert_allclose(np.array(found.split(","), float), ROW)


def test_jtmls_second_camera_has_its_own_origin_and_axes(tmp_path):
    axes, origin = turn("y", 80), np.array([900.0, 5, -850])
    numbers = [1198, 0, 0, 0.373, 1100, 3, 2, 0.3, *origin, *axes.ravel()]
    (path := tmp_path / "both.txt").write_text("\n".join(["JTA_INTCALIB_BIPLANE", *map(str, numbers)]))
    point = ROW[:3] + POINT
    expected = as_jtml_draws(axes.T @ (point - origin), np.zeros(6), 1100, 3, 2, 0.3, (512, 512))
    assert_allclose(read_calibration(path, size=(512, 512), turn=1).camera.project(point), expected)
    with pytest.raises(Refusal, match="no image size"):
        read_calibration(path)


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("layout", ["rows", "columns", "angles"])
def test_each_way_that_autoscoper_exports(tmp_path, layout, separator):
    pose = np.eye(4)
    pose[:3] = np.c_[turn("z", 30) @ turn("y", -50) @ turn("x", 100), [1, 2, 3]]  # yaw, pitch and roll
    values = {"rows": pose.ravel(), "columns": pose.T.ravel(), "angles": [1, 2, 3, 30, -50, 100]}[layout]
    rows = [["NaN"] * len(values), [f"{value:.16f}" for value in values]]
    (path := tmp_path / "femur.tra").write_text("\n".join(map(separator.join, rows)))
    poses = read_poses(path, LabAxes(unit_mm=10))
    assert list(poses) == [1]
    assert_allclose(poses[1][:3], pose[:3] * [1, 1, 1, 10], atol=1e-9)


@pytest.mark.parametrize(("name", "write"), [("a.tra", write_tra), ("a.jts", write_jts)])
def test_what_is_written_poses_the_labs_own_mesh(tmp_path, name, write):
    axes = LabAxes(10, np.diag([-1.0, -1, 1, 1]), invert(POSE) @ invert(POSE))
    write(path := tmp_path / name, [POSE, None, POSE @ POSE], axes)
    poses = read_poses(path, axes)
    assert list(poses) == [0, 2]
    assert_allclose(poses[2], POSE @ POSE, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("two.tra", ",".join(["NaN"] * 16 + ["1"] * 16), "not one bone's pose"),
        ("two.tra", ",".join(["1"] * 12), "not one bone's pose"),
        ("radians.tra", "1,2,3,0.5,-1.2,3", "degrees or radians"),
        ("none.tra", "NaN,NaN,NaN,NaN,NaN,NaN", "no pose"),
        ("bare.jts", "JT_EULER_312\n1, 2, 3, 4, 5, 6\n1, 2, 3, 4, 5, 6", "second line"),
        ("sorted.jts", "JT_EULER_312\nx, y, z, x_rot, y_rot, z_rot\n1, 2, 3, 4, 5, 6", "second line"),
        ("short.jts", "JT_EULER_312\ntx, ty, tz, rx, ry, rz\n1, 2, 3, 4, 5, 6", "second line"),
        ("turns.jts", "JT_EULER_312\nz_rot, x_rot, y_rot, x, y, z\n1, 2, 3, 4, 5, 6", "second line"),
        ("headless.jts", "x_tran\n1, 2, 3, 4, 5, 6", "first line"),
        ("sorted.tra", "x,y,z,roll,pitch,yaw\n1,2,3,40,50,60", "yaw, pitch, roll"),
        ("cut.jts", "JT_EULER_312\nx_tran\n1, 2, 3, 4, 5", "row 1 "),
    ],
)
def test_poses_that_cannot_be_used(tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(Refusal, match=f"{name}: .*{cause}"):
        read_poses(path)


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize(("name", "top"), [("a.jts", "JT_EULER_312\nx_tran\n"), ("a.tra", "")])
def test_a_row_that_was_emptied_in_a_spreadsheet_leaves_the_later_frames_in_place(tmp_path, name, top, separator):
    pose, empty = separator.join(map(str, ROW)), separator * 5
    (path := tmp_path / name).write_text(top + "\n".join([pose, empty, pose, empty]))
    assert list(read_poses(path)) == [0, 2]


@pytest.mark.parametrize(
    ("name", "top", "gap"),
    [
        ("a.jts", "Femur, trial 3\n,,,\njt_euler_312,,,\n,,,\nx_tran", "not_optimized"),
        ("a.tra", "Femur, trial 3\nx,y,z,yaw,pitch,roll", "-nan(ind),-nan(ind)"),
        ("a.tra", "", "#N/A,#N/A"),
    ],
)
def test_titles_and_case_leave_each_pose_in_its_frame(tmp_path, name, top, gap):
    (path := tmp_path / name).write_text("\n".join([top, gap, ",".join(map(str, ROW))]))
    ((frame, pose),) = read_poses(path).items()
    assert (frame, *pose[:3, 3]) == (1, *ROW[:3])


def test_a_jtml_calibration_under_a_title(tmp_path):
    (path := tmp_path / "calibration.txt").write_text("Room 2\njt_intcalib\n1198\n0\n0\n0.5\n")
    assert read_calibration(path, size=(512, 512)).camera.focal_px == pytest.approx(2396)

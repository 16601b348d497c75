import json
import re

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import guidance
from guidance import Geometry, Refusal, Tree, register
from guidance.formats.runs.timing import checked
from guidance.geometry.curves import sample
from guidance.geometry.pose import best_fit, compose, rotation_vector, transform
from guidance.library.arguments import grey_levels

LAST = slice(-3, None)


def paths(tree):
    """From the ostium to each tip, unevenly spaced, as other tools give them."""
    whole = []
    for branch in tree.branches:
        above = whole[branch.parent] if branch.parent >= 0 else branch.points_mm[:1]
        whole.append(np.r_[above[: np.linalg.norm(above - branch.points_mm[0], axis=1).argmin()], branch.points_mm])
    return [sample(path, np.linspace(0, 1, 189) ** 1.2 * (len(path) - 1)) for path in whole[::-1]]


def error_mm(result, run):
    """In the last frame."""
    gaps_px = np.linalg.norm(result.points_px[..., -1, :, :] - run.points_px[..., -1, :, :], axis=-1)
    return np.nanmedian(gaps_px) * 120 / 256


@pytest.mark.parametrize("smooth", [False, True])
def test_it_equals_track_on_the_same_run_as_a_file(run, tmp_path, smooth):
    tifffile.imwrite(tmp_path / "run.tif", run.frames, photometric="minisblack")
    (view := tmp_path / "view.json").write_text(json.dumps(run.geometry))
    lines = paths(run.tree)
    rows = [f"{index},{x},{y},{z}" for index, line in enumerate(lines) for x, y, z in line.astype("f4").tolist()]
    (tmp_path / "ct.csv").write_text("\n".join(["branch,x,y,z", *rows]))
    _, *overlays = guidance.track(tmp_path / "run.tif", tmp_path / "ct.csv", geometry=view, smooth=smooth)
    result = register(run.frames.astype(float) / 255, Tree.from_lines(lines), run.geometry, smooth=smooth)
    assert result.reliability.tolist() == [overlay["reliability"] for overlay in overlays] and result.reliability[-1]
    for own, other in zip(*(each[-1]["views"][0]["branches"] for each in (result.overlays, overlays)), strict=True):
        assert_array_equal(own["points_px"], other["points_px"])


def test_a_files_even_times_are_its_frame_rates_to_the_last_bit():
    assert_array_equal(checked(np.arange(80) * 1024 * (1 / 15360)), np.arange(80) / 15)


def test_the_callers_own_points_come_back_in_order_with_the_pose(run):
    tree = Tree.from_lines(lines := paths(run.tree))
    own = guidance.simulate(tree, seconds=1.6, size_px=256, side="left")
    result, ct_mm = register(own.frames, tree, own.geometry), np.vstack(lines)
    assert result.points_px.shape == (24, 189 * len(lines), 2) and len(result.lines(result.points_px[-1])[0]) == 189
    assert np.isnan(result.points_mm[0]).all() and np.isnan(result.isocentre_from_ct[0]).all()
    assert result.reliability[0] == 0 and error_mm(result, own) < 1.5
    found = np.isfinite(result.points_mm[-1, :, 0])
    assert_array_equal(found, own.contrast[-1] > 0.1)  # the right tree was not injected
    assert_allclose(Geometry(**own.geometry).camera(256, 256).project(result.points_mm), result.points_px, atol=0.01)
    pose, true_pose = result.isocentre_from_ct[-1], best_fit(ct_mm[found], own.points_mm[-1, found])
    assert np.degrees(np.linalg.norm(rotation_vector(pose[:3, :3] @ true_pose[:3, :3].T))) < 4
    assert np.linalg.norm(transform(pose, ct_mm) - result.points_mm[-1], axis=1)[found].mean() < 4


def test_a_biplane_pair_gives_depth():
    run = guidance.simulate(seed=2, kind="biplane", seconds=1.6, size_px=256, side="left")
    result = register(list(run.frames), run.tree, run.geometry)
    assert result.points_px.shape == run.points_px.shape and error_mm(result, run) < 1.5
    assert np.nanmedian(np.linalg.norm(result.points_mm[-1] - run.points_mm[-1], axis=1)) < 4
    assert result.picture().shape == (512, 1024, 3)


@pytest.mark.parametrize(("gain", "zero"), [(0.03, -4), (1e-6, 0), (1, -32768), (1e9, 1e15)])
def test_one_frame_of_any_range(run, gain, zero):
    result = register(run.frames[-1].astype(float) * gain + zero, run.tree, run.geometry)
    assert result.points_px.shape[0] == 1 and error_mm(result, run) < 2


@pytest.mark.parametrize("kind", ["i2", ">u2", "i8", "u4", "f2", "f4", "f8"])
def test_whole_numbers_of_any_type_are_the_same_frames(run, kind):
    stack = run.frames[:2].astype(kind)
    assert_array_equal(grey_levels(stack)(stack[1]), run.frames[1])


@pytest.mark.parametrize("world", ["isocentre", "ct"])
def test_a_matrix_of_any_scale_and_sign_stands_for_the_geometry(run, world):
    by_map = register(run.frames[LAST], run.tree, run.geometry)
    shift_mm = np.nanmean(by_map.points_mm[-1] - run.tree.points_mm, axis=0) * (world == "ct")
    matrix = -0.01 * Geometry(**run.geometry).camera(256, 256).projection @ compose(np.eye(3), shift_mm)
    result = register(run.frames[LAST], run.tree, matrix)
    assert np.nanmedian(np.abs(result.points_px - by_map.points_px)[-1]) < (1 if world == "ct" else 0.05)
    projected = np.c_[result.points_mm[-1], np.ones(len(run.tree.points_mm))] @ matrix.T
    assert_allclose(projected[:, :2] / projected[:, 2:], result.points_px[-1], atol=0.01)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(-180, 180), st.floats(-90, 90), st.floats(-180, 180), st.booleans(), st.booleans())
def test_any_camera_without_skew_is_some_c_arms(primary, secondary, turn, flip_columns, flip_rows):
    layout = {"rotation_deg": turn, "flip_columns": flip_columns, "flip_rows": flip_rows, "centre_px": (90, 140)}
    sizes = {"source_detector_mm": 1000, "source_isocentre_mm": 700, "pixel_mm": (0.3, 0.4), "table_mm": (5, -9, 20)}
    camera = Geometry(primary_deg=primary, secondary_deg=secondary, **layout, **sizes).camera(200, 300)
    assert_allclose(Geometry.of_camera(camera, 720).camera(200, 300).projection, camera.projection, atol=0.05)


def test_the_callers_probabilities_take_the_networks_place(run, result):
    drawn = np.zeros((256, 256), np.uint8)
    for line, branch in zip(result.lines(run.points_px[-1]), run.tree.branches, strict=True):
        if branch.name == "RCA":
            break
        cv2.polylines(drawn, [line.round().astype(np.int32)], False, 1, round(3.5 * branch.radius_mm.mean()))
    empty = run.frames[0]
    assert error_mm(register(empty, run.tree, run.geometry, vessel_probability=drawn > 0), run) < 2


def test_a_graft_can_be_chosen_as_the_injected_tree():
    run = guidance.simulate(seed=2, seconds=1.6, size_px=256, side="right")
    names = [branch.name for branch in run.tree.branches]
    tree = Tree.of(run.tree.with_names(["SVG" if name == "RCA" else name for name in names]))
    assert error_mm(register(run.frames[LAST], tree, run.geometry, side="graft"), run) < 2


def test_it_draws_itself(result):
    picture = cv2.imdecode(np.frombuffer(result._repr_png_(), np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert_array_equal(picture, result.picture())
    column, row = np.rint(2 * result.points_px[-1, 40] + 0.5).astype(int)
    assert np.ptp(result.picture(-1)[row - 1 : row + 2, column - 1 : column + 2], axis=2).max() > 50


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("frames", "run.dcm", "read_run"),
        ("frames", np.zeros((2, 256, 256, 3)), "(T, rows, columns)"),
        ("frames", np.zeros((256, 256, 3)), "in grey"),
        ("frames", np.zeros((0, 256, 256)), "(T, rows, columns)"),
        ("frames", [np.zeros((99, 99)), np.zeros((99, 98))], "differ in shape"),
        ("frames", np.zeros((99, 99), complex), "complex"),
        ("frames", np.full((99, 99), np.nan), "NaN"),
        ("frames", None, "numbers"),
        ("tree", [np.zeros((5, 3))], "Tree.from_lines"),
        ("geometry", None, "3x4"),
        ("geometry", {"primary_deg": 3}, "lacks secondary_deg"),
        ("geometry", {"primary": 3}, "primary"),
        ("geometry", np.eye(4), "(3, 4)"),
        ("geometry", np.eye(3, 4), "sees neither"),
        ("fps", 0, "greater than or equal to 1"),
        ("fps", None, "number"),
        ("times_s", [0, 1], "(3,)"),
        ("times_s", [0, 66, 133], "milliseconds"),
        ("r_waves", [3], "from 0 to 2"),
        ("r_waves", [[0], [1, 2]], "differ in shape"),
        ("side", "LAD", '"left"'),
        ("side", np.zeros(2), '"left"'),
        ("side", "graft", "this patient has no graft"),
        ("start_at", (1, 2, 3), "2 items"),
        ("motion_prior", "best", "built-in"),
        ("vessel_probability", np.zeros((3, 128, 128)), "(3, 256, 256)"),
        ("vessel_probability", np.full((3, 256, 256), 255), "from 0 to 1"),
    ],
)
def test_a_wrong_argument_is_named_with_what_was_expected(run, name, value, expected):
    with pytest.raises(Refusal, match=f"^{name}: .*{re.escape(expected)}") as raised:
        register(**{"frames": run.frames[LAST], "tree": run.tree, "geometry": run.geometry, name: value})
    assert "--" not in str(raised.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: ([],), "lines_mm: "),
        (lambda lines: ([lines[0], lines[1].T],), r"lines_mm\[1\]: .*\(n, 3\)"),
        (lambda lines: ([lines[0] * np.nan],), r"lines_mm\[0\]: .*NaN"),
        (lambda lines: ([line / 10 for line in lines],), "lines_mm: .*centimetres$"),
        (lambda lines: (lines, [[1.0]]), "radii_mm: .*each of the"),
        (lambda lines: (lines[:1], [-np.ones(len(lines[0]))]), "negative"),
        (lambda lines: (lines[:1], [[1.0]]), r"radii_mm\[0\]: "),
    ],
)
def test_wrong_lines_are_named(run, change, message):
    with pytest.raises(Refusal, match=message):
        Tree.from_lines(*change(run.tree.lines_mm))


def test_track_sends_arrays_to_register(run):
    with pytest.raises(Refusal, match=r"runs: .*guidance\.register"):
        guidance.track(run.frames)
    with pytest.raises(Refusal, match=r"patient: .*guidance\.register"):
        guidance.track("run.dcm", run.tree)

import io
import json
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from guidance import Refusal, ShapeModel
from guidance.formats.hearts import read_cycle, read_population
from guidance.formats.meshes import write_mesh
from guidance.formats.models import StoredModel, read_model, write_model
from guidance.formats.phases import Phases
from guidance.formats.scans import open_scan
from guidance.geometry.mesh import Mesh
from tests.models.conftest import cycle_of


@pytest.fixture
def saved(tmp_path):
    model = ShapeModel.fit(np.random.default_rng(0).normal(size=(5, 8, 3))).with_residual(0.5)
    stored = StoredModel("bone", model, np.array([[0, 1, 7]]), {"mean": np.arange(3.0)}, {"shapes": 5})
    write_model(tmp_path / "femur.model", stored)
    return tmp_path / "femur.model", stored


def rewrite(path, **changes):
    with np.load(path) as archive:
        entries = dict(archive)
    with path.open("wb") as file:
        np.savez(file, **entries | changes)


def test_a_model_comes_back_as_it_was_written(saved):
    path, stored = saved
    read = read_model(path, "bone")
    for name in ("mean", "modes", "residual_mm2"):
        assert_array_equal(getattr(read.model, name), getattr(stored.model, name))
    assert (read.faces.tolist(), read.arrays["mean"].tolist(), read.facts) == ([[0, 1, 7]], [0, 1, 2], {"shapes": 5})
    with pytest.raises(Refusal, match=r"femur\.model: it is a bone model"):
        read_population(path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header": np.array(json.dumps({"format": "guidance-model", "version": 2}))}, "version 2"),
        ({"mean": np.array([{"needs": "pickle"}])}, "cannot be read as a model"),
        ({"mean": np.full((8, 3), np.nan)}, "not finite"),
        ({"modes": np.zeros((2, 7, 3))}, "its modes are"),
        ({"faces": np.array([[0, 1, 8]])}, "faces"),
        ({"faces": np.array([[0.0, 1, 2]])}, "faces"),
    ],
)
def test_a_wrong_file_is_refused(saved, changes, cause):
    rewrite(saved[0], **changes)
    with pytest.raises(Refusal, match=rf"femur\.model: .*{cause}"):
        read_model(saved[0])


def test_a_damaged_file_is_refused_or_unharmed(saved):
    path, stored = saved
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for at in random.integers(len(whole), size=150):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                read = read_model(path)
            except Refusal as refusal:
                assert "femur.model" in str(refusal)
            else:
                assert_array_equal(read.model.point_covariances(), stored.model.point_covariances())


def test_an_array_that_claims_more_than_the_file_holds_is_refused(saved):
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    with zipfile.ZipFile(saved[0], "w") as archive:
        archive.writestr("header.npy", claim.getvalue())
    with pytest.raises(Refusal, match="shorter than it claims"):
        read_model(saved[0])


def order(names):
    phases = Phases.among(Path("heart"), map(Path, reversed(names)))
    return [path.name for path in phases.paths], phases.start


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("lv_{}.ply", range(12)),
        ("Case7_frame{:03}_v2.STL", range(1, 21)),
        ("{}%.vtk", range(0, 100, 5)),
        ("p{}.ply", [0, 12.5, 25, 37.5, 50, 62.5, 75, 87.5]),
        ("p{}.ply", [round(100 * k / 12) for k in range(12)]),
        ("p{}.ply", [100, *range(10, 100, 10)]),
        ("p{:.2f}.ply", [k / 10 for k in range(10)]),
    ],
)
def test_phases_are_ordered_however_they_are_numbered(pattern, numbers):
    names = [pattern.format(number) for number in numbers]
    assert order([*names, "._" + names[0]]) == (names, 0)


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([0, 1, 2, 4, 5, 6], "heart: phase 3 is missing"),
        ([2, 3, 4, 5, 6, 7], "heart: phase 1 is missing"),
        (range(0, 90, 10), "heart: phase 90 is missing"),
        (range(10, 100, 10), "heart: phase 0 is missing"),
        (range(30, 85, 5), "heart: phase 0 is missing"),
        ([0, 10, 20, 40, 50, 60, 70, 80, 90], "heart: phase 30 is missing"),
        ([0, 20, 40, 60, 75, 80], "heart: its phases are not evenly spaced"),
        ([0, 50], "heart: it holds 2 phases"),
        ([0, 1, 2, 3, 4, "04"], "same phase"),
        ([0, 1, 2, 3, 4, "x"], "px.ply: its name has no number"),
    ],
)
def test_a_missing_or_doubtful_phase_is_named(numbers, cause):
    with pytest.raises(Refusal, match=cause):
        order([f"p{number}.ply" for number in numbers])


@pytest.mark.parametrize("suffix", [".ply", ".stl", ".obj"])
def test_phases_that_begin_at_5_per_cent_are_moved_to_the_r_wave(tmp_path, suffix):
    cycle = cycle_of(0, phases=20)
    for percent in range(5, 100, 10):
        write_mesh(tmp_path / f"{percent}{suffix}", Mesh(cycle.points_mm[percent // 5], cycle.faces))
    assert_allclose(read_cycle(tmp_path).ventricle_ml(), cycle.ventricle_ml()[::2], rtol=0.04)


def test_a_4d_nifti_is_read_as_its_phases(tmp_path):
    values = np.random.default_rng(0).integers(500, size=(4, 5, 6, 7), dtype=np.int16)
    for name, phases in (("whole", 7), ("short", 3), ("still", 1)):
        nibabel.Nifti1Image(values[..., :phases], np.eye(4)).to_filename(tmp_path / f"{name}.nii.gz")
    assert_array_equal(np.stack([phase.values for phase in open_scan(tmp_path / "whole.nii.gz").volumes], -1), values)
    assert open_scan(tmp_path / "still.nii.gz").phases == 1
    with pytest.raises(Refusal, match=r"short\.nii\.gz: it holds 3 phases"):
        open_scan(tmp_path / "short.nii.gz")

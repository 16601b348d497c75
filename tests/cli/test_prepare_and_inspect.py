import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from guidance.formats.centrelines import read_centrelines, write_centrelines
from guidance.formats.patient_id import matches
from guidance.formats.vtk import read_polydata
from guidance.geometry.tree import Tree
from simulators.ct import Scanner, Stretch, contrast_ct, label_mask, narrowed
from tests.formats.making import cine, coronaries, distance_mm, volume_file

TREE = coronaries()


@pytest.fixture(scope="module")
def mask():
    volume = label_mask(TREE, (0.7, 0.7, 0.7))
    volume.values[:4, :4, 10:60] = 2
    return volume


def test_a_mask_becomes_a_patient_file_and_a_preview(guidance, mask, tmp_path):
    code, out, err = guidance("prepare", volume_file(tmp_path / "cœur 1.nii.gz", mask), "--out", "new/patient.vtp")
    assert code == 0 and "taking label 1" in err and "(LM, LAD, D1, LCX)" in out
    assert distance_mm(TREE.points_mm, read_centrelines("new/patient.vtp")).mean() < 0.2
    assert np.asarray(Image.open("new/patient-preview.png")).std(axis=2).any()
    facts = json.loads(guidance("inspect", "new/patient.vtp", "--json")[1])
    assert (facts["kind"], facts["branches"], facts["trees"]) == ("centrelines", 5, ["left", "right"])
    assert facts["length_mm"] == pytest.approx(TREE.length_mm, rel=0.03)

    assert guidance("prepare", "cœur 1.nii.gz", "--out", "vein.vtp", "--label", 2)[0] == 0
    assert read_centrelines("vein.vtp").length_mm == pytest.approx(33, abs=3)
    assert json.loads(guidance("inspect", "cœur 1.nii.gz", "--json")[1])["labels"] == [1, 2]


def test_a_ct_series_and_slicer_points_give_one_tree_that_holds_no_id(guidance, tmp_path):
    left = Tree(TREE.branches[:2])
    volume_file(tmp_path / "ct", contrast_ct(left, Scanner(spacing_mm=(0.6, 0.6, 0.8))), PatientID="H-20417")
    code, _, err = guidance("prepare", "ct", "--out", "patient.vtp")
    assert code == 2 and "--points" in err
    ostium = left.branches[0].points_mm[0]
    rows = [
        f"n,{-x},{-y},{z},{b.name}-{n}" for b in left.branches for n, (x, y, z) in enumerate([ostium, b.points_mm[-1]])
    ]
    (tmp_path / "F.fcsv").write_text("\n".join(["# CoordinateSystem = RAS", "# columns = id,x,y,z,label", *rows]))
    assert guidance("prepare", "ct", "--points", "F.fcsv", "--out", "patient.vtp")[0] == 0
    tree = read_centrelines("patient.vtp")
    assert [(branch.name, branch.parent) for branch in tree.branches] == [("LAD", -1), ("LCX", 0)]
    assert distance_mm(tree.points_mm, left).mean() < 0.2
    assert matches(tree.patient_hash, "H-20417") and "20417" not in tree.patient_hash


def test_bad_input_gets_one_line_and_leaves_no_output(guidance, mask, tmp_path):
    whole = volume_file(tmp_path / "whole.nii.gz", mask)
    (tmp_path / "cut.nii.gz").write_bytes(whole.read_bytes()[:4000])
    volume_file(tmp_path / "empty.nrrd", replace(mask, values=0 * mask.values))
    write_centrelines(TREE, tmp_path / "tree.vtp")
    cine(tmp_path / "run.dcm")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, cause in (
        ("cut.nii.gz --out p.vtp", "cut short"),
        ("empty.nrrd --out p.vtp", "the mask is empty"),
        ("whole.nii.gz --out p.vtp --label 7", "no label 7; choose with --label from 1, 2"),
        ("absent.nii --out p.vtp", "No such file"),
        ("run.dcm --out p.vtp", "not a mask"),
        ("tree.vtp --out tree.vtp", "one of the inputs"),
        ("--points tree.vtp whole.nii.gz --out tree.vtp", "one of the inputs"),
    ):
        code, out, err = guidance("prepare", *arguments.split())
        assert (code, out, err.count("\n")) == (2, "", 1)
        assert arguments.removeprefix("--points ").split()[0] in err and cause in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_inspect_gives_null_for_what_a_run_lacks_and_never_the_id(guidance, tmp_path):
    cine(tmp_path / "run.dcm", ImagerPixelSpacing=None, IntensifierSize=160, PatientID="H-20417")
    code, out, _ = guidance("inspect", "run.dcm", "--json")
    facts = json.loads(out)
    assert (code, facts["kind"], facts["frames"], facts["rows"], facts["columns"]) == (0, "run", 3, 64, 80)
    assert list(facts["geometry"].values()) == [-30, 25, 1050, 765, None]
    text = guidance("inspect", "run.dcm")[1]
    assert '--geometry file like {"pixel_mm"' in text
    assert "20417" not in text + out


def test_a_tree_is_corrected_measured_and_its_fork_is_planned(guidance, tmp_path):
    diseased = narrowed(TREE, Stretch(0, 50, 12), 0.7)
    write_centrelines(replace(diseased, from_angiograms=True), tmp_path / "tree.vtp")
    assert guidance("prepare", "tree.vtp", "--cut", "RCA", "--rename", "D1=big one", "--out", "left.vtp")[0] == 0
    assert read_polydata(tmp_path / "left.vtp", 10**6).field_data["GuidanceVersion"] == [2]  # 1 would pass for a CT
    code, out, err = guidance("measure", "left.vtp", "--json", "--plot", "curves.png")
    facts = json.loads(out)
    (lesion,) = facts["lesions"]
    assert code == 0 and facts["scale_assumed"] and "scale is assumed" in err
    assert [curve["name"] for curve in facts["branches"]] == ["LAD", "LCX", "big one"] and lesion["branch"] == "LAD"
    assert [lesion[key] for key in ("from_mm", "to_mm", "stenosis_percent")] == pytest.approx([50, 62, 70], abs=1)
    assert np.asarray(Image.open("curves.png")).std(axis=2).any()
    assert "no narrowing" in guidance("measure", "left.vtp", "--branch", "lcx")[1]
    assert "foreshortening" in guidance("views", "left.vtp", "--bifurcation", "big one")[1]

    write_centrelines(Tree((replace(TREE.branches[0], radius_mm=None),)), tmp_path / "line.vtp")
    for arguments, cause in (("measure line.vtp", "no radii"), ("views line.vtp --bifurcation LAD", "in a fork")):
        code, out, err = guidance(*arguments.split())
        assert (code, out) == (2, "") and "line.vtp" in err and cause in err

import json

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from guidance.cli import build
from guidance.errors import Refusal
from guidance.vessels.channels import ARTERIES
from guidance.vessels.stenoses import FIELD_MM
from simulators.coronary import scenario


def vessels(*words):
    return CliRunner().invoke(build(), ["vessels", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def frame(tmp_path):
    *_, last = scenario(1, fps=1).frames()
    cv2.imwrite(str(tmp_path / "frame.png"), last.pixels)
    return tmp_path / "frame.png"


def test_each_image_gets_its_branches_and_a_picture(frame, tmp_path):
    cv2.imwrite(str(blank := tmp_path / "blank.jpg"), np.zeros((300, 200, 3), np.uint8))
    result = vessels(frame, blank, "--out", tmp_path / "out", "--picture")
    found = json.loads((tmp_path / "out/frame.json").read_text())
    assert result.exit_code == 0 and found["scale_assumed"] and found["branches"][0]["parent"] is None
    for branch in found["branches"]:
        assert len(branch["points_px"]) == len(branch["radius_px"]) == len(branch["artery"])
        assert set(branch["artery"]) <= set(ARTERIES)
    assert np.ptp(cv2.imread(str(tmp_path / "out/frame-vessels.png")), axis=2).max() > 100
    assert json.loads((tmp_path / "out/blank.json").read_text())["branches"] == []
    assert "blank.jpg: no opacified coronary artery" in result.output


def test_a_bad_file_is_named_and_costs_no_other_its_result(frame, tmp_path):
    (bad := tmp_path / "bad.png").write_text("no picture")
    result = vessels(bad, frame, "--out", tmp_path / "out")
    assert result.exit_code == 2 and "bad.png" in result.output and (tmp_path / "out/frame.json").exists()


def test_two_images_of_one_name_are_refused(frame, tmp_path):
    with pytest.raises(Refusal, match="overwrite"):
        vessels(frame, frame.with_suffix(".jpg"), "--out", tmp_path)


@pytest.mark.parametrize("white", [1, 255])
def test_ones_own_map_is_traced_in_the_networks_place(frame, tmp_path, white):
    (maps := tmp_path / "maps").mkdir()
    cv2.imwrite(str(maps / "frame.png"), cv2.line(np.zeros((512, 512), np.uint8), (50, 400), (450, 400), white, 9))
    vessels(frame, "--out", tmp_path, "--probabilities", maps)
    (branch,) = json.loads((tmp_path / "frame.json").read_text())["branches"]
    assert np.abs(np.array(branch["points_px"])[:, 1] - 400).max() < 2


@pytest.mark.parametrize(
    ("diameter_mm", "percent", "side_px"), [(3, 0, 512), (2.5, 55, 512), (4, 70, 512), (3, 45, 1024)]
)
def test_a_narrowed_tube_is_graded_and_a_tapering_one_has_no_lesion(tmp_path, diameter_mm, percent, side_px):
    down_mm, along_mm = (np.indices((side_px, side_px)) - side_px / 2) * FIELD_MM / side_px
    dip = percent / 100 * np.cos(np.pi * np.clip(along_mm / 12, -0.5, 0.5)) ** 2
    radius_mm = diameter_mm / 2 * (1 - along_mm / 500) * (1 - dip) * (np.abs(along_mm) < 50)
    chord_mm = 2 * np.sqrt(np.maximum(radius_mm**2 - (down_mm - 8 * np.sin(along_mm / 25)) ** 2, 0))
    light = 160 * np.exp(-cv2.GaussianBlur(0.12 * chord_mm, (0, 0), 0.25 * side_px / FIELD_MM))
    cv2.imwrite(str(tmp_path / "tube.png"), np.random.default_rng(0).normal(light, 2).astype(np.uint8))
    (maps := tmp_path / "maps").mkdir()
    cv2.imwrite(str(maps / "tube.png"), cv2.dilate(np.uint8(chord_mm > 0), np.ones((3, 3))))
    vessels(tmp_path / "tube.png", "--out", tmp_path, "--probabilities", maps, "--picture")
    lesions = json.loads((tmp_path / "tube.json").read_text())["lesions"]
    assert len(lesions) == (percent > 0)
    for lesion in lesions:
        assert lesion["stenosis_percent"] == pytest.approx(percent, abs=8)
        assert lesion["reference_mm"] == pytest.approx(diameter_mm, abs=0.25)
        assert lesion["length_mm"] == pytest.approx(12, abs=3)
        assert lesion["point_px"] == pytest.approx([side_px / 2] * 2, abs=side_px / 100)

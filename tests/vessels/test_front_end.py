"""The network and the tracing on the phantom, whose truth is known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from guidance.errors import Refusal
from guidance.vessels.channels import ARTERIES
from guidance.vessels.features import find_features
from guidance.vessels.tracing import trace_vessels
from simulators.coronary import scenario


def last_frame(made):
    frame, truth = [(message, truth) for message, truth in made.play() if truth][-1]
    return frame.pixels, truth


def traced(pixels, truth):
    return trace_vessels(find_features(pixels, float(truth.pixel_mm.mean())))


def points_px(vessels):
    return np.vstack([vessel.points_px for vessel in vessels])


def dry(made):
    return replace(made, runs=(replace(made.runs[0], injections=(), guide_wire=True),))


@pytest.mark.parametrize(
    ("seed", "kind", "size_px", "bits"),
    [(0, "plain", 512, 8), (1, "plain", 256, 8), (2, "pan", (600, 800), 12), (3, "dual", 1024, 16)],
)
def test_finds_the_injected_tree_and_little_else(seed, kind, size_px, bits):
    pixels, truth = last_frame(scenario(seed, kind, size_px=size_px, bits=bits, fps=1))
    found_px, pixel_mm = points_px(traced(pixels, truth)), truth.pixel_mm.mean()
    gaps_mm = KDTree(found_px).query(truth.points_px[0, truth.in_view[0] & truth.reachable])[0] * pixel_mm
    assert (gaps_mm < 1).mean() > 0.88 and np.median(gaps_mm) < 0.25
    assert (KDTree(truth.points_px[0, truth.contrast > 0]).query(found_px)[0] * pixel_mm < 20).mean() > 0.95


@pytest.mark.parametrize(("seed", "side"), [(1, "left"), (2, "right")])
def test_the_tree_is_one_piece_from_the_ostium_with_true_radii_and_the_right_name(seed, side):
    made = scenario(seed, side=side, fps=1)
    pixels, truth = last_frame(made)
    vessels, pixel_mm = traced(pixels, truth), truth.pixel_mm.mean()
    assert [vessel.parent < 0 for vessel in vessels].count(True) == 1
    assert np.linalg.norm(vessels[0].points_px[0] - truth.points_px[0, np.argmax(truth.reachable)]) * pixel_mm < 5
    for index, vessel in enumerate(vessels[1:], 1):
        assert (
            0 <= vessel.parent < index and KDTree(vessels[vessel.parent].points_px).query(vessel.points_px[0])[0] < 1e-6
        )
    gaps_px, nearest = KDTree(truth.points_px[0, truth.reachable]).query(points_px(vessels))
    true_px = (np.concatenate([b.radius_mm for b in made.ct.branches]) / truth.pixel_mm[0])[truth.reachable][nearest]
    assert np.median(np.abs(np.concatenate([v.radius_px for v in vessels]) - true_px)[gaps_px < 3]) * pixel_mm < 0.2
    on_right = np.concatenate([vessel.artery for vessel in vessels]) == ARTERIES.index("RCA")
    assert np.mean(on_right == (side == "right")) > 0.9


def test_catheters_wires_and_bones_are_hardly_ever_vessels():
    scenes = [dry(scenario(seed, kind, fps=1)) for seed in (4, 5, 6, 7) for kind in ("rough", "pan", "irregular")]
    assert sum(bool(traced(*last_frame(made))) for made in scenes) <= 1


def test_a_wires_end_is_a_device():
    made = dry(scenario(1, side="left", fps=1))
    pixels, truth = last_frame(made)
    features, path = find_features(pixels), made.patient.arteries.main_path("left")
    columns, rows = truth.points_px[0, path[15:]].round().astype(int).T
    assert np.sum(cv2.dilate(features.probability("device"), np.ones((7, 7)))[rows, columns] > 0.5) > 20
    assert features.probability("artery")[rows, columns].max() < 0.5


def test_the_catheters_tip_is_found_at_the_ostium():
    found = 0
    for seed in range(8):
        made = scenario(seed, side="left", fps=1)
        pixels, truth = last_frame(replace(made, runs=(replace(made.runs[0], injections=()),)))
        gaps_px = np.linalg.norm(
            find_features(pixels).tips[:1, :2] - truth.points_px[0, np.argmax(truth.reachable)], axis=1
        )
        found += np.sum(gaps_px * truth.pixel_mm.mean() < 5)
    assert found >= 6


def test_text_burnt_into_the_picture_is_not_a_vessel():
    pixels, truth = last_frame(scenario(0, fps=1))
    for ink, row in ((255, 40), (0, 495)):
        cv2.putText(pixels, "RAO 30 CAUD 25 FRAME 112", (60, row), cv2.FONT_HERSHEY_SIMPLEX, 0.9, ink, 2)
    found_px = points_px(traced(pixels, truth))
    assert not ((np.abs(found_px[:, 1] - 256) > 215) & (found_px[:, 0] > 200)).any()


@pytest.mark.parametrize("shape", [(64, 64), (64, 900), (512, 512), (4096, 64)])
@pytest.mark.parametrize("pixel_mm", [None, 0.05, 1.0, 5.0])
def test_blank_and_noisy_images_give_no_vessels(shape, pixel_mm):
    noise = np.random.default_rng(0).normal(120, 15, shape).astype(np.uint8)
    for pixels in (0 * noise, noise):
        assert trace_vessels(find_features(pixels, pixel_mm)) == []


def test_gain_and_bit_depth_change_nothing_and_features_cannot_be_changed():
    pixels, _ = last_frame(scenario(0, fps=1))
    features, deep = find_features(pixels), find_features(pixels.astype(np.uint16) * 16)
    assert np.abs(features.maps.lumen - deep.maps.lumen).mean() < 0.003
    with pytest.raises(ValueError, match="read-only"):
        features.centres.points_px[0] = 0


def drawn(*lines, width=7):
    return cv2.polylines(np.zeros((512, 512), np.float32), [np.array(line) for line in lines], False, 1.0, width)


def test_a_given_map_stands_in_for_the_network_and_is_carried_through_a_crossing():
    trunk, crossing = [(60, 60), (250, 250), (450, 300)], [(130, 130), (150, 330), (330, 200), (400, 120)]
    vessels = trace_vessels(find_features(np.full((512, 512), 99, np.uint8), probability=drawn(trunk, crossing)))
    for before, after in (((220, 220), (330, 270)), ((215, 283), (300, 222))):
        assert any(KDTree(vessel.points_px).query([before, after])[0].max() < 3 for vessel in vessels)
    assert np.median(vessels[0].radius_px) == pytest.approx(4, abs=1) and vessels[0].name is None


@pytest.mark.parametrize("probability", [np.zeros((10, 10)), np.full((64, 64), 255.0), np.full((64, 64), np.nan)])
def test_a_map_of_the_wrong_shape_or_range_is_refused(probability):
    with pytest.raises(Refusal, match="vessel probabilities"):
        find_features(np.zeros((64, 64), np.uint8), probability=probability)

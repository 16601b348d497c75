from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from guidance.coronary.roadmap.extraction import extract_vessels
from guidance.geometry.curves import arc_length, even_positions, sample
from guidance.work import finish
from simulators.coronary import scenario


def first_and_last(case):
    (before, _), *_, (frame, truth) = [(message, truth) for message, truth in case.play() if truth]
    return before.pixels, frame.pixels, truth


def dense_px(vessels):
    return np.vstack([sample(vessel.points_px, even_positions(vessel.points_px, 1.0)) for vessel in vessels])


def extract(pixels, truth, before=None):
    return finish(extract_vessels(pixels, float(truth.pixel_mm.mean()), before))


@pytest.mark.parametrize(
    ("seed", "kind", "size_px", "bits"),
    [(0, "plain", 512, 8), (1, "plain", 256, 8), (2, "pan", (600, 800), 12), (3, "dual", 1024, 16)],
)
def test_finds_the_injected_tree_and_little_else(seed, kind, size_px, bits):
    case = scenario(seed, kind, size_px=size_px, bits=bits, fps=1)
    before, pixels, truth = first_and_last(case)
    found_px, pixel_mm = dense_px(extract(pixels, truth, before)), truth.pixel_mm.mean()
    true_px = truth.points_px[0, truth.in_view[0] & truth.reachable]
    gaps_mm = KDTree(found_px).query(true_px)[0] * pixel_mm
    assert (gaps_mm < 1).mean() > 0.85 and np.median(gaps_mm) < 0.25
    assert (KDTree(truth.points_px[0, truth.contrast > 0]).query(found_px)[0] * pixel_mm < 20).mean() > 0.95


def test_branches_start_on_their_parents_and_the_first_at_the_ostium():
    case = scenario(1, fps=1)
    before, pixels, truth = first_and_last(case)
    vessels, pixel_mm = extract(pixels, truth, before), truth.pixel_mm.mean()
    ostium_px = truth.points_px[0, np.flatnonzero(truth.reachable)[0]]
    assert np.linalg.norm(vessels[0].points_px[0] - ostium_px) * pixel_mm < 8
    for index, vessel in enumerate(vessels):
        assert vessel.parent < index and len(vessel.radius_px) == len(vessel.points_px)
        assert np.median(np.diff(arc_length(vessel.points_px))) * pixel_mm == pytest.approx(1, abs=0.35)
        if vessel.parent >= 0:
            assert KDTree(vessels[vessel.parent].points_px).query(vessel.points_px[0])[0] < 1e-6


def test_radii_are_those_of_the_vessels():
    case = scenario(1, fps=1)
    before, pixels, truth = first_and_last(case)
    vessels = extract(pixels, truth, before)
    gaps_px, nearest = KDTree(truth.points_px[0, truth.reachable]).query(np.vstack([v.points_px for v in vessels]))
    true_px = (np.concatenate([b.radius_mm for b in case.ct.branches]) / truth.pixel_mm[0])[truth.reachable][nearest]
    ratios = (np.concatenate([vessel.radius_px for vessel in vessels]) / true_px)[gaps_px < 3]
    assert np.median(np.abs(ratios - 1)) < 0.15


@pytest.mark.parametrize("kind", ["rough", "pan", "irregular"])
def test_catheters_wires_and_bones_alone_give_no_vessels(kind):
    case = scenario(4, kind, fps=1)
    dry = replace(case, runs=(replace(case.runs[0], injections=(), guide_wire=True),))
    before, pixels, truth = first_and_last(dry)
    assert extract(pixels, truth, before) == []


def test_text_burnt_into_the_picture_is_not_a_vessel():
    _, pixels, truth = first_and_last(scenario(0, fps=1))
    cv2.putText(pixels, "RAO 30 CAUD 25 FRAME 112", (60, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 2)
    found_px = dense_px(extract(pixels, truth))
    assert not ((found_px[:, 1] < 45) & (found_px[:, 0] > 200)).any()


@pytest.mark.parametrize("shape", [(64, 64), (64, 900), (512, 512)])
@pytest.mark.parametrize("pixel_mm", [0.05, 0.25, 1.0, 5.0])
def test_blank_and_noisy_images_give_no_vessels(shape, pixel_mm):
    noise = np.random.default_rng(0).normal(120, 15, shape).astype(np.uint8)
    for pixels, before in ((0 * noise, noise), (noise, 0 * noise), (noise, None), (noise[:, :64], noise)):
        assert finish(extract_vessels(pixels, pixel_mm, before)) == []

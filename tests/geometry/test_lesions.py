import numpy as np
import pytest

from guidance.geometry.lesions import find_lesions, reference_diameter

ALONG = np.arange(0, 100, 0.5)
SHAPES = {  # of the distance from the middle, as a share of half the length
    "cosine": lambda x: np.cos(np.pi / 2 * x.clip(0, 1)) ** 2,
    "wedge": lambda x: (1 - x).clip(0),
    "bowl": lambda x: (1 - x**2).clip(0),
    "tube": lambda x: x < 1,
}


def narrowed(healthy, middle_mm, length_mm, share, shape="cosine"):
    return healthy * (1 - share * SHAPES[shape](2 * np.abs(ALONG - middle_mm) / length_mm))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_stenosis_of_any_shape_is_measured_against_the_tapering_vessel(shape):
    random = np.random.default_rng(0)
    for _ in range(40):
        calibre, share, length = random.uniform([1.5, 0.3, 4], [4, 0.8, 25])
        healthy = calibre * (1 + random.uniform(0, 0.006) * (40 - ALONG))
        (lesion,) = find_lesions(ALONG, narrowed(healthy, 40, length, share, shape) + random.normal(0, 0.01, 200))
        assert lesion.stenosis_percent == pytest.approx(100 * share, abs=3)
        assert lesion.reference_mm == pytest.approx(np.interp(lesion.at_mm, ALONG, healthy), abs=0.1)
        assert lesion.length_mm == pytest.approx(length, abs=2)


def test_steps_bulges_an_aneurysm_and_a_fading_tip_are_no_lesions():
    healthy = np.interp(ALONG, [0, 10, 11, 50, 51, 92, 100], [5, 4.8, 3.2, 3, 1.8, 1.6, 0.3])
    healthy[(np.abs(ALONG - 30) < 2) | (np.abs(ALONG - 42) < 2)] *= 1.5
    healthy[np.abs(ALONG - 75) < 5] *= 1.25
    assert find_lesions(ALONG, healthy) == []


def test_ostial_and_tandem_lesions_and_an_occlusion_are_told_apart():
    curve = narrowed(narrowed(narrowed(np.full(200, 3.0), 0, 10, 0.6), 30, 8, 0.5), 42, 8, 0.7)
    curve[(ALONG > 60) & (ALONG < 85)], curve[30:36] = 0, np.nan
    found = find_lesions(ALONG, curve)
    assert [lesion.stenosis_percent for lesion in found] == pytest.approx([60, 50, 70, 100], abs=1)
    assert [lesion.length_mm for lesion in found] == pytest.approx([5, 8, 8, 25], abs=1)
    assert reference_diameter(ALONG, curve) == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("curve", [[2.0], [2.0, 2.0], [0.0, 0.0], [np.nan, np.nan], [np.nan, 2.0]])
def test_a_curve_with_nothing_to_measure_has_no_lesions(curve):
    assert find_lesions(ALONG[: len(curve)], np.array(curve)) == []

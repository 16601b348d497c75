"""The background, seen through a collimator that never moves."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from guidance.coronary.sensing.scene import LEAST_LIKENESS
from guidance.imaging.correlation import correlations
from guidance.imaging.drift import Drift
from guidance.imaging.field import Field


def chest(seed, by_px=(0, 0)):
    """Far fainter than the shutters' edges, as in real runs."""
    texture = 0.2 * gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 2.5)
    image = shift(texture, by_px[::-1], mode="nearest")
    image[:20] += 0.8
    image[:, -14:] += 0.8
    return image.astype(np.float32)


FIELD = Field(gaussian_filter(chest(0), 1))


def test_the_field_ends_at_the_shutters():
    rows, columns = np.nonzero(FIELD.clearance_px)
    assert abs(rows.min() - 20) <= 2 and abs(columns.max() - 113) <= 2


@pytest.mark.parametrize("by_px", [(0, 0), (0.15, 0.1), (0.7, -0.4), (-3.2, 2.5), (7, -9)])
def test_a_pan_is_measured_to_a_fraction_of_a_pixel_however_slow(by_px):
    drift = Drift()
    drift.follow(FIELD.band_pass(chest(0)), FIELD, 12, np.zeros(2))
    found_px, likeness = drift.follow(FIELD.band_pass(chest(0, by_px)), FIELD, 12, np.zeros(2))
    assert np.hypot(*(found_px - by_px)) < 0.04 + 0.03 * np.hypot(*by_px)
    assert likeness > 0.8


def test_another_picture_is_not_taken_for_a_pan():
    drift = Drift()
    drift.follow(FIELD.band_pass(chest(0)), FIELD, 25, np.zeros(2))
    assert drift.follow(FIELD.band_pass(chest(1)), FIELD, 25, np.zeros(2)).likeness < LEAST_LIKENESS


@pytest.mark.parametrize("level", [0.0, 0.7, 3.1])
def test_a_blank_place_correlates_with_nothing(level):
    piece = chest(0)[40:57, 40:57]
    assert np.abs(correlations(np.full((40, 40), level, np.float32), piece - piece.mean())).max() < 0.1

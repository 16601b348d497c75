"""The background as a whole and in patches, seen through a collimator that never moves."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from guidance.coronary.sensing.landmarks import Landmarks
from guidance.coronary.sensing.scene import LEAST_LIKENESS
from guidance.imaging.drift import Drift
from guidance.imaging.field import Field
from guidance.imaging.patches import Patches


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


def test_patches_follow_their_pictures_and_say_when_they_are_gone():
    patches = Patches(20, 10, pixel_mm=1.0)
    patches.renew(FIELD.band_pass(chest(1)), FIELD, np.ones(20, bool))
    readings = patches.read(FIELD.band_pass(chest(1, (-3.3, 1.5))), 1 / 15)
    assert np.abs(np.median(readings.position_mm - patches.home_mm, axis=0) - (-3.3, 1.5)).max() < 0.15
    noise = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    assert not patches.read(FIELD.band_pass(noise), 1 / 15).found.any()


def test_the_table_follows_the_bones_and_neither_the_breath_nor_the_drifts_errors():
    landmarks, panned_mm = Landmarks(pixel_mm=1.0), np.zeros(2)
    for step in range(60):
        image = chest(0)
        image[:, :40] = chest(0, (0, 3 * np.sin(step / 6)))[:, :40]
        band = FIELD.band_pass(image)
        drift_mm = np.array([0.1, -0.1]) * bool(step)
        panned_mm += drift_mm + landmarks.read((band, band), FIELD, drift_mm, 1 / 15, dry=True)[1]
        assert np.hypot(*panned_mm) < 0.3

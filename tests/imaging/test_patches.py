import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from guidance.imaging.patches import Patches, backdrop, band_pass, common_shift


def chest(seed):
    return gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 2.5).astype(np.float32)


@pytest.mark.parametrize("by_px", [(0, 0), (0.7, -0.4), (-3.2, 2.5)])
def test_a_pan_is_measured_to_a_fraction_of_a_pixel(by_px):
    found_px, correlation = common_shift(backdrop(chest(0)), backdrop(shift(chest(0), by_px[::-1], mode="nearest")), 5)
    assert np.hypot(*(found_px - by_px)) < 0.15
    assert correlation > 0.8


def test_a_heart_that_moves_over_half_the_picture_is_not_a_pan():
    moved = chest(0)
    moved[:, 50:] = shift(moved, (2, 0), mode="nearest")[:, 50:]
    assert np.hypot(*common_shift(backdrop(chest(0)), backdrop(moved), 5)[0]) < 0.2


def test_patches_follow_their_pictures_and_say_when_they_are_gone():
    patches = Patches(pixel_mm=1.0)
    patches.renew(band_pass(chest(1)), np.ones(36, bool))
    readings = patches.read(band_pass(shift(chest(1), (1.5, -3.3), mode="nearest")), 1 / 15)
    assert np.abs(np.median(readings.position_mm - patches.home_px, axis=0) - (-3.3, 1.5)).max() < 0.15
    noise = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    assert not patches.read(band_pass(noise), 1 / 15).information.any()

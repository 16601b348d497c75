import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.feature import hessian_matrix, hessian_matrix_eigvals
from skimage.filters import frangi

from guidance.imaging.attenuation import attenuation
from guidance.imaging.ridges import find_ridges, scale_space

PIXEL_MM = 0.23


def across_px(angle, offset_px, side=512):
    rows, columns = np.indices((side, side)) - side / 2
    return columns * np.cos(angle) + rows * np.sin(angle) - offset_px


def tube(angle, offset_px, radius_mm, rng, depth=0.08):
    chord_mm = 2 * np.sqrt(np.maximum(radius_mm**2 - (across_px(angle, offset_px) * PIXEL_MM) ** 2, 0))
    return rng.normal(150 * np.exp(-depth * gaussian_filter(chord_mm, 0.8)), 1.5).astype(np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_centres_are_sub_pixel_and_normals_true_at_any_width_and_angle(seed):
    rng = np.random.default_rng(seed)
    angle, offset_px, radius_mm = rng.uniform(0, np.pi), rng.uniform(-40, 40), rng.uniform(0.5, 2.5)
    image = attenuation(tube(angle, offset_px, radius_mm, rng), PIXEL_MM)
    ridges = find_ridges(scale_space(image))
    points_px, normal = image.px_from_mm(ridges.position_mm) - 256, np.array([np.cos(angle), np.sin(angle)])
    strong = (ridges.height > 0.7 * ridges.height.max()) & (np.abs(points_px).max(axis=1) < 230)
    assert strong.sum() > 100
    assert np.sqrt(np.mean((points_px[strong] @ normal - offset_px) ** 2)) < 0.35
    assert np.abs(ridges.normal[strong] @ normal).mean() > np.cos(np.radians(3))


def test_curvature_agrees_with_scikit_image_and_centres_lie_where_frangi_peaks():
    pixels = tube(0.6, 10, 1.0, np.random.default_rng(0))
    image = attenuation(pixels, PIXEL_MM)
    levels = scale_space(image)
    sigma_px = levels[0].sigma_px
    hessian = hessian_matrix(image.values.astype(float), sigma_px, mode="nearest", use_gaussian_derivatives=True)
    theirs, ours = -hessian_matrix_eigvals(hessian)[1][8:-8, 8:-8] * sigma_px**2, levels[0].across[8:-8, 8:-8]
    assert np.corrcoef(theirs.ravel(), ours.ravel())[0, 1] > 0.97

    ridges, vesselness = find_ridges(levels), frangi(pixels, sigmas=(2, 4))
    columns, rows = image.px_from_mm(ridges.position_mm[ridges.salience > 12]).round().astype(int).T
    assert np.median(vesselness[rows, columns]) > 0.8 * np.quantile(vesselness, 0.999)


def test_an_edge_is_not_a_line():
    dark = gaussian_filter((across_px(1.2, 0) > 0).astype(float), 2)
    pixels = np.random.default_rng(0).normal(170 - 110 * dark, 1.5).astype(np.uint8)
    levels = scale_space(attenuation(pixels, PIXEL_MM))
    assert find_ridges(levels).height.max() < 0.2 * max(level.across.max() for level in levels)


def test_the_bit_depth_changes_nothing():
    pixels = tube(2.0, 0, 1.2, np.random.default_rng(1))
    eight, twelve = (attenuation(each, PIXEL_MM).values for each in (pixels, pixels.astype(np.uint16) * 16))
    assert np.std(eight - twelve) < 0.003


@pytest.mark.parametrize("value", [0, 255])
def test_a_flat_image_has_no_lines(value):
    assert not len(find_ridges(scale_space(attenuation(np.full((64, 300), value, np.uint8), PIXEL_MM))))

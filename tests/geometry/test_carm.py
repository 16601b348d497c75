import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from guidance.errors import Refusal
from guidance.geometry.carm import Geometry

USUAL = {
    "primary_deg": 0,
    "secondary_deg": 0,
    "source_detector_mm": 1000,
    "source_isocentre_mm": 750,
    "pixel_mm": (0.4, 0.2),
}
LEFT, BACK, HEAD = 30 * np.eye(3)


def from_centre_px(point_mm, **values):
    return Geometry(**USUAL | values).camera(201, 401).project(point_mm) - (200, 100)


def test_from_the_front_the_left_is_on_the_right_and_the_head_is_up():
    assert_allclose(from_centre_px(LEFT), (100, 0), atol=1e-9)
    assert_allclose(from_centre_px(HEAD), (0, -200), atol=1e-9)


def test_what_is_nearer_the_source_is_larger():
    assert from_centre_px(LEFT + BACK)[0] == pytest.approx(100 * 750 / 720)


def test_the_spine_is_on_the_right_in_lao_and_is_raised_in_a_cranial_view():
    assert from_centre_px(BACK, primary_deg=40)[0] > 50
    assert from_centre_px(BACK, secondary_deg=30)[1] < -50


def test_flips_rotation_and_table():
    assert_allclose(from_centre_px(LEFT, flip_columns=True), (-100, 0), atol=1e-9)
    assert_allclose(from_centre_px(LEFT, rotation_deg=90), (0, 200), atol=1e-9)
    assert_allclose(from_centre_px(0 * LEFT, table_mm=tuple(LEFT)), (100, 0), atol=1e-9)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-180, 180), st.floats(-90, 90), st.floats(-180, 180), st.booleans())
def test_unprojection_and_the_jacobian_agree_with_projection(primary_deg, secondary_deg, rotation_deg, flip):
    changes = {
        "primary_deg": primary_deg,
        "secondary_deg": secondary_deg,
        "rotation_deg": rotation_deg,
        "flip_rows": flip,
    }
    camera = Geometry(**USUAL | changes).camera(300, 500)
    points_mm = np.random.default_rng(0).normal(0, 40, (5, 3))
    pixels = camera.project(points_mm)
    assert_allclose(camera.unproject(pixels, camera.depth_mm(points_mm)), points_mm, atol=1e-8)
    slopes = np.stack([(camera.project(points_mm + 1e-5 * axis) - pixels) / 1e-5 for axis in np.eye(3)], axis=-1)
    assert_allclose(camera.jacobian(points_mm), slopes, atol=1e-4)


def test_missing_and_impossible_values_are_named():
    with pytest.raises(Refusal, match=r"lacks source_isocentre_mm, pixel_mm.*--geometry"):
        Geometry(primary_deg=0, secondary_deg=0, source_detector_mm=1000).camera(512, 512)
    with pytest.raises(Refusal, match="less than source_detector_mm"):
        Geometry(**USUAL | {"source_isocentre_mm": 1200}).camera(512, 512)
    with pytest.raises(Refusal, match="primary_deg"):
        Geometry.parse({"primary_deg": float("nan")})

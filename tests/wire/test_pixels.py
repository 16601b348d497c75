import numpy as np
import pytest

from guidance.wire.pixels import Levels, without_wild_pixels

PICTURE = np.random.default_rng(0).normal(np.linspace(60, 200, 256), 4, (256, 256)).round()
PLACES = {"corner": np.s_[0, 0], "pixel": np.s_[128, 64], "column": np.s_[:, 0], "blot": np.s_[40:60, 80:100]}


def assert_shows(grey, picture, spoilt=np.s_[:0]):
    """In proportion, so with no offset, and in steps that are finer than its noise."""
    gain = np.median(grey / picture)
    errors = np.abs(grey / gain - picture) / picture.mean()
    assert errors[spoilt].max(initial=0) < 0.35  # within a blot, the picture's median
    errors[spoilt] = 0
    assert errors.max() < 1e-3


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("dtype", "wild"),
    [
        *(("f4", wild) for wild in (1e7, -1e7, 3e38, -100, np.nan, np.inf, -np.inf)),
        *(("f8", 1e300), ("i2", -32768), ("i4", 2**31 - 1), ("u4", 2**32 - 1), ("u2", 65535)),
    ],
)
def test_wild_pixels_spoil_neither_their_own_frame_nor_the_next(dtype, wild, place):
    levels, spoilt = Levels(), PICTURE.astype(dtype)
    spoilt[PLACES[place]] = wild
    assert_shows(without_wild_pixels(levels.grey(spoilt)), PICTURE, PLACES[place])
    assert_shows(levels.grey(PICTURE.astype(dtype)), PICTURE)


@pytest.mark.parametrize("wild", [PICTURE * 1e9, PICTURE * 1e-9, PICTURE - 130, -PICTURE, 0 * PICTURE])
def test_a_whole_wild_frame_is_forgotten(wild):
    levels = Levels()
    for picture in (PICTURE, wild):
        levels.grey(picture)
    assert_shows(levels.grey(PICTURE), PICTURE)


@pytest.mark.parametrize("scale", [1e-8, 1 / 255, 1e12])
def test_floats_may_be_in_any_unit_and_lack_the_corners(scale):
    picture = PICTURE * scale
    picture[np.hypot(*np.mgrid[-128:128, -128:128]) > 128] = np.nan
    assert_shows(Levels().grey(picture)[50:200, 50:200], PICTURE[50:200, 50:200])


def test_the_thin_vessels_of_a_subtracted_image_are_not_wild():
    subtracted = np.random.default_rng(0).normal(0, 1, (256, 256))
    subtracted[:, 101::40] = -300
    assert np.corrcoef(Levels().grey(subtracted).ravel(), subtracted.ravel())[0, 1] > 0.9999


def test_a_sound_image_is_not_copied():
    pixels = PICTURE.astype("u2")
    assert without_wild_pixels(Levels().grey(pixels)) is pixels


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_sender_may_begin_with_a_black_picture(dtype):
    levels = Levels()
    assert not levels.grey(np.zeros(PICTURE.shape, dtype)).any()
    assert_shows(levels.grey(PICTURE.astype(dtype)), PICTURE)

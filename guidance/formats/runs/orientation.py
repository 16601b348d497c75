"""Pictures that are stored one way round, with a note of how to show them."""

import numpy as np

from guidance.arrays import Pixels

ORIENTATION_TAG = 274  # in TIFF and EXIF
# For each of its values, where a step along a stored row, and then down a stored column, goes as (right, down).
STEPS = {
    1: (1, 0, 0, 1),
    2: (-1, 0, 0, 1),
    3: (-1, 0, 0, -1),
    4: (1, 0, 0, -1),
    5: (0, 1, 1, 0),
    6: (0, 1, -1, 0),
    7: (0, -1, -1, 0),
    8: (0, -1, 1, 0),
}


def is_on_its_side(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """As a viewer shows it. Viewers ignore a value that is not one of the eight."""
    right, down = np.reshape(STEPS.get(orientation, STEPS[1]), (2, 2)).sum(axis=0)
    return (pixels.T if is_on_its_side(orientation) else pixels)[::down, ::right]

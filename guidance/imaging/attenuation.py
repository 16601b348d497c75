"""Brings a frame of any size and bit depth to the small logarithmic image that everything is read from."""

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels


def attenuation(pixels: Pixels, size: tuple[int, int] | None = None) -> Floats:
    """Minus the logarithm of brightness, so that a vessel adds the same height on any background.

    `size` is the result's columns and rows; by default the frame's.
    """
    size = size or (pixels.shape[1], pixels.shape[0])
    # OpenCV halves much faster than it shrinks by any other factor.
    while pixels.shape[1] >= 2 * size[0] and not (pixels.shape[0] % 2 or pixels.shape[1] % 2):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    method = cv2.INTER_AREA if pixels.shape[1] > 1.3 * size[0] else cv2.INTER_LINEAR
    values: Floats = cv2.resize(pixels.astype(np.float32), size, interpolation=method)
    # The floor keeps noise in black borders small; taking it from the mean makes the bit depth irrelevant.
    values += 0.15 * cv2.mean(values)[0] + 1e-3
    return np.negative(cv2.log(values), out=values)

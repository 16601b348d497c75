"""X-ray pixels as the 8-bit greys that screens, JPEG and video take."""

import cv2
import numpy as np

from guidance.arrays import Pixels


def greys(pixels: Pixels) -> Pixels:
    """Scale by the number of bits in use. That holds steady through a run, where stretching the range flickers."""
    if pixels.dtype == np.uint8:
        return pixels
    # A few saturated pixels, such as burnt-in text, must not darken the rest.
    brightest = int(np.percentile(pixels[::8, ::8], 99, method="lower"))
    return cv2.convertScaleAbs(pixels, alpha=255 / (2 ** max(brightest.bit_length(), 8) - 1))

"""X-ray pixels as the 8-bit greys that screens, JPEG and video take."""

import cv2
import numpy as np

from guidance.arrays import Pixels

NEARLY_WHITE = 235


def greys(pixels: Pixels) -> Pixels:
    """A uint16 frame does not say how many bits it uses, and a guess that changed between frames would flash."""
    if pixels.dtype == np.uint8:
        return pixels
    brightest = np.percentile(pixels[::8, ::8], 99)  # a few saturated pixels, such as text, must not darken the rest
    return cv2.convertScaleAbs(pixels, alpha=NEARLY_WHITE / max(brightest, NEARLY_WHITE))

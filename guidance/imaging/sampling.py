"""An image's values between its pixels. Beyond its edge they are those at the edge."""

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel


def sampled(image: Floats, points_px: Floats) -> Floats:
    """At (n, ..., 2) columns and rows, to a thirty-second of a pixel."""
    places = points_px.reshape(len(points_px), -1, 2).astype(np.float32)
    values = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(points_px.shape[:-1])


@kernel
def bilinear(image: Floats, x: float, y: float) -> float:
    x, y = min(max(x, 0.0), image.shape[1] - 1.001), min(max(y, 0.0), image.shape[0] - 1.001)
    i, j = int(x), int(y)
    u, v = x - i, y - j
    return (image[j, i] * (1 - u) + image[j, i + 1] * u) * (1 - v) + (
        image[j + 1, i] * (1 - u) + image[j + 1, i + 1] * u
    ) * v

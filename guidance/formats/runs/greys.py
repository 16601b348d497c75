"""Pictures of any type and colour as the unsigned grey levels of a frame."""

import numpy as np

from guidance.arrays import Pixels
from guidance.errors import Refusal

WHITE = 65535


class Greys:
    """For one run. Fractions are scaled by what its first lit picture needs, so that all its frames are alike."""

    def __init__(self) -> None:
        self._scale = 0.0

    def __call__(self, pixels: Pixels) -> Pixels:
        if pixels.ndim == 3:  # green carries most of the light
            pixels = np.ascontiguousarray(pixels[..., 1 if pixels.shape[2] >= 3 else 0])
        if pixels.dtype.kind == "b":
            return pixels.astype(np.uint8) * np.uint8(255)
        if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
            return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        low, high = float(pixels.min()), float(pixels.max())
        if not 0 <= low <= high <= WHITE:
            raise Refusal(f"its pixels run from {low:g} to {high:g}; a frame's must be within 0 to {WHITE}")
        if pixels.dtype.kind != "f":
            return pixels.astype(np.uint16)
        if high and not self._scale:
            self._scale = WHITE if high <= 1 else 256 if high < 64 else 1
        if high * self._scale > 2 * WHITE:
            raise Refusal(f"its pixels reach {high:g}, far above its first frame's; save them as whole numbers")
        return np.rint(np.minimum(pixels * np.float64(self._scale), WHITE)).astype(np.uint16)

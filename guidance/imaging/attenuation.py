"""Brings a frame of any size and bit depth to the small logarithmic image that all evidence is read from."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels

WORKING_PIXEL_MM = 0.46  # a little under the thinnest vessel that CT resolves
LARGEST_SIDE_PX = 340


@dataclass(frozen=True, eq=False)
class Attenuation:
    """Minus the logarithm of brightness, so that a vessel adds the same height on any background."""

    values: Floats  # (rows, columns), float32
    binning: int  # frame pixels to one of these, along each side
    pixel_mm: float  # at the anatomy's depth

    def mm_from_px(self, frame_px: Floats) -> Floats:
        """Frame pixels to millimetres from the centre of this image's first pixel."""
        return (frame_px - (self.binning - 1) / 2) * (self.pixel_mm / self.binning)

    def px_from_mm(self, image_mm: Floats) -> Floats:
        return image_mm * (self.binning / self.pixel_mm) + (self.binning - 1) / 2

    @property
    def size_mm(self) -> Floats:
        """Width and height."""
        return np.array(self.values.shape[::-1]) * self.pixel_mm


def attenuation(pixels: Pixels, pixel_mm: float, binning: int | None = None) -> Attenuation:
    """`pixel_mm` is the size of one of the frame's pixels at the anatomy's depth."""
    if binning is None:
        binning = max(round(WORKING_PIXEL_MM / pixel_mm), math.ceil(max(pixels.shape) / LARGEST_SIDE_PX))
        binning = max(min(binning, min(pixels.shape) // 32), 1)
    rows, columns = (side // binning for side in pixels.shape)
    small, remaining = pixels[: rows * binning, : columns * binning], binning
    while remaining % 2 == 0:  # OpenCV halves much faster than it shrinks by any other factor
        small, remaining = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), remaining // 2
    values = cv2.resize(small, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
    # The floor keeps noise in black borders small; taking it from the mean makes the bit depth irrelevant.
    values += 0.15 * cv2.mean(values)[0] + 1e-3
    return Attenuation(np.negative(cv2.log(values), out=values), binning, pixel_mm * binning)

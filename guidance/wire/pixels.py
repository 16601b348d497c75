"""Pixels of any type and byte order, as the native uint8 or uint16 that a frame holds."""

import cv2
import numpy as np

from guidance.arrays import Pixels
from guidance.errors import Refusal
from guidance.messages import MAX_SIDE_PX

MAX_MESSAGE_BYTES = 4 * MAX_SIDE_PX**2 + 2**20  # the largest image at four bytes a pixel, and its metadata


def check_size(rows: int, columns: int) -> None:
    if not (0 < rows <= MAX_SIDE_PX and 0 < columns <= MAX_SIDE_PX):
        raise Refusal(f"it is {rows} rows by {columns} columns; the limit is {MAX_SIDE_PX} each way")


class Levels:
    """Converts one sender's images. The mapping holds from frame to frame, so that brightness means one thing."""

    def __init__(self) -> None:
        self._range: tuple[float, float] | None = None

    def grey(self, pixels: Pixels) -> Pixels:
        """From (rows, columns) or (rows, columns, 3 or 4). Native unsigned input is not copied."""
        native = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        unsigned = native if native.dtype in ("uint8", "uint16") else self._unsigned(native)
        return unsigned if unsigned.ndim == 2 else cv2.cvtColor(unsigned, cv2.COLOR_RGB2GRAY)

    def _unsigned(self, pixels: Pixels) -> Pixels:
        low, high = float(pixels.min()), float(pixels.max())
        if not max(abs(low), abs(high)) < 1e30:
            raise Refusal("its pixels include NaN or infinity")
        if self._range is None or low < self._range[0] or high > self._range[1]:
            self._range = _range_for(pixels.dtype, low, high)
        floor, ceiling = self._range
        return np.rint((pixels.astype(np.float32) - floor) * (65535 / (ceiling - floor))).astype(np.uint16)


def _range_for(dtype: np.dtype, low: float, high: float) -> tuple[float, float]:
    """Zero stays zero unless there are values below it. Integers that fit in 16 bits keep their values."""
    reach = float(2 ** np.ceil(np.log2(max(-low, high, 1.0))))
    floor = -reach if low < 0 else 0.0
    if dtype.kind == "f":
        return floor, 2 * reach
    return floor, max(floor + 65535, reach if high > floor + 65535 else high)

"""Pixels of any type and byte order, as the native uint8 or uint16 that a frame holds."""

import cv2
import numpy as np

from guidance.arrays import Pixels
from guidance.errors import Refusal
from guidance.messages import MAX_SIDE_PX, PIXEL_TYPES

MAX_MESSAGE_BYTES = 4 * MAX_SIDE_PX**2 + 2**20  # the largest image at four bytes a pixel, and its metadata
COARSE_PX = 64  # a picture's range is judged at about this size, where specks and thin lines do not show
WILD_SHARE = 0.01  # of the pixels, at most, unless their values are absurd
ABSURD = 1e4  # times the picture's own values
LARGEST_VALUE = 1e30
NOISE_BELOW_ZERO = 1 / 16  # of the range: so little, about a black border, does not make a picture signed
SPARE_RANGE = 32  # a mapping is given up once a picture uses less than one part in this many


def check_size(rows: int, columns: int) -> None:
    if not (0 < rows <= MAX_SIDE_PX and 0 < columns <= MAX_SIDE_PX):
        raise Refusal(f"it is {rows} rows by {columns} columns; the limit is {MAX_SIDE_PX} each way")


def without_wild_pixels(pixels: Pixels) -> Pixels:
    """Gives the grey around them to pixels that are not numbers, or lie far outside the range of the picture.

    Those are hot pixels, lines and blots, and the zeros of a flat-field division. An image with none is not copied.
    Takes uint8, uint16 or float32, of which the first has no room for a wild value.
    """
    if pixels.dtype == np.uint8:
        return pixels
    step = max(min(pixels.shape) // COARSE_PX, 1)
    sparse, signed = pixels[::step, ::step].copy(), pixels.dtype.kind == "f"
    if signed and not (numbers := np.abs(sparse) < LARGEST_VALUE).all():
        if 2 * np.count_nonzero(numbers) < numbers.size:
            raise Refusal("most of its pixels are NaN or infinite")
        sparse[~numbers] = np.median(sparse[numbers])
    # Mirrored, so that a bad line at the edge is outvoted too.
    coarse = cv2.medianBlur(cv2.copyMakeBorder(sparse, 1, 1, 1, 1, cv2.BORDER_REFLECT_101), 3)[1:-1, 1:-1]
    coarse = coarse.astype(np.float32)
    spared = int(WILD_SHARE * coarse.size)
    low, middle, high = np.sort(coarse, None)[[spared, coarse.size // 2, -1 - spared]].tolist()
    reach = max(-low, high)
    floor, ceiling = min(2 * low, -NOISE_BELOW_ZERO * reach), high + reach
    if float(pixels.max()) <= ceiling and (not signed or floor <= pixels.min()):
        return pixels
    tame = (pixels >= floor) & (pixels <= ceiling)
    if np.count_nonzero(tame) < (1 - WILD_SHARE) * pixels.size:  # so many may be vessels, in a subtracted image
        tame = np.abs(pixels) <= np.float32(ABSURD * max(reach, 1.0))
    rows, columns = np.divmod(np.flatnonzero(~tame), pixels.shape[1])
    mended = pixels.copy()
    around = np.where((coarse >= floor) & (coarse <= ceiling), coarse, middle)
    mended[rows, columns] = around[rows // step, columns // step]
    return mended


def _one_channel(pixels: Pixels) -> Pixels:
    """From (rows, columns) or (rows, columns, 3 or 4) to native uint8, uint16 or float32, with the same values."""
    native = pixels.dtype.newbyteorder("=")
    with np.errstate(over="ignore", invalid="ignore"):
        usable = pixels.astype(native if native in PIXEL_TYPES else np.float32, copy=False)
    return usable if usable.ndim == 2 else cv2.cvtColor(usable, cv2.COLOR_RGB2GRAY)


class Levels:
    """Converts one sender's images. The mapping holds for as long as it suits them, so that brightness is steady."""

    def __init__(self) -> None:
        self._floor = self._ceiling = 0.0

    def grey(self, pixels: Pixels) -> Pixels:
        """Native unsigned grey input is not copied. Zero stays zero unless much of the range is below it."""
        if pixels.ndim == 2 and pixels.dtype in PIXEL_TYPES:
            return pixels
        values = _one_channel(pixels)
        if values.dtype.kind == "u":
            return values
        values, whole_numbers = without_wild_pixels(values), pixels.dtype.kind != "f"
        low, high = float(values.min()), float(values.max())
        reach = max(-low, high, 1 / LARGEST_VALUE)
        signed = low < (0 if self._floor else -NOISE_BELOW_ZERO * reach)
        fits = high <= self._ceiling <= SPARE_RANGE * reach and (self._floor <= low if signed else not self._floor)
        if not (fits and self._ceiling):
            bound = float(2 ** np.ceil(np.log2(reach)))
            self._floor, self._ceiling = -bound if signed else 0.0, bound if whole_numbers else 2 * bound
        gain = 65535 / (self._ceiling - self._floor)
        if whole_numbers and gain > 0.9999:  # those that fit in 16 bits keep their steps
            gain = 1.0
        scaled = (values - np.float32(self._floor)) * np.float32(gain)
        return np.rint(scaled.clip(0, 65535, out=scaled), out=scaled).astype(np.uint16)

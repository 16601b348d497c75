"""Finds a piece of one image in another."""

import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel


@kernel
def correlations(whole: Floats, piece: Floats) -> Floats:
    """Normalised correlation of a zero-mean piece at every place where it fits."""
    height, width = piece.shape
    stride, rows, columns = whole.shape[1], whole.shape[0] - height + 1, whole.shape[1] - width + 1
    # Laid out at the stride of the whole, the piece makes each place one long product, which vectorises well.
    padded, flat = np.zeros(height * stride, np.float32), whole.ravel()
    for y in range(height):
        for x in range(width):
            padded[y * stride + x] = piece[y, x]
    length, energy = (height - 1) * stride + width, np.sum(piece * piece)
    sums = np.zeros((2, whole.shape[0] + 1, stride + 1))
    for y in range(whole.shape[0]):
        first = second = 0.0
        for x in range(stride):
            first, second = first + whole[y, x], second + whole[y, x] ** 2
            sums[0, y + 1, x + 1], sums[1, y + 1, x + 1] = sums[0, y, x + 1] + first, sums[1, y, x + 1] + second
    scores = np.empty((rows, columns))
    for y in range(rows):
        for x in range(columns):
            product, source = np.float32(0), flat[y * stride + x :]
            for k in range(length):
                product += padded[k] * source[k]
            first = sums[0, y + height, x + width] - sums[0, y, x + width] - sums[0, y + height, x] + sums[0, y, x]
            second = sums[1, y + height, x + width] - sums[1, y, x + width] - sums[1, y + height, x] + sums[1, y, x]
            # Over a blank place, rounding alone would give any score at all.
            scores[y, x] = product / np.sqrt(energy * max(second - first**2 / piece.size, 1e-3 * energy) + 1e-20)
    return scores


@kernel
def summit(scores: Floats, y: int, x: int) -> tuple[Floats, Floats]:
    """The sub-pixel offset of a peak, and the 2x2 curvature there."""
    xx, yy = (
        2 * scores[y, x] - scores[y, x - 1] - scores[y, x + 1],
        2 * scores[y, x] - scores[y - 1, x] - scores[y + 1, x],
    )
    xy = (scores[y - 1, x + 1] + scores[y + 1, x - 1] - scores[y - 1, x - 1] - scores[y + 1, x + 1]) / 4
    xx, yy = max(xx, 1e-6), max(yy, 1e-6)
    xy = min(max(xy, -0.995 * np.sqrt(xx * yy)), 0.995 * np.sqrt(xx * yy))
    gx, gy = (scores[y, x + 1] - scores[y, x - 1]) / 2, (scores[y + 1, x] - scores[y - 1, x]) / 2
    a, b = xx + 0.02 * (xx + yy), yy + 0.02 * (xx + yy)  # damped, or the summit of an edge would run along it
    offset = np.array([b * gx - xy * gy, a * gy - xy * gx]) / (a * b - xy * xy)
    return np.clip(offset, -1.0, 1.0), np.array([[xx, xy], [xy, yy]])

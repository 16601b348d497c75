"""Follows pieces of the background from frame to frame, and the background as a whole."""

from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats, Mask
from guidance.compiled import kernel

GRID = 6  # one patch in each cell of this grid
HALF_PX = 8
SEARCH_PX = 8
MARGIN = 0.08  # of each side: the collimator's edge lies here, and does not move with the patient
LEAST_CORRELATION = 0.55


class Readings(NamedTuple):
    position_mm: Floats  # (patches, 2)
    information: Floats  # (patches, 2, 2): small along an edge, and zero for a patch that was not found


def band_pass(image: Floats) -> Floats:
    """Takes away the brightness and its slope, which change with the dose and the table."""
    return image - cv2.blur(cv2.blur(image, (11, 11)), (11, 11))


def without_lines(image: Floats) -> Floats:
    """What lies behind the vessels and catheters."""
    return cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))


def backdrop(plain: Floats) -> Floats:
    """An image without lines, made fit for `common_shift`: clipped, so that area counts for more than contrast."""
    band = band_pass(plain)
    limit = 1.5 * float(np.abs(band[::3, ::3]).mean()) + 1e-9
    return np.clip(band, -limit, limit, out=band)


def common_shift(before: Floats, after: Floats, reach_px: int) -> tuple[Floats, float]:
    """The shift in pixels that nearly all of a backdrop shares, or zero, and the correlation there."""
    edge = max(reach_px, round(1.5 * MARGIN * min(before.shape)))
    if min(before.shape) < 2 * edge + 8:
        return np.zeros(2), 0.0
    piece = before[edge:-edge, edge:-edge]
    centred = piece - cv2.mean(piece)[0]
    for reach in (1, reach_px):  # the table is nearly always still
        rim = edge - reach
        scores = _correlations(after[rim : after.shape[0] - rim, rim : after.shape[1] - rim].copy(), centred)
        row, column = divmod(int(scores.argmax()), 2 * reach + 1)
        inside = 0 < row < 2 * reach and 0 < column < 2 * reach
        if inside and scores[row, column] > 0.5:
            break
    if not inside:
        return np.zeros(2), 0.0
    shift_px = np.array([column, row]) + _summit(scores, row, column)[0] - reach
    if np.hypot(*shift_px) > 0.2:
        # The heart moves a part of the picture, and the table all of it.
        moved = cv2.getRectSubPix(after, piece.shape[::-1], tuple((np.array(after.shape[::-1]) - 1) / 2 + shift_px))
        gain = np.square(after[edge:-edge, edge:-edge] - piece) - np.square(moved - piece)
        tiles = cv2.resize(gain, (4, 4), interpolation=cv2.INTER_AREA)
        if np.sum(tiles > 0.25 * gain.mean()) < 12 or np.sum(tiles < -0.5 * gain.mean()) > 2:
            return np.zeros(2), float(scores[reach, reach])
    return shift_px, float(scores[row, column])


class Patches:
    """Each patch is compared with its first picture, so that errors do not add up."""

    def __init__(self, pixel_mm: float) -> None:
        self.pixel_mm = pixel_mm
        self.home_px = np.zeros((GRID * GRID, 2))
        self._at_px = np.zeros((GRID * GRID, 2))
        self._pictures = np.zeros((GRID * GRID, 2 * HALF_PX + 1, 2 * HALF_PX + 1), np.float32)
        self.generation = np.zeros(GRID * GRID, int)  # rises when a patch is replaced; 0 before its first picture
        self._likeness = np.ones(GRID * GRID)
        self.unseen_s = np.full(GRID * GRID, np.inf)

    def renew(self, band: Floats, which: Mask) -> None:
        """Take new pictures, each at the most corner-like place in its cell."""
        values = cv2.cornerEigenValsAndVecs(band, HALF_PX + 1, 3)
        worth = values[..., :2].min(axis=2) + 0.15 * values[..., :2].max(axis=2)
        ys, xs = (_cell_edges(side) for side in band.shape)
        for index in np.flatnonzero(which):
            top, left = ys[index // GRID], xs[index % GRID]
            cell = worth[top : ys[index // GRID + 1], left : xs[index % GRID + 1]]
            if cell.size:
                y, x = np.add(np.unravel_index(cell.argmax(), cell.shape), (top, left))
                picture = band[y - HALF_PX : y + HALF_PX + 1, x - HALF_PX : x + HALF_PX + 1]
                self._pictures[index] = picture - picture.mean()
                self.home_px[index] = self._at_px[index] = x, y
                self.generation[index] += 1
            self.unseen_s[index] = 0

    def carry(self, pan_mm: Floats) -> None:
        self.home_px += pan_mm / self.pixel_mm
        self._at_px += pan_mm / self.pixel_mm

    def read(self, band: Floats, step_s: float) -> Readings:
        information = _follow(
            band, self._pictures, self._at_px, self.home_px, self._likeness, SEARCH_PX + 3 * (step_s > 0.1)
        )
        self.unseen_s = np.where(information[:, 0, 0] > 0, 0, self.unseen_s + step_s)
        return Readings(self._at_px * self.pixel_mm, information / self.pixel_mm**2)


def _cell_edges(side_px: int) -> Floats:
    margin = min(round(MARGIN * side_px) + HALF_PX // 2, side_px // 2)
    margin = max(margin, HALF_PX + 1)
    return np.linspace(margin, max(side_px - margin, margin), GRID + 1).astype(int)


@kernel
def _correlations(whole: Floats, piece: Floats) -> Floats:
    """Normalised correlation of a zero-mean piece at every place where it fits."""
    height, width = piece.shape
    stride, rows, columns = whole.shape[1], whole.shape[0] - height + 1, whole.shape[1] - width + 1
    # Laid out at the stride of the whole, the piece makes each place one long product, which vectorises well.
    padded, flat = np.zeros(height * stride, np.float32), whole.ravel()
    for y in range(height):
        padded[y * stride : y * stride + width] = piece[y]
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
            scores[y, x] = product / np.sqrt(energy * max(second - first**2 / piece.size, 0.0) + 1e-20)
    return scores


@kernel
def _summit(scores: Floats, y: int, x: int) -> tuple[Floats, Floats]:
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


@kernel
def _follow(band: Floats, pictures: Floats, at_px: Floats, home_px: Floats, likeness: Floats, reach: int) -> Floats:
    """Updates `at_px` and `likeness` to where each picture is now and how well it fits; returns the information."""
    information = np.zeros((len(pictures), 2, 2))
    for index in range(len(pictures)):
        score, place, curvature = _find(band, pictures[index], at_px[index], home_px[index], 2)
        if score < max(likeness[index] - 0.04, LEAST_CORRELATION):  # most patches hardly move
            score, place, curvature = _find(band, pictures[index], at_px[index], home_px[index], reach)
        likeness[index] += 0.3 * (max(score, 0.0) - likeness[index])
        if score >= LEAST_CORRELATION:
            at_px[index] = place
            information[index] = 12 * score * curvature / (1.02 - score**2)  # a patch holds a dozen independent values
        else:
            at_px[index] += 0.5 * (home_px[index] - at_px[index])
    return information


@kernel
def _find(band: Floats, picture: Floats, at_px: Floats, home_px: Floats, reach: int) -> tuple[float, Floats, Floats]:
    """The best correlation within reach, its place and its curvature; -1 if there is no peak."""
    x, y = round(at_px[0]), round(at_px[1])
    left, top = max(x - HALF_PX - reach, 0), max(y - HALF_PX - reach, 0)
    whole = band[top : max(y + HALF_PX + reach + 1, 0), left : max(x + HALF_PX + reach + 1, 0)].copy()
    if min(whole.shape) < 2 * HALF_PX + 3:
        return -1.0, at_px, np.zeros((2, 2))
    scores, best, row, column = _correlations(whole, picture), -np.inf, 0, 0
    for j in range(scores.shape[0]):
        for i in range(scores.shape[1]):
            # Along an edge every place is as good as the next; the pull of home keeps the patch from wandering.
            away = (left + i + HALF_PX - home_px[0]) ** 2 + (top + j + HALF_PX - home_px[1]) ** 2
            if scores[j, i] - 6e-4 * away > best:
                best, row, column = scores[j, i] - 6e-4 * away, j, i
    if not (0 < row < scores.shape[0] - 1 and 0 < column < scores.shape[1] - 1):
        return -1.0, at_px, np.zeros((2, 2))
    offset, curvature = _summit(scores, row, column)
    return scores[row, column], offset + np.array([left + column + HALF_PX, top + row + HALF_PX]), curvature

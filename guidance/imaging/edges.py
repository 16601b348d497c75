"""Oriented edges, measured against each neighbourhood's own noise and clutter."""

from dataclasses import dataclass

import cv2
import numpy as np

from guidance.arrays import Floats, Mask, Pixels
from guidance.compiled import kernel
from guidance.work import Work

FINEST_PIXEL_MM = 0.28  # finer images are shrunk to this
EDGE_MM = 0.5  # Gaussian width at which edges are taken
FLESH_MM = 2.5  # slopes broader than this are soft tissue and scatter
NEIGHBOURHOOD_MM = 11.0
BORDER_MM = 3.0  # kept clear of the field's edge, which is itself the strongest edge there is
COARSE = 4
DIRECTIONS, CELL_MM = 16, 1.5


@dataclass(frozen=True, eq=False)
class Edges:
    """The brightness gradient of one image. Where there is only noise, each component has about unit variance."""

    gradient: Floats  # (rows, columns, 2) float32, as (along columns, along rows); zero outside the field
    field: Mask  # (rows, columns)


def working_size(rows: int, columns: int, pixel_mm: float) -> tuple[int, int]:
    """A whole factor is preferred if it comes near enough, since it is the quickest to average over."""
    factor = max(FINEST_PIXEL_MM / pixel_mm, 1.0)
    factor = int(factor) if int(factor) > 0.8 * factor else factor
    return max(round(rows / factor), 2 * COARSE), max(round(columns / factor), 2 * COARSE)


def edges_bytes(rows: int, columns: int, pixel_mm: float) -> int:
    """The memory that an image's `Edges` take."""
    return 9 * int(np.prod(working_size(rows, columns, pixel_mm)))


def find_edges(pixels: Pixels, pixel_mm: float) -> Edges:
    """`pixel_mm` is a pixel's size at the bone. The result is of `working_size`, and blind to gain and offset."""
    rows, columns = working_size(pixels.shape[0], pixels.shape[1], pixel_mm)
    pixel_mm *= pixels.shape[0] / rows
    image = _resized(pixels.astype(np.float32), rows, columns, cv2.INTER_AREA)
    small = _resized(image, rows // COARSE, columns // COARSE, cv2.INTER_AREA)
    coarse_mm = COARSE * pixel_mm
    field = _field(small, BORDER_MM / coarse_mm)

    flesh = _resized(_mean_within(small, field, FLESH_MM / coarse_mm), rows, columns)
    detail = _blurred(image, max(EDGE_MM / pixel_mm, 0.8))
    detail -= flesh
    # A mean of square roots is little raised by the edges themselves. Burnt-out parts would lower it.
    sparse = np.ascontiguousarray(detail[: COARSE * len(small) : 2, : COARSE * small.shape[1] : 2])
    down, across = np.diff(sparse, axis=0, append=sparse[-2:-1]), np.diff(sparse, axis=1, append=sparse[:, -2:-1])
    roots = _resized(np.sqrt(np.abs(down)) + np.sqrt(np.abs(across)), len(small), small.shape[1], cv2.INTER_AREA)
    lit = field & (small < small.max() - 0.004 * np.ptp(small))
    roots = _mean_within(roots / 2, lit, NEIGHBOURHOOD_MM / coarse_mm)
    floor = 0.7 * np.median(sample) if len(sample := roots[::2, ::2][lit[::2, ::2]]) else 0.0
    gain = (0.82 / (np.maximum(roots, floor) + 1e-3)) ** 2  # the mean of sqrt|x| is 0.82 for a standard normal x
    inside = _resized(field.astype(np.uint8), rows, columns, cv2.INTER_NEAREST).view(bool)
    return Edges(_scaled_gradient(detail, _resized(gain.astype(np.float32), rows, columns), inside), inside)


def edge_nearness(edges: Edges, pixel_mm: float) -> Work[Floats]:
    """For searches: how near each cell is to a long edge that brightens in each of `DIRECTIONS`, from about 0 to 1.

    Returns (directions, rows, columns) with cells of about `CELL_MM`. Clutter's own level is taken off.
    """
    rows, columns = (max(round(side * pixel_mm / CELL_MM), 4) for side in edges.field.shape)
    gradient = cv2.resize(edges.gradient, (2 * columns, 2 * rows), interpolation=cv2.INTER_AREA)
    y, x = np.mgrid[-5:6, -5:6]
    nearness = np.empty((DIRECTIONS, rows, columns), np.float32)
    for turn in range(DIRECTIONS // 2):
        c, s = np.cos(2 * np.pi * turn / DIRECTIONS), np.sin(2 * np.pi * turn / DIRECTIONS)
        stroke = np.exp(-((x * c + y * s) ** 2) / 0.6 - (y * c - x * s) ** 2 / 24).astype(np.float32)
        stroke[stroke < 0.01] = 0  # OpenCV skips the zeros, which are then most of it
        across, along = cv2.split(
            cv2.transform(cv2.filter2D(gradient, -1, stroke / stroke.sum()), np.array([[c, s], [-s, c]]))
        )
        for direction, signed in ((turn, across), (turn + DIRECTIONS // 2, -across)):
            edge = np.clip((signed - np.abs(along) - 0.4) / 1.2, 0, 1)
            near = spread = np.maximum.reduce([edge[::2, ::2], edge[1::2, ::2], edge[::2, 1::2], edge[1::2, 1::2]])
            for fading, element in ((0.85, cv2.MORPH_RECT), (0.6, cv2.MORPH_CROSS), (0.3, cv2.MORPH_CROSS)):
                spread = cv2.dilate(spread, cv2.getStructuringElement(element, (3, 3)))
                near = np.maximum(near, fading * spread)
            nearness[direction] = near - 0.7 * cv2.blur(near, (21, 21))
        yield 0.35
    return nearness


def _resized(image: Pixels, rows: int, columns: int, method: int = cv2.INTER_LINEAR) -> Pixels:
    return image if image.shape == (rows, columns) else cv2.resize(image, (columns, rows), interpolation=method)


def _blurred(image: Floats, sigma_px: float) -> Floats:
    """A wide blur is done on a smaller copy, so that its cost does not grow with its width."""
    (rows, columns), shrink = image.shape, max(int(sigma_px / 2), 1)
    small = _resized(image, max(rows // shrink, 1), max(columns // shrink, 1), cv2.INTER_AREA)
    side = 2 * int(np.ceil(3 * sigma_px / shrink)) + 1
    return _resized(cv2.GaussianBlur(small, (side, side), sigma_px / shrink), rows, columns)


def _mean_within(values: Floats, mask: Mask, sigma_px: float) -> Floats:
    weights = mask.astype(np.float32)
    return _blurred(values * weights, sigma_px) / (_blurred(weights, sigma_px) + 1e-6)


def _field(image: Floats, border_px: float) -> Mask:
    """What the collimator leaves open: the convex hull of all that is not nearly black."""
    bright = (image > image.min() + 0.06 * np.ptp(image)).astype(np.uint8)
    outlines = cv2.findContours(cv2.medianBlur(bright, 5), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    field = np.zeros_like(bright)
    if outlines:
        cv2.fillConvexPoly(field, cv2.convexHull(np.vstack(outlines)), (1,))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(border_px + 1) + 1,) * 2)
    return cv2.erode(field, disc, borderValue=(0,)).view(bool)


@kernel
def _scaled_gradient(image: Floats, gain: Floats, field: Mask) -> Floats:
    rows, columns = image.shape
    gradient = np.zeros((rows, columns, 2), np.float32)
    for r in range(1, rows - 1):
        for c in range(1, columns - 1):
            scale = gain[r, c] * field[r, c]
            gradient[r, c, 0] = scale * (image[r, c + 1] - image[r, c - 1])
            gradient[r, c, 1] = scale * (image[r + 1, c] - image[r - 1, c])
    return gradient

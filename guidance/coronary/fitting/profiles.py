"""Measures each node's offset and contrast by comparing the image's profile with a rendering of the tree itself.

Where vessels overlap, branch or run side by side, the front end sees one centreline, in the wrong place for both. A
rendering from the tree's radii has the same overlaps, so the shift between it and the image is free of them.
"""

from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import BLUR, BLUR_PX, Observation
from guidance.imaging.sampling import bilinear

SAMPLE_PX = 0.9
FLANK_SIGMAS = 2.8  # of background on each side of the vessel


class Profiles(NamedTuple):
    """For each node. Variances are infinite where nothing could be measured."""

    offset_mm: Floats
    offset_variance: Floats
    strength: Floats  # of the contrast in the node's own vessel: attenuation for each millimetre of blood
    strength_variance: Floats  # large under another vessel, from which it cannot be told


def compare(view: Observation, shape: Shape, filled: Floats) -> Profiles:
    """`filled` says how strongly each node is to be drawn as a neighbour of the others."""
    part, (image, noise) = shape.part, view.smoothed
    depth_mm = np.zeros(image.shape, np.float32)  # of blood along each ray
    points_px, radius_px = view.cells(shape.points_mm), shape.radius_mm / view.cell_mm
    _add_discs(depth_mm, points_px, part.point, radius_px, part.length_mm, filled)
    cv2.sepFilter2D(depth_mm, -1, BLUR, BLUR, depth_mm)
    nodes = points_px, part.point, shape.normal, shape.radius_mm, part.radius_mm, shape.shortened, filled
    return Profiles(*_compare(image, noise, BLUR_PX, view.cell_mm, depth_mm, *nodes))


@kernel
def _add_discs(image: Floats, at_px: Floats, point: Ints, radius_px: Floats, length_mm: Floats, filled: Floats) -> None:
    """A line of discs sums to a tube's projection, foreshortening included. `point` is each node's."""
    node = 0
    for i in range(len(at_px)):
        node += node + 2 < len(point) and i > point[node + 1]
        share = (i - point[node]) / (point[node + 1] - point[node])
        value = np.float32(length_mm[i] * (filled[node] + share * (filled[node + 1] - filled[node])))
        edge = np.float32(radius_px[node] + share * (radius_px[node + 1] - radius_px[node]) + 0.5)
        x, y = at_px[i, 0], at_px[i, 1]
        if value < 0.02 or not (abs(x) < 1e5 and abs(y) < 1e5):
            continue
        left, right = max(int(x - edge) + 1, 0), min(int(x + edge) + 1, image.shape[1])
        for row in range(max(int(y - edge) + 1, 0), min(int(y + edge) + 1, image.shape[0])):
            for column in range(left, right):
                inside = edge - np.sqrt(np.float32((column - x) ** 2 + (row - y) ** 2))
                image[row, column] += value * min(max(inside, np.float32(0)), np.float32(1))


@kernel
def _compare(
    smooth: Floats,
    noise: float,
    sigma_px: float,
    pixel_mm: float,
    depth_mm: Floats,
    at_px: Floats,
    point: Ints,
    normal: Floats,
    radius_mm: Floats,
    true_radius_mm: Floats,
    shortened: Floats,
    filled: Floats,
) -> Floats:
    """Across each node, fit the image as a sloping background, the picture, its shift, and more of the node's tube."""
    found = np.zeros((4, len(filled)))
    found[1] = found[3] = np.inf
    rows, drawn, moments, step_mm = np.empty((4, 32)), np.empty(34), np.empty((4, 4)), SAMPLE_PX * pixel_mm
    for node in range(len(filled)):
        x, y, nx, ny = at_px[point[node], 0], at_px[point[node], 1], normal[node, 0], normal[node, 1]
        if not (1 <= x < smooth.shape[1] - 2 and 1 <= y < smooth.shape[0] - 2):
            continue
        half = min(round((radius_mm[node] / pixel_mm + FLANK_SIGMAS * sigma_px) / SAMPLE_PX), 15)
        size, ax, ay = 2 * half + 1, -0.5 * ny / pixel_mm, 0.5 * nx / pixel_mm
        spread_mm2 = radius_mm[node] ** 2 / 3.5 + (sigma_px * pixel_mm) ** 2  # a blurred tube is nearly a Gaussian
        peak_mm = np.pi * true_radius_mm[node] ** 2 / max(shortened[node], 0.4) / np.sqrt(2 * np.pi * spread_mm2)
        for k in range(size + 2):
            u, v = x + (k - half - 1) * SAMPLE_PX * nx, y + (k - half - 1) * SAMPLE_PX * ny
            tube = peak_mm * max(1 - ((k - half - 1) * step_mm) ** 2 / (10 * spread_mm2), 0.0) ** 4
            drawn[k] = bilinear(depth_mm, u, v) + (1 - filled[node]) * tube
            if 0 < k <= size:
                rows[0, k - 1], rows[3, k - 1] = (
                    (bilinear(smooth, u - ax, v - ay) + bilinear(smooth, u + ax, v + ay)) / 2,
                    tube,
                )
        for k in range(size):
            rows[1, k], rows[2, k] = drawn[k + 1], (drawn[k] - drawn[k + 2]) / (2 * step_mm)
        for i in range(4):  # take out the background's level and slope
            level = slope = 0.0
            for k in range(size):
                level, slope = level + rows[i, k], slope + rows[i, k] * (k - half)
            level, slope = level / size, slope * 3 / (half * (half + 1) * size)
            for k in range(size):
                rows[i, k] -= level + slope * (k - half)
            for j in range(i + 1):
                total = 0.0
                for k in range(size):
                    total += rows[i, k] * rows[j, k]
                moments[i, j] = total
        found[0, node], found[1, node], found[2, node], found[3, node] = _regress(moments, size, noise**2, 2 * pixel_mm)
    return found


@kernel
def _regress(moments: Floats, size: int, noise: float, reach_mm: float) -> tuple[float, float, float, float]:
    """From the lower triangle of products of: the image, the picture, its gradient, and the node's own tube."""
    ii, ip, ig, it = moments[0, 0], moments[1, 0], moments[2, 0], moments[3, 0]
    pp, pg, pt, gg, gt, tt = moments[1, 1], moments[2, 1], moments[3, 1], moments[2, 2], moments[3, 2], moments[3, 3]
    determinant = pp * gg - pg * pg + 1e-12
    scale, moved = (gg * ip - pg * ig) / determinant, (pp * ig - pg * ip) / determinant
    # Smoothing leaves about one independent value in three.
    scatter = 3 * (noise + max(ii - scale * ip - moved * ig, 0.0) / (size - 4))
    # The tube against its neighbours (the picture less the tube), which a weak prior ties to the common scale.
    oo, ot, io = pp - 2 * pt + tt + 0.02 * tt, pt - tt, ip - it - moved * (pg - gt) + 0.02 * tt * scale
    own = tt - ot * ot / oo + 1e-12
    strength, strength_variance = (
        (it - moved * gt - ot * io / oo) / own,
        scatter / own + (0.3 * scale * ot) ** 2 / (oo * own),
    )
    if scale <= 0:
        return 0.0, np.inf, strength, strength_variance
    offset_mm = moved / scale
    variance = scatter * (pp + offset_mm**2 * gg) / (determinant * scale**2)
    return min(max(offset_mm, -reach_mm), reach_mm), variance, strength, strength_variance


@kernel
def odds_of_contrast(strength: float, variance: float) -> float:
    """Log odds that a vessel holds contrast like the rest of the tree, whose strength is 1, or some, and not none."""
    if not variance < 1e3:
        return 0.0
    full = 0.7 * _bell(strength - 1, variance + 0.4**2) + 0.3 * _bell(strength - 0.45, variance + 0.15**2)
    return min(max(np.log((full + 0.01) / (_bell(strength, variance + 0.17**2) + 0.01)), -2.0), 2.5)


@kernel
def _bell(miss: float, variance: float) -> float:
    return np.exp(-0.5 * miss * miss / variance) / np.sqrt(variance)

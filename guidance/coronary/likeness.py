"""Measures each node's offset by comparing the image with a picture of the tree itself.

The crest of a line is not its centre where vessels overlap, branch or bend: it is drawn towards the neighbour or the
inside of the bend, by the same amount in every beat. A picture rendered from the CT's radii has the same distortions,
so the shift between the two is free of them.
"""

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.shape import Shape
from guidance.imaging.ridges import TEXTURE_BLOCK, Level, bilinear

SAMPLE_PX = 0.9
FLANK_SIGMAS = 2.8  # of background on each side of the vessel


def compare(level: Level, shape: Shape, filled: Floats) -> tuple[Floats, Floats, Floats]:
    """For each filled node: its offset, the variance of that, and the attenuation for each millimetre of blood.

    The variance is infinite where the image does not resemble the picture.
    """
    seen, part = shape.projection.of(shape.part), shape.part
    depth_mm = picture(level, shape.points_mm, seen.radius_mm, seen.length_mm * part.to_points(filled))
    return _compare(
        level.smooth,
        level.texture,
        level.sigma_px,
        level.pixel_mm,
        depth_mm,
        shape.at_mm,
        shape.normal,
        part.radius_mm,
        filled,
    )


def picture(level: Level, points_mm: Floats, radius_mm: Floats, length_mm: Floats) -> Floats:
    """The depth of blood along each ray, blurred like `level`. `length_mm` is the filled vessel at each point."""
    depth_mm = np.zeros_like(level.smooth)
    _add_discs(depth_mm, points_mm / level.pixel_mm, radius_mm / level.pixel_mm, length_mm)
    return cv2.GaussianBlur(depth_mm, (7, 7), level.sigma_px)


@kernel
def _add_discs(image: Floats, centre_px: Floats, radius_px: Floats, value: Floats) -> None:
    """A line of discs sums to a tube's projection, foreshortening included."""
    for i in range(len(value)):
        x, y, edge = centre_px[i, 0], centre_px[i, 1], radius_px[i] + 0.5
        if value[i] < 0.02 or not (abs(x) < 1e5 and abs(y) < 1e5):
            continue
        for row in range(max(int(y - edge) + 1, 0), min(int(y + edge) + 1, image.shape[0])):
            for column in range(max(int(x - edge) + 1, 0), min(int(x + edge) + 1, image.shape[1])):
                image[row, column] += value[i] * min(max(edge - np.sqrt((column - x) ** 2 + (row - y) ** 2), 0.0), 1.0)


@kernel
def _compare(
    smooth: Floats,
    texture: Floats,
    sigma_px: float,
    pixel_mm: float,
    depth_mm: Floats,
    at_mm: Floats,
    normal: Floats,
    radius_mm: Floats,
    wanted: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Across each node, fit the image as a sloping background plus a scaled and shifted copy of the picture."""
    count, step = len(wanted), SAMPLE_PX
    offset_mm, variance_mm2, strength = np.zeros(count), np.full(count, np.inf), np.zeros(count)
    rows, drawn = np.empty((3, 32)), np.empty(34)
    for node in range(count):
        x, y, nx, ny = at_mm[node, 0] / pixel_mm, at_mm[node, 1] / pixel_mm, normal[node, 0], normal[node, 1]
        if wanted[node] < 0.05 or not (1 <= x < smooth.shape[1] - 2 and 1 <= y < smooth.shape[0] - 2):
            continue
        half = min(round((radius_mm[node] / pixel_mm + FLANK_SIGMAS * sigma_px) / step), 15)
        size, ax, ay = 2 * half + 1, -0.5 * ny / pixel_mm, 0.5 * nx / pixel_mm
        for k in range(size + 2):
            u, v = x + (k - half - 1) * step * nx, y + (k - half - 1) * step * ny
            drawn[k] = (bilinear(depth_mm, u - ax, v - ay) + bilinear(depth_mm, u + ax, v + ay)) / 2
            if 0 < k <= size:
                rows[0, k - 1] = (bilinear(smooth, u - ax, v - ay) + bilinear(smooth, u + ax, v + ay)) / 2
        for k in range(size):
            rows[1, k], rows[2, k] = drawn[k + 1], (drawn[k] - drawn[k + 2]) / (2 * step * pixel_mm)
        for row in rows:  # take out the background's level and slope
            level = slope = 0.0
            for k in range(size):
                level, slope = level + row[k] / size, slope + row[k] * (k - half) * 3 / (half * (half + 1) * size)
            for k in range(size):
                row[k] -= level + slope * (k - half)
        ii = ip = ig = pp = pg = gg = 0.0
        for k in range(size):
            seen, shape, gradient = rows[0, k], rows[1, k], rows[2, k]
            ii, ip, ig = ii + seen * seen, ip + seen * shape, ig + seen * gradient
            pp, pg, gg = pp + shape * shape, pg + shape * gradient, gg + gradient * gradient
        determinant = pp * gg - pg * pg + 1e-12
        scale, moved = (gg * ip - pg * ig) / determinant, (pp * ig - pg * ip) / determinant
        if scale > 0:
            # Smoothing leaves about one independent value in three.
            noise = (1.5 * texture[int(y) // TEXTURE_BLOCK, int(x) // TEXTURE_BLOCK]) ** 2
            scatter = 3 * (noise + max(ii - scale * ip - moved * ig, 0.0) / (size - 4))
            offset_mm[node], strength[node] = min(max(moved / scale, -2 * pixel_mm), 2 * pixel_mm), scale
            variance_mm2[node] = scatter * (pp + (moved / scale) ** 2 * gg) / (determinant * scale**2)
    return offset_mm, variance_mm2, strength

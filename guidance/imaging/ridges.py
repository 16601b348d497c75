"""Centres of dark lines at several widths, with direction and sub-pixel position.

A centre is where the slope across the line vanishes (Steger, IEEE TPAMI 20:113, 1998). Unlike Frangi's filter, a
line must fall away on both sides, which rejects the diaphragm and the collimator, and its height is judged against
the texture around it, so that no threshold depends on dose or contrast.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.imaging.attenuation import Attenuation

# The Gaussian's width in working pixels, and the stride at which centres are sought.
SCALES = ((1.15, 1), (2.2, 2), (4.0, 2))
MIN_SALIENCE = 3.5  # noise alone gives about 3
TEXTURE_BLOCK = 16
MIN_TEXTURE = 4e-4  # keeps flat borders and noise-free images from making everything salient


class Level(NamedTuple):
    """The image at one scale."""

    smooth: Floats
    across: Floats  # scale-normalised curvature across the strongest line at each pixel
    texture: Floats  # by block: the curvature that noise and background give
    sigma_px: float
    pixel_mm: float


@dataclass(frozen=True, eq=False)
class Ridges:
    """One row for each centre found. A line usually appears at more than one scale."""

    position_mm: Floats  # (n, 2), as Attenuation.mm_from_px gives
    normal: Floats  # (n, 2), unit, of either sign
    height: Floats  # attenuation above both sides
    salience: Floats  # height over the local texture at that scale
    scale_mm: Floats  # the Gaussian's width
    spacing_mm: Floats  # about how much line each centre stands for

    def __len__(self) -> int:
        return len(self.height)


def scale_space(image: Attenuation) -> tuple[Level, ...]:
    levels, smooth, last_sigma, last_stride = [], image.values, 0.0, 1
    for sigma, stride in SCALES:
        step = np.sqrt(sigma**2 - last_sigma**2) / last_stride
        size = 2 * round(2.8 * step) + 1
        smooth = cv2.GaussianBlur(smooth, (size, size), step, borderType=cv2.BORDER_REPLICATE)
        smooth = np.ascontiguousarray(smooth[:: stride // last_stride, :: stride // last_stride])
        levels.append(Level(smooth, *_curvatures(smooth, sigma / stride), sigma / stride, stride * image.pixel_mm))
        last_sigma, last_stride = sigma, stride
    return tuple(levels)


def find_ridges(levels: tuple[Level, ...]) -> Ridges:
    rows = np.concatenate([_centres(*level) for level in levels])
    return Ridges(*(np.ascontiguousarray(rows[:, part]) for part in (slice(0, 2), slice(2, 4), 4, 5, 6, 7)))


@kernel
def _centres(smooth: Floats, across: Floats, texture: Floats, sigma_px: float, pixel_mm: float) -> Floats:
    rows, columns = smooth.shape
    found, count = np.empty((rows * columns // 2, 8)), 0
    shifts, levels = np.empty((3, columns), np.float32), np.empty(columns, np.float32)
    chosen, reach = np.empty(columns, np.int64), 2.3 * sigma_px
    for y in range(2, rows - 2):
        if y == 2 or y % TEXTURE_BLOCK == 0:
            for x in range(columns):
                levels[x] = texture[y // TEXTURE_BLOCK, x // TEXTURE_BLOCK]
        _normals_and_offsets(smooth[y - 1], smooth[y], smooth[y + 1], across[y], sigma_px, shifts)
        many = 0
        for x in range(2, columns - 2):  # without branches, which noise makes unpredictable
            within = abs(shifts[2, x]) * max(abs(shifts[0, x]), abs(shifts[1, x])) <= 0.56
            chosen[many] = x
            many += within & (across[y, x] >= MIN_SALIENCE * levels[x])
        for x in chosen[: min(many, len(found) - count)]:
            nx, ny, offset = shifts[0, x], shifts[1, x], shifts[2, x]
            cx, cy = x + offset * nx, y + offset * ny
            peak = smooth[y, x] + across[y, x] * offset**2 / (2 * sigma_px**2)
            left = peak - bilinear(smooth, cx - reach * nx, cy - reach * ny)
            right = peak - bilinear(smooth, cx + reach * nx, cy + reach * ny)
            # On a slope the two falls differ; beside a step one of them is nothing.
            height = min(across[y, x], 1.3 * min(left, right))
            row = found[count]
            row[0], row[1], row[2], row[3] = cx * pixel_mm, cy * pixel_mm, nx, ny
            row[4], row[5], row[6], row[7] = height, height / levels[x], sigma_px * pixel_mm, pixel_mm
            count += height >= MIN_SALIENCE * levels[x]
    return found[:count]


@kernel
def _normals_and_offsets(
    above: Floats, here: Floats, below: Floats, across: Floats, sigma_px: float, out: Floats
) -> None:
    """For one row: each pixel's normal, and how far along it the slope vanishes."""
    unscale, half, quarter = np.float32(1 / sigma_px**2), np.float32(0.5), np.float32(0.25)
    out_x, out_y, out_offset = out[0], out[1], out[2]
    for x in range(len(here) - 2):
        twice, curvature = here[x + 1] + here[x + 1], across[x + 1] * unscale
        xx, yy = twice - here[x] - here[x + 2], twice - above[x + 1] - below[x + 1]
        xy = (above[x + 2] + below[x] - above[x] - below[x + 2]) * quarter
        nx, ny = curvature - yy if xx > yy else xy, xy if xx > yy else curvature - xx
        unit = np.float32(1) / np.sqrt(nx * nx + ny * ny + np.float32(1e-30))
        slope = (nx * (here[x + 2] - here[x]) + ny * (below[x + 1] - above[x + 1])) * half * unit
        out_x[x + 1], out_y[x + 1], out_offset[x + 1] = nx * unit, ny * unit, slope / curvature


@kernel
def _curvatures(smooth: Floats, sigma_px: float) -> tuple[Floats, Floats]:
    """Scale-normalised curvature across lines, and by block the curvature along them, to which lines add little."""
    rows, columns = smooth.shape
    across = np.zeros((rows, columns), np.float32)
    blocks = ((rows - 1) // TEXTURE_BLOCK + 1, (columns - 1) // TEXTURE_BLOCK + 1)
    along, counts = np.zeros((blocks[0], columns), np.float32), np.zeros(blocks[0])
    norm, half, quarter = np.float32(sigma_px**2), np.float32(0.5), np.float32(0.25)
    for y in range(1, rows - 1):
        above, here, below, out, total = smooth[y - 1], smooth[y], smooth[y + 1], across[y], along[y // TEXTURE_BLOCK]
        counts[y // TEXTURE_BLOCK] += 1
        for x in range(columns - 2):
            twice = here[x + 1] + here[x + 1]
            xx, yy = twice - here[x] - here[x + 2], twice - above[x + 1] - below[x + 1]
            xy = (above[x + 2] + below[x] - above[x] - below[x + 2]) * quarter
            mean, spread = (xx + yy) * half, np.sqrt((xx - yy) * (xx - yy) * quarter + xy * xy)
            out[x + 1] = (mean + spread) * norm
            total[x + 1] += abs(abs(mean) - spread) * norm
    local = np.empty(blocks)
    for j in range(blocks[0]):
        for i in range(blocks[1]):
            cells = along[j, i * TEXTURE_BLOCK : (i + 1) * TEXTURE_BLOCK]
            local[j, i] = cells.sum() / max(len(cells) * counts[j], 1)
    # Crossings and bends raise a block's figure, so take a low quantile of its neighbourhood.
    texture, typical, near = np.empty(blocks), np.median(local), np.empty(9)
    for j in range(blocks[0]):
        for i in range(blocks[1]):
            for k in range(9):
                near[k] = local[min(max(j + k // 3 - 1, 0), blocks[0] - 1), min(max(i + k % 3 - 1, 0), blocks[1] - 1)]
            fourth = 0.0
            for value in near:
                lower = 0
                for other in near:
                    lower += int(other < value)
                fourth = max(fourth, value * (lower <= 3))
            texture[j, i] = max(min(fourth, 1.6 * typical), 0.7 * typical, MIN_TEXTURE)
    return across, texture


@kernel
def bilinear(image: Floats, x: float, y: float) -> float:
    x, y = min(max(x, 0.0), image.shape[1] - 1.001), min(max(y, 0.0), image.shape[0] - 1.001)
    i, j = int(x), int(y)
    u, v = x - i, y - j
    return (image[j, i] * (1 - u) + image[j, i + 1] * u) * (1 - v) + (
        image[j + 1, i] * (1 - u) + image[j + 1, i + 1] * u
    ) * v

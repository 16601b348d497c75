"""Cross-sections of a vessel: rays from its centreline, the circle that their ends fit, and a smooth line."""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import binary_dilation, gaussian_filter1d

from guidance.arrays import Floats, Mask
from guidance.geometry.curves import unit

STEP_MM = 0.5
RAYS = 16
FINEST_BEND_MM = 7.0  # the wavelength below which wiggles are taken for noise
FINEST_UNSEEN_BEND_MM = 30.0  # the same across a gap, which is aimed from the course on either side
AIM_MM = 5.0
FINEST_WAIST_MM = 0.35  # radii are smoothed no more than this, which would blunt a short stenosis

_ANGLES = np.arange(RAYS) * 2 * np.pi / RAYS
_CIRCLE = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]


def section_axes(points_mm: Floats) -> Floats:
    """(n, 2, 3): two unit vectors across the line at each point."""
    along = unit(gaussian_filter1d(np.gradient(points_mm, axis=0), 1.0 / STEP_MM, axis=0, mode="nearest"))
    first = unit(np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)]))
    return np.stack([first, np.cross(along, first)], axis=1)


def ray_points(points_mm: Floats, axes: Floats, reach_mm: Floats) -> Floats:
    """(n, RAYS, len(reach_mm), 3)."""
    return points_mm[:, None, None] + (_CIRCLE @ axes)[:, :, None] * reach_mm[:, None]


def wall_distance(excess: Floats, reach_mm: Floats) -> Floats:
    """Where each ray's values first fall below zero; NaN if they start below it, or never get there."""
    first = (excess < 0).argmax(axis=-1)[..., None]
    inside, outside = (np.take_along_axis(excess, index, -1)[..., 0] for index in (first - 1, first))
    share = outside / np.minimum(outside - inside, -1e-9)
    return np.where(first[..., 0] > 0, reach_mm[first[..., 0]] - share * (reach_mm[1] - reach_mm[0]), np.nan)


def fit_circles(wall_mm: Floats) -> tuple[Floats, Floats, Floats]:
    """Each section's centre (n, 2) and radius, and the share of its rays that agree.

    Rays that escape into a side branch or a chamber are long, and lose their weight.
    """
    found = np.isfinite(wall_mm)
    ends = np.where(found, wall_mm, 0)[..., None] * _CIRCLE
    ordered = np.sort(np.where(found, wall_mm, np.inf), axis=1)
    radius = np.nan_to_num(ordered[np.arange(len(ordered)), found.sum(axis=1) // 2], posinf=1.0)
    centre = np.zeros((len(wall_mm), 2))
    for tolerance in (0.6, 0.4, 0.3, 0.3):
        offsets = ends - centre[:, None]
        distance = np.linalg.norm(offsets, axis=-1) + 1e-9
        residual = distance - radius[:, None]
        weight = found / (1 + (residual / (tolerance * radius[:, None] + 0.05)) ** 2) ** 2
        design = np.concatenate([offsets / distance[..., None], np.ones((*found.shape, 1))], axis=-1)
        weighted = (design * weight[..., None]).transpose(0, 2, 1)
        update = np.linalg.solve(weighted @ design + 0.3 * np.eye(3), weighted @ residual[..., None])[..., 0]
        centre += update[:, :2]
        radius = np.maximum(radius + update[:, 2], 0.2)
    return centre, radius, weight.mean(axis=1)


def smooth_line(points_mm: Floats, weight: Floats, unseen: Mask) -> Floats:
    """The nearest line of least bending (Whittaker's smoother), for points STEP_MM apart."""
    count = len(points_mm)
    if count < 4:
        return points_mm
    stiff = binary_dilation(unseen, iterations=round(AIM_MM / STEP_MM))
    penalty = (np.where(stiff, FINEST_UNSEEN_BEND_MM, FINEST_BEND_MM) / (2 * np.pi * STEP_MM))[1:-2] ** 6
    # Third differences leave steady bends alone, where second differences would cut their corners.
    stencil = np.array([-1, 3, -3, 1])
    bands = np.zeros((4, count))
    for lag in range(4):
        for at in range(4 - lag):
            bands[lag, at : at + count - 3] += penalty * stencil[at] * stencil[at + lag]
    weight = weight + 1e-4
    bands[0] += weight
    origin = points_mm.mean(axis=0)
    return origin + solveh_banded(bands, weight[:, None] * (points_mm - origin), lower=True)


def smooth_values(values: Floats, weight: Floats, sigma_mm: float = FINEST_WAIST_MM) -> Floats:
    """A weighted running mean, interpolated across stretches with no weight."""
    total = gaussian_filter1d(weight * 1.0, sigma_mm / STEP_MM)
    known = np.flatnonzero(total > min(0.1, 0.5 * total.max()))
    if not len(known):
        return values
    means = gaussian_filter1d(values * weight, sigma_mm / STEP_MM)[known] / total[known]
    return np.interp(np.arange(len(values)), known, means)

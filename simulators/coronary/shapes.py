"""Smooth random curves and fields, from which the phantom is built."""

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from guidance.arrays import Floats
from guidance.geometry.curves import arc_length, even_positions, sample, unit


def smoothstep(x: Floats | float) -> Floats:
    """0 up to x = 0, 1 from x = 1, and smooth between."""
    share = np.clip(x, 0, 1)
    return share * share * (3 - 2 * share)


def evenly(points: Floats, step: float) -> Floats:
    return sample(points, even_positions(points, step))


def spline_through(knots: Floats, count: int = 120) -> Floats:
    along = np.r_[0, np.cumsum(np.sqrt(np.diff(arc_length(knots))))]  # centripetal, so tight bends make no loops
    return CubicSpline(along, knots, bc_type="natural")(np.linspace(0, along[-1], count))


def meander(rng: Generator, along_mm: Floats, wavelength_mm: float) -> Floats:
    """(n, 3) irregular waves along a line, each axis with an RMS of about 1."""
    frequencies = 2 * np.pi / wavelength_mm * rng.uniform(0.6, 1.5, (3, 3))
    return np.sin(along_mm[:, None, None] * frequencies + rng.uniform(0, 2 * np.pi, (3, 3))).sum(2) / np.sqrt(1.5)


def random_field(rng: Generator, points_mm: Floats, wavelength_mm: float) -> Floats:
    """(n, 3) displacements with an RMS length of 1: a sum of plane waves of about this wavelength."""
    waves = unit(rng.normal(size=(12, 3))) * 2 * np.pi / wavelength_mm * rng.uniform(0.5, 1.5, (12, 1))
    field = np.sin(points_mm @ waves.T + rng.uniform(0, 2 * np.pi, 12)) @ rng.normal(size=(12, 3))
    return field / np.sqrt((field**2).sum(1).mean())

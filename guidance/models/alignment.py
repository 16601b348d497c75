"""Generalised Procrustes analysis (Gower 1975) of point sets that are in correspondence."""

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.geometry.pose import best_fit, transform

MAX_ROUNDS = 50
SETTLED_MM = 1e-6


def procrustes(shapes_mm: Floats, scale: bool = False, on: Ints | None = None) -> list[Floats]:
    """For each of (shapes, points, 3), the 4x4 motion onto their common mean, which stays where the shapes are.

    With `on`, only those points decide the motions.
    """
    shapes = shapes_mm if on is None else shapes_mm[:, on]
    centres = shapes.mean(axis=1, keepdims=True)
    size = np.linalg.norm(shapes - centres, axis=(1, 2)).mean()
    mean = shapes[0] - centres[0]
    for _ in range(MAX_ROUNDS):
        last, mean = mean, np.mean([transform(best_fit(shape, mean, scale=scale), shape) for shape in shapes], axis=0)
        if scale:
            mean *= size / np.linalg.norm(mean)
        if np.abs(mean - last).max() < SETTLED_MM:
            break
    mean = transform(best_fit(mean, shapes.mean(axis=0)), mean)
    return [best_fit(shape, mean, scale=scale) for shape in shapes]


def aligned(shapes_mm: Floats, scale: bool = False, on: Ints | None = None) -> Floats:
    """The shapes after `procrustes`."""
    return np.array(list(map(transform, procrustes(shapes_mm, scale, on), shapes_mm)))

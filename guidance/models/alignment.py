"""Procrustes alignment of point sets that are in correspondence."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints

MAX_ROUNDS = 50
SETTLED_MM = 1e-6


@dataclass(frozen=True, eq=False)
class Similarity:
    """x -> linear @ x + shift_mm, where `linear` is a rotation times a scale."""

    linear: Floats  # (3, 3)
    shift_mm: Floats  # (3,)

    @classmethod
    def between(
        cls, source_mm: Floats, target_mm: Floats, scale: bool = False, weights: Floats | None = None
    ) -> "Similarity":
        """The motion that brings (n, 3) source points closest to their targets. It never mirrors."""
        weights = np.ones(len(source_mm)) if weights is None else weights
        source_centre, target_centre = (weights @ points / weights.sum() for points in (source_mm, target_mm))
        source, target = source_mm - source_centre, target_mm - target_centre
        left, _, right = np.linalg.svd(target.T * weights @ source)
        linear = left * [1, 1, np.sign(np.linalg.det(left @ right))] @ right
        if scale:
            # The ratio of sizes; the least-squares scale would shrink a shape the worse it matches.
            linear *= np.sqrt((weights @ target**2).sum() / (weights @ source**2).sum())
        return cls(linear, target_centre - linear @ source_centre)

    def __call__(self, points_mm: Floats) -> Floats:
        return points_mm @ self.linear.T + self.shift_mm


def procrustes(shapes_mm: Floats, scale: bool = False, on: Ints | None = None) -> list[Similarity]:
    """For each of (shapes, points, 3), the motion onto their common mean, which stays where the shapes are.

    With `on`, only those points decide the motions. Gower (1975), generalised Procrustes analysis.
    """
    shapes = shapes_mm if on is None else shapes_mm[:, on]
    centres = shapes.mean(axis=1, keepdims=True)
    size = np.linalg.norm(shapes - centres, axis=(1, 2)).mean()
    mean = shapes[0] - centres[0]
    for _ in range(MAX_ROUNDS):
        last, mean = mean, np.mean([Similarity.between(shape, mean, scale)(shape) for shape in shapes], axis=0)
        if scale:
            mean *= size / np.linalg.norm(mean)
        if np.abs(mean - last).max() < SETTLED_MM:
            break
    mean = Similarity.between(mean, shapes.mean(axis=0))(mean)
    return [Similarity.between(shape, mean, scale) for shape in shapes]


def aligned(shapes_mm: Floats, scale: bool = False, on: Ints | None = None) -> Floats:
    """The shapes after `procrustes`."""
    return np.array([move(shape) for move, shape in zip(procrustes(shapes_mm, scale, on), shapes_mm, strict=True)])

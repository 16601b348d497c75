"""Stacks of symmetric 2x2 matrices, by formula: many times quicker than LAPACK at this size."""

import numpy as np

from guidance.arrays import Floats


def invert(matrices: Floats) -> Floats:
    determinant = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2
    return matrices[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]]) / determinant[..., None, None]


def apply(matrices: Floats, vectors: Floats) -> Floats:
    return matrices[..., 0] * vectors[..., :1] + matrices[..., 1] * vectors[..., 1:]

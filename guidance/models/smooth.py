"""Smooth random fields over a set of points, as a few basis functions."""

import numpy as np

from guidance.arrays import Floats


def smooth_basis(points_mm: Floats, length_mm: float, count: int) -> Floats:
    """At most `count` rows B, largest first, such that B'B is near exp(-distance² / 2 length²).

    A pivoted Cholesky factor of twice the rank needs only that many columns of the kernel; its leading singular
    vectors are kept. Lüthi et al. (2018), Gaussian process morphable models.
    """
    factor = np.zeros((min(2 * count, len(points_mm)), len(points_mm)))
    unexplained = np.ones(len(points_mm))
    for rank in range(len(factor)):
        pivot = unexplained.argmax()
        if unexplained[pivot] < 1e-8:
            factor = factor[:rank]
            break
        column = np.exp(-((points_mm - points_mm[pivot]) ** 2).sum(axis=1) / (2 * length_mm**2))
        factor[rank] = (column - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(unexplained[pivot])
        unexplained -= factor[rank] ** 2
    _, directions = np.linalg.eigh(factor @ factor.T)
    return directions[:, ::-1][:, :count].T @ factor

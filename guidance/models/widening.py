"""A shape model that expects a new person to differ from its training shapes as much as they do from each other."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from guidance.arrays import Floats, Mask
from guidance.models.folds import held_out
from guidance.models.shape import ShapeModel
from guidance.models.smooth import smooth_basis

PROBES = 150  # the likelihood is taken on this many points, so its cost does not grow with the mesh
LENGTHS = (0.15, 0.25, 0.4, 0.65, 1.0)  # in RMS radii of the shape


def widened(shapes_mm: Floats, groups: ArrayLike | None = None, functions: int = 30) -> ShapeModel:
    """The model of aligned (shapes, points, 3), with a smooth term and a residual for what its modes miss.

    Their sizes, and a gain on the modes, are those under which each left-out group is most probable.
    """
    model = ShapeModel.fit(shapes_mm)
    folds = held_out(len(shapes_mm), groups, most=20)
    spread_mm = np.sqrt(model.variances_mm2.sum() / model.mean.size)
    if not spread_mm:
        return model
    probes = np.random.default_rng(0).permutation(len(model.mean))[:PROBES]
    offsets = (shapes_mm - model.mean)[:, probes] / spread_mm
    radius_mm = np.sqrt(model.mean.var(axis=0).sum())

    fits = {}
    for length_mm in radius_mm * np.array(LENGTHS):
        basis = smooth_basis(model.mean, length_mm, functions)[:, probes]
        kernel = basis.T @ basis
        np.fill_diagonal(kernel, 1)
        bounds = [(-1, 1), (-7, 2), (-7, 2)]
        fits[length_mm] = minimize(_surprise, [0, -1, -2], (kernel, offsets, folds), bounds=bounds, tol=1e-5)
    length_mm = min(fits, key=lambda length: fits[length].fun)
    gain, smooth, rough = np.exp(fits[length_mm].x)
    model = replace(model, modes=gain * model.modes)
    return model.with_smooth_term(smooth * spread_mm, length_mm, functions).with_residual((rough * spread_mm) ** 2)


def _surprise(log_sizes: Floats, kernel: Floats, offsets: Floats, folds: list[Mask]) -> float:
    """Twice the negative log-likelihood of the left-out shapes, for each coordinate."""
    gain, smooth, rough = np.exp(log_sizes)
    root = np.linalg.cholesky(smooth**2 * kernel + rough**2 * np.eye(len(kernel)))
    white = solve_triangular(root, offsets.transpose(1, 0, 2).reshape(len(root), -1), lower=True)
    white = white.reshape(len(root), -1, 3).transpose(1, 0, 2).reshape(len(offsets), -1)
    total = 6 * len(white) * np.log(np.diag(root)).sum()
    for out in folds:
        mean = white[~out].mean(axis=0)
        modes, missed = gain * (white[~out] - mean) / np.sqrt((~out).sum() - 1), white[out] - mean
        inner = np.linalg.cholesky(np.eye(len(modes)) + modes @ modes.T)
        explained = solve_triangular(inner, modes @ missed.T, lower=True)
        total += (missed**2).sum() - (explained**2).sum() + 2 * out.sum() * np.log(np.diag(inner)).sum()
    return float(total / white.size)

"""A shape model that expects a new person to differ from its training shapes as much as they do from each other."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from guidance.arrays import Floats, Mask
from guidance.models.folds import held_out
from guidance.models.shape import ShapeModel
from guidance.models.smooth import smooth_basis

# The likelihood is taken on random sets of points, as (sets, size), so that its cost does not grow with the mesh.
# Small and large sets count alike, since a user may measure three points or a hundred.
PROBES = ((12, 8), (4, 30), (1, 120))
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
    random = np.random.default_rng(0)
    probes = [np.array([random.permutation(len(model.mean))[:size] for _ in range(sets)]) for sets, size in PROBES]
    offsets = [(shapes_mm[:, sets] - model.mean[sets]).transpose(1, 2, 0, 3) / spread_mm for sets in probes]
    radius_mm = np.sqrt(model.mean.var(axis=0).sum())

    def surprise(log_sizes: Floats, kernels: list[Floats]) -> float:
        return sum(_surprise(*np.exp(log_sizes), *pair, folds) for pair in zip(kernels, offsets, strict=True))

    fits = {}
    for length_mm in radius_mm * np.array(LENGTHS):
        basis = smooth_basis(model.mean, length_mm, functions).T
        kernels = [np.where(np.eye(sets.shape[1]), 1, basis[sets] @ basis[sets].mT) for sets in probes]
        fits[length_mm] = minimize(surprise, [0, -1, -2], (kernels,), bounds=[(-1, 1), (-7, 2), (-7, 2)], tol=1e-4)
    length_mm = min(fits, key=lambda length: fits[length].fun)
    gain, smooth, rough = np.exp(fits[length_mm].x)
    model = replace(model, modes=gain * model.modes)
    return model.with_smooth_term(smooth * spread_mm, length_mm, functions).with_residual((rough * spread_mm) ** 2)


def _surprise(gain: float, smooth: float, rough: float, kernels: Floats, offsets: Floats, folds: list[Mask]) -> float:
    """Twice the negative log-likelihood, for each coordinate, of the left-out among (sets, points, shapes, 3)."""
    sets, points, shapes, _ = offsets.shape
    roots = np.linalg.cholesky(smooth**2 * kernels + rough**2 * np.eye(points))
    white = np.linalg.solve(roots, offsets.reshape(sets, points, -1)).reshape(offsets.shape)
    white = white.transpose(0, 2, 1, 3).reshape(sets, shapes, -1)
    total = 3 * shapes * 2 * np.linalg.slogdet(roots)[1].sum()
    for out in folds:
        centred = white - white[:, ~out].mean(axis=1, keepdims=True)
        modes, missed = gain * centred[:, ~out] / np.sqrt((~out).sum() - 1), centred[:, out]
        inner, shared = np.eye(modes.shape[1]) + modes @ modes.mT, modes @ missed.mT
        explained = (shared * np.linalg.solve(inner, shared)).sum()
        total += (missed**2).sum() - explained + out.sum() * np.linalg.slogdet(inner)[1].sum()
    return float(total / white.size)

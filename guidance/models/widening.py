"""A shape model that expects a new person to differ from its training shapes as much as they do from each other."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.special import chdtri

from guidance.arrays import Floats, Mask
from guidance.models.folds import LeavingOut, held_out
from guidance.models.shape import ShapeModel
from guidance.models.smooth import smooth_basis
from guidance.models.subspace import span

# The likelihood is taken on random sets of points, as (sets, size), so that its cost does not grow with the mesh.
# Small and large sets count alike, since a user may measure three points or a hundred.
PROBES = ((12, 8), (4, 30), (1, 120))
LENGTHS = (0.15, 0.25, 0.4, 0.65, 1.0)  # in RMS radii of the shape
POOLED_SHARE, MOST_POOLED = 0.02, 40  # of the points, for each one's own pattern of error
EVEN_SHARE = 0.2  # of that pattern, in case a new shape errs where none did


def widened(shapes_mm: Floats, groups: ArrayLike | None = None, functions: int = 30) -> ShapeModel:
    """The model of aligned (shapes, points, 3), with a smooth term and a residual for what its modes miss.

    Both are strongest where, and along the directions in which, left-out shapes are missed. Their sizes, and a gain on
    the modes, are those under which each left-out group is most probable.
    """
    model = ShapeModel.fit(shapes_mm)
    folds = held_out(len(shapes_mm), groups, most=20)
    spread_mm = np.sqrt(model.variances_mm2.sum() / model.mean.size)
    if not spread_mm:
        return model
    random = np.random.default_rng(0)
    probes = [np.array([random.permutation(len(model.mean))[:size] for _ in range(sets)]) for sets, size in PROBES]
    pattern, margin = _pattern(shapes_mm, folds)
    evened = np.linalg.solve(pattern, (shapes_mm - model.mean).transpose(1, 2, 0)).mT / spread_mm
    offsets = [evened[sets] for sets in probes]
    radius_mm = np.sqrt(model.mean.var(axis=0).sum())

    def surprise(log_sizes: Floats, kernels: list[Floats]) -> float:
        return sum(_surprise(np.exp(log_sizes), *pair, folds) for pair in zip(kernels, offsets, strict=True))

    fits = {}
    for length_mm in radius_mm * np.array(LENGTHS):
        basis = smooth_basis(model.mean, length_mm, functions).T
        kernels = [np.where(np.eye(sets.shape[1]), 1, basis[sets] @ basis[sets].mT) for sets in probes]
        fits[length_mm] = minimize(surprise, [0, -1, -2], (kernels,), bounds=[(-1, 1), (-7, 2), (-7, 2)], tol=1e-4)
    length_mm = min(fits, key=lambda length: fits[length].fun)
    gain, smooth, rough = np.exp(fits[length_mm].x) * [1, margin, margin]
    even = ShapeModel(model.mean, model.modes[:0]).with_smooth_term(smooth * spread_mm, length_mm, functions)
    assert even.residual_mm2 is not None
    modes = np.concatenate([gain * model.modes, np.einsum("pij,mpj->mpi", pattern, even.modes)])
    return ShapeModel(model.mean, modes, pattern @ (even.residual_mm2 + (rough * spread_mm) ** 2 * np.eye(3)) @ pattern)


def _pattern(shapes_mm: Floats, folds: list[Mask]) -> tuple[Floats, float]:
    """The (points, 3, 3) root of the covariance of what is missed near each point, about 1 on average, and a margin.

    The margin makes a 95% region of that form hold 95% of a group that did not help to form it. Real errors have
    heavier tails than a Gaussian's, so the most probable size alone would not.
    """
    flat, missed = shapes_mm.reshape(len(shapes_mm), -1), np.empty_like(shapes_mm)
    for out in folds:
        offsets = flat - flat[~out].mean(axis=0)
        axes = span(offsets[~out])
        missed[out] = (offsets[out] - offsets[out] @ axes.T @ axes).reshape(-1, *shapes_mm.shape[1:])
    mean = shapes_mm.mean(axis=0)
    near = KDTree(mean).query(mean, range(1, min(int(POOLED_SHARE * len(mean)), MOST_POOLED) + 2))[1]
    missed /= np.sqrt((missed**2).mean()) or 1

    def pooled(errors: Floats, at: slice) -> Floats:
        by_point = errors.transpose(1, 0, 2)
        return EVEN_SHARE * np.eye(3) + (1 - EVEN_SHARE) * (by_point.mT @ by_point)[near[at]].mean(axis=1) / len(errors)

    def distances(known: Floats, new: Floats) -> Floats:
        some = slice(None, None, len(mean) // 1000 + 1)
        errors = new[:, some].transpose(1, 2, 0)
        return (errors * np.linalg.solve(pooled(known, some), errors)).sum(axis=1)

    reach = np.quantile(np.hstack([distances(missed[~out], missed[out]) for out in folds]), 0.95)
    expected = chdtri(3, 0.05) * distances(missed, missed).mean() / 3
    variances, axes = np.linalg.eigh(pooled(missed, slice(None)))
    return axes * np.sqrt(variances)[:, None] @ axes.mT, float(np.sqrt(reach / expected)) if reach > expected else 1.0


def _surprise(sizes: Floats, kernels: Floats, offsets: Floats, folds: list[Mask]) -> float:
    """Twice the negative log-likelihood, for each coordinate, of the left-out among (sets, points, shapes, 3)."""
    (gain, smooth, rough), (sets, points, shapes, _) = sizes, offsets.shape
    roots = np.linalg.cholesky(smooth**2 * kernels + rough**2 * np.eye(points))
    white: Floats = np.linalg.solve(roots, offsets.reshape(sets, points, -1)).reshape(offsets.shape)
    white = white.transpose(0, 2, 1, 3).reshape(sets, shapes, -1)
    leaving = LeavingOut(white)
    total = sum(leaving.surprise(out, gain**2 / ((~out).sum() - 1)) for out in folds)
    return float((total + 3 * shapes * 2 * np.linalg.slogdet(roots)[1].sum()) / white.size)

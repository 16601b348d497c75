"""The regressions that take every input as equally good, from scikit-learn."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import ridge_regression

from guidance.arrays import Floats
from guidance.models.regression.base import TunedOnce, ridges
from guidance.models.subspace import span


class _InSpan(TunedOnce):
    """Works in the span of the training inputs. The result is the same, and its cost no longer grows with the mesh."""

    def _train(self, inputs: Floats, scores: Floats, noise: Floats | None, groups: ArrayLike | None) -> None:
        self.input_axes_ = span(inputs)
        super()._train(inputs @ self.input_axes_.T, scores, None, groups)

    def _scores(self, inputs: Floats, noise: Floats | None) -> Floats:
        return super()._scores(inputs @ self.input_axes_.T, None)


class Ridge(_InSpan):
    """B = Syx (Sxx + setting I)⁻¹."""

    def _candidates(self, inputs: Floats) -> Floats:
        return ridges(inputs)

    def _solve(self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats) -> list[Floats]:
        # scikit-learn takes a penalty for each target, so a copy of the targets for each setting makes one solve.
        penalties = np.repeat(settings * (len(inputs) - 1.0), scores.shape[1])
        weights = ridge_regression(inputs, np.tile(scores, len(settings)), penalties, solver="svd")
        return list(weights.reshape(len(settings), scores.shape[1], -1).mT)


class PCR(_InSpan):
    """Least squares on the input's leading principal components."""

    def _solve(self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats) -> list[Floats]:
        pca = PCA(_components(inputs, settings), svd_solver="full").fit(inputs)
        axes = pca.components_.T
        slopes = (inputs @ axes).T @ scores / pca.singular_values_[:, None] ** 2
        return [axes[:, :count] @ slopes[:count] for count in settings.astype(int)]


class PLS(_InSpan):
    """Partial least squares, by NIPALS; the thesis used SIMPLS, which differs little."""

    def _solve(self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats) -> list[Floats]:
        with warnings.catch_warnings():
            # Both warnings are about late components, which fit noise and which cross-validation then turns down.
            warnings.filterwarnings("ignore", "y residual is constant|Maximum number of iterations")
            pls = PLSRegression(_components(inputs, settings), scale=False, max_iter=50).fit(inputs, scores)
        return [pls.x_rotations_[:, :count] @ pls.y_loadings_[:, :count].T for count in settings.astype(int)]


def _components(inputs: Floats, settings: Floats) -> int:
    return min(int(settings.max()), len(span(inputs)))

"""The regressions that take every input as equally good, from scikit-learn."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import ridge_regression

from guidance.arrays import Floats, Mask
from guidance.models.folds import LeavingOut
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

    def misses(self, inputs: Floats, outputs: Floats, folds: list[Mask]) -> Floats:
        """(samples, values): each output less what the other folds predict of it, with this fit's ridge."""
        missed = np.empty(outputs.shape)
        for out, own in zip(folds, self._misses(inputs, outputs, None, np.array([self.setting_]), folds), strict=True):
            missed[out] = own[0]
        return missed

    def _candidates(self, inputs: Floats) -> Floats:
        return ridges(inputs)

    def _solve(self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats) -> list[Floats]:
        penalties = settings * (len(inputs) - 1.0)
        fits = (ridge_regression(inputs, scores, penalty, solver="svd") for penalty in penalties)
        return [weights.reshape(scores.shape[1], -1).T for weights in fits]

    def _misses(
        self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats, folds: list[Mask]
    ) -> Iterator[Floats]:
        leaving = LeavingOut(inputs)
        return (leaving.misses(out, 1 / (settings * ((~out).sum() - 1)), scores) for out in folds)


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

"""What the regressions share: their interface, and the cross-validation of their one setting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin

from guidance.arrays import Floats, Mask
from guidance.errors import Refusal
from guidance.models.folds import held_out
from guidance.models.subspace import span

MAX_COMPONENTS = 40


class ShapeRegression(RegressorMixin, BaseEstimator, ABC):
    """Inputs and outputs are (samples, ...) arrays, such as (samples, points, 3).

    `noise` is each input's covariance as diagonal blocks, (samples, blocks, d, d): a 3 by 3 block for each point, or
    one block for a full matrix. Only MLPCR and MAPRidge use it.

    `setting` is the ridge, in the input's units squared, or the number of components. None cross-validates it, and
    `setting_` then holds the choice.
    """

    def __init__(self, setting: float | None = None, folds: int = 5) -> None:
        self.setting = setting
        self.folds = folds

    def fit(self, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Samples of one group, such as a person, are held out together."""
        inputs, outputs = _rows(X, "inputs"), _rows(y, "outputs")
        if len(inputs) != len(outputs) or len(inputs) < 2:
            raise Refusal(f"2 or more pairs are needed; there are {len(inputs)} inputs and {len(outputs)} outputs")
        if not np.ptp(inputs, axis=0).any():
            raise Refusal("the inputs are all the same, so nothing can be predicted from them")
        self.n_features_in_, self.output_shape_ = inputs.shape[1], np.shape(y)[1:]
        self.input_mean_, self.output_mean_ = inputs.mean(axis=0), outputs.mean(axis=0)
        # A prediction is a mix of training outputs, so nothing is lost by working in their span.
        self.output_axes_ = span(outputs - self.output_mean_)
        scores = (outputs - self.output_mean_) @ self.output_axes_.T
        self._train(inputs - self.input_mean_, scores, _blocks(noise, inputs), groups)
        return self

    def predict(self, X: ArrayLike, noise: ArrayLike | None = None) -> Floats:
        inputs = _rows(X, "inputs")
        if inputs.shape[1] != self.n_features_in_:
            raise Refusal(f"each input has {inputs.shape[1]} values, and those in training had {self.n_features_in_}")
        scores = self._scores(inputs - self.input_mean_, _blocks(noise, inputs))
        return (self.output_mean_ + scores @ self.output_axes_).reshape(-1, *self.output_shape_)

    @abstractmethod
    def _train(self, inputs: Floats, scores: Floats, noise: Floats | None, groups: ArrayLike | None) -> None: ...

    @abstractmethod
    def _scores(self, inputs: Floats, noise: Floats | None) -> Floats: ...


class TunedOnce(ShapeRegression):
    """A regression whose setting depends on the training set alone."""

    def _train(self, inputs: Floats, scores: Floats, noise: Floats | None, groups: ArrayLike | None) -> None:
        self.setting_ = self._tune(inputs, scores, noise, groups) if self.setting is None else self.setting
        self.solution_ = self._solve(inputs, scores, noise, np.array([self.setting_]))[0]

    def _scores(self, inputs: Floats, noise: Floats | None) -> Floats:
        return self._apply(self.solution_, inputs, noise)

    def _tune(self, inputs: Floats, scores: Floats, noise: Floats | None, groups: ArrayLike | None) -> float:
        settings = self._candidates(inputs)
        misses = self._misses(inputs, scores, noise, settings, held_out(len(inputs), groups, self.folds))
        return settings[np.sum([(missed**2).sum(axis=(1, 2)) for missed in misses], axis=0).argmin()].item()

    def _misses(
        self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats, folds: list[Mask]
    ) -> Iterator[Floats]:
        """For each fold, (settings, its samples, scores)."""
        for out in folds:
            kept_noise, out_noise = (None, None) if noise is None else (noise[~out], noise[out])
            x, y = inputs - inputs[~out].mean(axis=0), scores - scores[~out].mean(axis=0)
            solutions = self._solve(x[~out], y[~out], kept_noise, settings)
            yield y[out] - np.array([self._apply(solution, x[out], out_noise) for solution in solutions])

    def _candidates(self, inputs: Floats) -> Floats:
        return np.arange(1, min(len(inputs) - 1, inputs.shape[1], MAX_COMPONENTS) + 1)

    @abstractmethod
    def _solve(self, inputs: Floats, scores: Floats, noise: Floats | None, settings: Floats) -> list[Any]:
        """A solution for each setting, from centred data. All settings at once cost little more than one."""

    def _apply(self, solution: Any, inputs: Floats, noise: Floats | None) -> Floats:
        return inputs @ solution


def ridges(inputs: Floats) -> Floats:
    """From next to nothing up to a ridge that leaves only the mean."""
    return inputs.var(axis=0).sum() * np.logspace(-6, 2, 17)


def _rows(values: ArrayLike, name: str) -> Floats:
    array = np.asarray(values, dtype=float)
    if not array.ndim or not array.size or not np.isfinite(array).all():
        raise Refusal(f"{name} must be a (samples, ...) array of finite numbers")
    return array.reshape(len(array), -1)


def _blocks(noise: ArrayLike | None, inputs: Floats) -> Floats | None:
    if noise is None:
        return None
    blocks = np.asarray(noise, dtype=float)
    shape = blocks.shape
    if len(shape) != 4 or shape[2] != shape[3] or (shape[0], shape[1] * shape[2]) != inputs.shape:
        raise Refusal(f"noise must be ({len(inputs)}, blocks, d, d) with blocks × d = {inputs.shape[1]}, not {shape}")
    if not np.isfinite(blocks).all() or (np.diagonal(blocks, axis1=2, axis2=3) < 0).any():
        raise Refusal("noise holds a variance that is negative or not finite")
    return blocks

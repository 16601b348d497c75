"""Cross-validation: which samples are left out together, and what a fit to the others makes of them."""

import numpy as np
from numpy.typing import ArrayLike

from guidance.arrays import Floats, Mask
from guidance.errors import Refusal
from guidance.models.subspace import decomposed


def held_out(samples: int, groups: ArrayLike | None = None, most: int | None = None) -> list[Mask]:
    """A mask for each group, or with `most` for at most that many folds. A group, such as a person, stays whole."""
    labels = np.arange(samples) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    if labels.shape != (samples,):
        raise Refusal(f"{labels.size} groups were given for {samples} shapes")
    count = len(np.unique(labels))
    if count < 3:
        raise Refusal(f"leaving one out needs shapes of at least 3 people, not {count}")
    folds = min(count, most or count)
    return [labels % folds == fold for fold in range(folds)]


class LeavingOut:
    """Every fold from one decomposition: ridge regression's leave-one-out identity, for blocks and with an intercept.

    Inputs are (..., samples, values). A `gain` is one over the penalty on the squared slopes.
    """

    def __init__(self, inputs: Floats) -> None:
        self._energies, self._scores = decomposed(inputs - inputs.mean(axis=-2, keepdims=True))

    def misses(self, out: Mask, gains: Floats, outputs: Floats) -> Floats:
        """(gains, left-out samples, outputs): the true outputs less the predicted."""
        rows = self._residual_rows(out, gains[:, None, None])
        return np.linalg.solve(rows[..., out], rows @ outputs)

    def surprise(self, out: Mask, gain: float) -> float:
        """Twice the negative log-likelihood of the fold, but for a constant, summed over the leading axes.

        The model is the other samples' mean, with `gain` times their scatter matrix and unit noise as its covariance.
        """
        block, left, kept = self._residual_rows(out, gain)[..., out], out.sum(), (~out).sum()
        distances = (np.linalg.inv(block).trace(axis1=-2, axis2=-1) - left * (1 + 1 / kept)) / gain
        volumes = np.log1p(gain * self._energies).sum(axis=-1) + np.linalg.slogdet(block)[1] - np.log(kept / len(out))
        return float((distances + left * volumes).sum())

    def _residual_rows(self, out: Mask, gain: Floats | float) -> Floats:
        """The fold's rows of the matrix that turns outputs into the residuals of a fit to every sample."""
        shrunk = self._scores[..., out, :] * (gain / (1 + gain * self._energies[..., None, :]))
        return (np.flatnonzero(out)[:, None] == np.arange(len(out))) - 1 / len(out) - shrunk @ self._scores.mT

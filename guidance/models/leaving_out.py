"""What a ridge fit to all samples but one fold makes of that fold, for every fold from one decomposition.

It is the leave-one-out identity of ridge regression, for blocks and with an intercept.
"""

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.models.subspace import decomposed


class LeavingOut:
    """For (..., samples, values) inputs. A `gain` is one over the penalty on the squared slopes."""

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

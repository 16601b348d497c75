"""The regressions that weigh each input by its uncertainty."""

import numpy as np
from numpy.typing import ArrayLike

from guidance.arrays import Floats
from guidance.models.folds import held_out
from guidance.models.regression.base import ShapeRegression, TunedOnce, ridges
from guidance.models.subspace import span

NOISE_FLOOR = 1e-4  # of the inputs' mean variance; without it an exact input would take all the weight
MAX_ROUNDS, SETTLED = 100, 1e-3


class MLPCR(TunedOnce):
    """Maximum-likelihood PCR (Wentzell et al. 1997): least squares on noise-weighted scores.

    As in the thesis, the basis is fitted with the noise's diagonal and no intercept. Scores use the whole blocks.
    """

    def _train(self, inputs: Floats, scores: Floats, noise: Floats | None, groups: ArrayLike | None) -> None:
        self.floor_ = NOISE_FLOOR * inputs.var(axis=0).mean()
        super()._train(inputs, scores, self._precisions(inputs, noise), groups)

    def _scores(self, inputs: Floats, noise: Floats | None) -> Floats:
        return super()._scores(inputs, self._precisions(inputs, noise))

    def _precisions(self, inputs: Floats, noise: Floats | None) -> Floats:
        if noise is None:
            return np.ones((*inputs.shape, 1, 1))
        return np.linalg.inv(noise + self.floor_ * np.eye(noise.shape[-1]))

    def _candidates(self, inputs: Floats) -> Floats:
        # Each count needs a fit of its own, so large ones are tried more sparsely.
        return np.intersect1d(super()._candidates(inputs), [1, 2, 3, 4, 5, 6, 8, 11, 15, 20])

    def _solve(
        self, inputs: Floats, scores: Floats, precisions: Floats | None, settings: Floats
    ) -> list[tuple[Floats, Floats]]:
        assert precisions is not None
        weights, start = np.diagonal(precisions, axis1=2, axis2=3).reshape(inputs.shape), span(inputs)
        bases = [_weighted_basis(inputs, weights, start[:count].T) for count in settings.astype(int)]
        return [(basis, np.linalg.lstsq(_project(basis, inputs, precisions), scores)[0]) for basis in bases]

    def _apply(self, solution: tuple[Floats, Floats], inputs: Floats, precisions: Floats | None) -> Floats:
        assert precisions is not None
        basis, slopes = solution
        return _project(basis, inputs, precisions) @ slopes


def _project(basis: Floats, inputs: Floats, precisions: Floats) -> Floats:
    """(A' Ψ⁻¹ A)⁻¹ A' Ψ⁻¹ x for each sample."""
    weighted = (precisions @ basis.reshape(*precisions.shape[1:3], -1)).reshape(len(inputs), *basis.shape).mT
    return np.linalg.solve(weighted @ basis, weighted @ inputs[:, :, None])[:, :, 0]


def _weighted_basis(inputs: Floats, weights: Floats, basis: Floats) -> Floats:
    """The (values, rank) basis of least weighted residual, by alternating least squares from the given one."""

    def regress(factor: Floats, rows: Floats, row_weights: Floats) -> Floats:
        rank = factor.shape[1]
        normal = row_weights @ (factor[:, :, None] * factor[:, None]).reshape(len(factor), -1)
        return np.linalg.solve(normal.reshape(-1, rank, rank), (row_weights * rows @ factor)[:, :, None])[:, :, 0]

    last, total = np.inf, (weights * inputs**2).sum()
    for _ in range(MAX_ROUNDS):
        scores = regress(basis, inputs, weights)
        residual = (weights * (inputs - scores @ basis.T) ** 2).sum()
        if last - residual < SETTLED * residual or residual < 1e-12 * total:
            break
        last, basis = residual, np.linalg.qr(regress(scores, inputs.T, weights.T))[0]
    return basis


class MAPRidge(ShapeRegression):
    """B = Syx (Sxx + Ψ + setting I)⁻¹, for the noise Ψ of the input being predicted from.

    The ridge is cross-validated afresh for each such input, on the error expected with its noise added to the held-out
    samples; there is therefore no `setting_`. The training inputs' own noise is not used.
    """

    def _train(self, inputs: Floats, scores: Floats, noise: Floats | None, groups: ArrayLike | None) -> None:
        self.inputs_, self.scores_ = inputs, scores
        self.held_out_ = held_out(len(inputs), groups, self.folds) if self.setting is None else []

    def _scores(self, inputs: Floats, noise: Floats | None) -> Floats:
        noise = np.zeros((*inputs.shape, 1, 1)) if noise is None else noise
        return np.array([self._predict_one(row, blocks) for row, blocks in zip(inputs, noise, strict=True)])

    def _predict_one(self, row: Floats, noise: Floats) -> Floats:
        # Along the noise's own axes Ψ + λI is diagonal, and all that follows is samples by samples.
        variances, axes = np.linalg.eigh(noise)
        rows = np.vstack([self.inputs_, row]).reshape(-1, *variances.shape).transpose(1, 0, 2)
        turned = (rows @ axes).transpose(1, 0, 2).reshape(-1, variances.size)
        known, new, variances = turned[:-1], turned[-1], variances.clip(0).ravel()
        candidates = ridges(known)
        if self.setting is None:
            ridge = min(candidates, key=lambda ridge: self._expected_error(known, variances, ridge))
        else:
            ridge = max(self.setting, 1e-6 * candidates[0])
        weighted = known / (variances + ridge)
        mix = np.linalg.solve(weighted @ known.T + (len(known) - 1) * np.eye(len(known)), weighted @ new)
        return mix @ self.scores_

    def _expected_error(self, known: Floats, variances: Floats, ridge: float) -> float:
        weighted = known / (variances + ridge)
        signal, disturbance = weighted @ known.T, weighted * variances @ weighted.T
        error = 0.0
        for out in self.held_out_:
            kept = ~out
            centre = np.eye(len(known)) - kept / kept.sum()
            gram, scores = centre @ signal @ centre[kept].T, centre @ self.scores_
            dual = np.linalg.solve(gram[kept] + (kept.sum() - 1) * np.eye(kept.sum()), scores[kept])
            spread = centre[kept].T @ dual
            error += ((gram[out] @ dual - scores[out]) ** 2).sum() + out.sum() * (spread * (disturbance @ spread)).sum()
        return error

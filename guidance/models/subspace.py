"""A few samples of many values lie in a small subspace, where all that is linear can be done cheaply."""

import numpy as np

from guidance.arrays import Floats

NEGLIGIBLE = 1e-11  # of the largest energy: what is below it is rounding


def span(rows: Floats) -> Floats:
    """Orthonormal rows that span the given ones, most used first. If those are all zero, so is the one returned."""
    energies, mixes = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(energies > NEGLIGIBLE * energies[-1])[::-1]
    return (mixes[:, kept] / np.sqrt(energies[kept])).T @ rows if len(kept) else np.zeros((1, rows.shape[1]))


def decomposed(rows: Floats) -> tuple[Floats, Floats]:
    """(..., samples, values) as the energy along each principal axis, largest first, and the samples' scores there."""
    wide = rows.shape[-2] <= rows.shape[-1]
    energies, vectors = np.linalg.eigh(rows @ rows.mT if wide else rows.mT @ rows)
    energies, vectors = energies[..., ::-1].clip(0), vectors[..., ::-1]
    return energies, vectors * np.sqrt(energies[..., None, :]) if wide else rows @ vectors


def principal_scores(samples: Floats) -> Floats:
    """(samples, ...) as (samples, components) about their mean, with the same distances between them."""
    energies, scores = decomposed((samples - samples.mean(axis=0, dtype=float)).reshape(len(samples), -1))
    return scores[:, : max((energies > NEGLIGIBLE * energies[0]).sum(), 1)]

"""A few samples of many values lie in a small subspace, where all that is linear can be done cheaply."""

import numpy as np

from guidance.arrays import Floats


def span(rows: Floats) -> Floats:
    """Orthonormal rows that span the given ones, most used first. If those are all zero, so is the one returned."""
    energies, mixes = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(energies > 1e-11 * energies[-1])[::-1]
    return (mixes[:, kept] / np.sqrt(energies[kept])).T @ rows if len(kept) else np.zeros((1, rows.shape[1]))


def principal_scores(samples: Floats) -> Floats:
    """(samples, ...) as (samples, components) about their mean, with the same distances between them."""
    offsets = (samples - samples.mean(axis=0, dtype=float)).reshape(len(samples), -1)
    return offsets @ span(offsets).T

"""How good a shape model is, by its number of modes. Davies et al. (2002); Styner et al. (2003)."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from guidance.arrays import Floats, Mask
from guidance.models.folds import held_out
from guidance.models.subspace import principal_scores, span

DRAWS = 200


@dataclass(frozen=True, eq=False)
class Quality:
    """Entry k of each curve is for k modes, starting from none. Distances are RMS from point to point."""

    compactness: Floats  # share of the variance that the modes hold
    generalisation_mm: Floats  # from a left-out shape to the closest that the others' model can make
    specificity_mm: Floats  # from a random shape of the model to the closest training shape


def compactness(variances: Floats) -> Floats:
    """The share of the variance in none of the modes, the first, the first two, and so on."""
    return np.r_[0, variances.cumsum()] / (variances.sum() or 1)


def quality(shapes_mm: Floats, groups: ArrayLike | None = None, executor: Executor | None = None) -> Quality:
    """Of the model of aligned (shapes, points, 3)."""
    # Every shape lies in the span of the modes, so distances are the same between their few scores.
    scores = principal_scores(shapes_mm) / np.sqrt(shapes_mm.shape[1])
    sds = scores.std(axis=0, ddof=1)
    missed = (executor.map if executor else map)(partial(_missed_mm, scores), held_out(len(scores), groups))
    draws = np.random.default_rng(0).standard_normal((DRAWS, len(sds))) * sds
    nearest = [cdist(draws * (np.arange(len(sds)) < count), scores).min(axis=1) for count in range(len(sds) + 1)]
    return Quality(compactness(sds**2), np.vstack(list(missed)).mean(axis=0), np.mean(nearest, axis=1))


def _missed_mm(scores: Floats, out: Mask) -> Floats:
    """(left-out shapes, mode counts)."""
    offsets = scores - scores[~out].mean(axis=0)
    axes = span(offsets[~out])
    explained = np.zeros((out.sum(), scores.shape[1] + 1))
    explained[:, 1 : len(axes) + 1] = (offsets[out] @ axes.T) ** 2
    return np.sqrt(((offsets[out] ** 2).sum(axis=1, keepdims=True) - explained.cumsum(axis=1)).clip(0))

"""Which samples are left out together when a model is cross-validated."""

import numpy as np
from numpy.typing import ArrayLike

from guidance.arrays import Mask
from guidance.errors import Refusal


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

"""The rhythm of a heart whose beat has not been learnt yet.

Fields that were learnt under a wrong phase would go on confirming it, and half the true rate fits as well as the true
one. So for the first beats the contraction is read from the tree's own motion, by its first principal component, and
the whole chain is filtered anew with each frame.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.model.rhythm import WEIGHTS, Rhythm

FIRST_BEATS_S = 2.2
ARM_MM = 30.0  # stretch and turn are counted as the displacement this far from the tree's middle
BREATH_FREE = np.array([0.6, 0.6, 1, 1, 1, 1])  # the breath shifts the tree, but hardly bends it
DETREND_AFTER_S, BEAT_S = 1.2, 0.5
_CONTRACTION = WEIGHTS[:, 0]


def affine_motion(at_mm: Floats, normal: Floats, moved_mm: Floats, weight: Floats) -> Floats:
    """The shift and the four linear terms that best explain these nodes' moves across their vessels."""
    arm = (at_mm - weight @ at_mm / (weight.sum() + 1e-9)) / ARM_MM
    design = np.column_stack([normal, normal * arm[:, :1], normal * arm[:, 1:]])
    weighted = design.T * weight
    return np.linalg.solve(weighted @ design + np.eye(6), weighted @ (moved_mm * normal).sum(axis=1))


def refiltered(chain: Sequence[Rhythm], systole: Floats) -> list[Rhythm]:
    """`systole` is the affine motion that the prior expects of a contraction, which gives the component its sign."""
    times_s = np.cumsum([rhythm.step_s for rhythm in chain])
    span_s = times_s[-1] - times_s[0]
    path = BREATH_FREE * np.cumsum([rhythm.motion for rhythm in chain], axis=0)
    trend = np.vander(times_s - times_s.mean(), 1 + (span_s > DETREND_AFTER_S))
    path -= trend @ np.linalg.lstsq(trend, path)[0]
    direction = expected = BREATH_FREE * systole + 1e-6
    for _ in range(2):
        direction = path.T @ (path @ direction) + 0.1 * direction
        direction /= np.linalg.norm(direction)
    signal, unseen = path @ direction, np.exp(-span_s / BEAT_S)
    size = unseen * np.linalg.norm(expected) + (1 - unseen) * signal.std() / _CONTRACTION.std() + 0.1
    miss = (_CONTRACTION.mean() + signal[:, None] / size - _CONTRACTION) / (0.22 + 0.6 * unseen)
    images = (1 + miss**2 / 6) ** -3
    rhythms = [replace(chain[0], image=images[0])]
    for rhythm, image in zip(chain[1:], images[1:], strict=True):
        rhythms.append(rhythm.following(rhythms[-1], image))
    return rhythms

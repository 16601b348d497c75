"""The chance that a track is the right tree on the right vessels: a logistic classifier on how its fits look.

A small residual proves little, since a wrong tree can be bent onto any vessel. What a wrong tree cannot do is to match
side branches and small bends as well, without being strained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import upstream_of
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.sensing.observation import PROBABILITY, RADIUS, Observation
from guidance.coronary.trust import calibration

KNOWN_TREE = 1.5  # the log odds that a tree has for having fitted this patient before
# A roadmap is this patient's for certain. Being flat it has to bend to follow a solid heart, and its twigs fill late.
EXCUSED = ("ease", "lasting_ease", "origins")
GLIMPSED, GLIMPSE_S = 0.8, 0.6
ORIGIN_MM = 16.0
MEMORY_S, FULLEST_MEMORY_S = 0.4, 60.0


class Signs(NamedTuple):
    """Each is the larger, the more it speaks for the fit."""

    coverage: float  # the share of the tree in view that is matched, but for one occlusion, as far as contrast has come
    explained: float  # the share of the image's arteries that the tree lies on, by their cross-section
    closeness: float  # minus the log of the RMS residual
    ease: float  # minus the log of how far this frame bends the tree, for the length that is matched
    lasting_ease: float  # the same for the shape that has been learnt
    branches: float  # log of how many branches are matched where they run alone
    origins: float  # the share of side branches that leave the matched tree where it says they do
    proven: float  # one or two vessels fit anybody's, so they prove little while the image shows others


def read_signs(view: Observation, fit: Fit, bent: float) -> Signs:
    """`bent` is the squared Mahalanobis distance of the learnt shape from the prior."""
    shape, part, found, matched = fit.shape, fit.shape.part, fit.association, fit.matched
    vessels, visible = shape.projection.model.vessels, shape.clear * (1 - 0.8 * found.covered) * ~part.inferred
    lit = np.bincount(part.group, matched)
    visible = visible * (lit >= 0.2 * lit.max())[part.group]  # a tree that is not being injected is no sign either way
    weight, own = visible * np.clip(part.radius_mm, 0.5, 1.5), matched * visible + 1e-9
    front_mm = (part.along_mm * (own > 0.5)).max()
    reached = weight * np.clip((front_mm - part.along_mm) / 15 + 0.5, 0, 1) + 1e-9
    beyond = 1 - upstream_of(own, part.parent)
    mass = view.centres[:, PROBABILITY] * np.maximum(view.centres[:, RADIUS] - 0.4, 0) ** 2 + 1e-9
    fork = part.parent[np.searchsorted(part.branch, part.branch)]
    leaving = (fork >= 0) & (matched[fork] > 0.5) & (part.along_mm < part.along_mm[fork] + ORIGIN_MM)
    origin = leaving * visible * (1 - found.covered) * np.clip(part.radius_mm - 0.3, 0.1, 1)
    alone_mm = np.bincount(part.branch, own * (1 - found.covered)) * vessels.step_mm
    branches, explained = (
        np.log(np.minimum(alone_mm / 12, 1).sum().clip(0.5, 5)),
        mass @ found.explained / (mass.sum() + 1e-9),
    )
    freedom = 14 + fit.matched_mm / 14  # about how many coefficients the image determines, and eight more
    signs = Signs(
        coverage=matched @ reached / (reached.sum() - _largest_empty(reached * (1 - matched), beyond, part.parent)),
        explained=explained,
        closeness=-0.5 * np.log(own @ found.offset_mm**2 / own.sum() / 0.2**2 + 0.5),
        ease=-np.log((fit.whole_strain + 8) / freedom),
        lasting_ease=-np.log(max(bent, fit.strain) / 60 + 0.3),
        branches=branches,
        origins=(origin @ matched + 1) / (origin.sum() + 1.3),
        proven=min(branches - np.log(3), 0) * (1 - explained),
    )
    return signs if vessels.source == "ct" else signs._replace(**dict(zip(EXCUSED, calibration.USUAL, strict=True)))


@kernel
def _largest_empty(missing: Floats, beyond: Floats, parent: Ints) -> float:
    """The most that is missing from any one subtree, beyond the last matches."""
    below = missing * beyond
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0 and beyond[parent[node]] > 0.5:
            below[parent[node]] += below[node]
    return 0.9 * below.max()


@dataclass(frozen=True, eq=False)
class Identity:
    """The signs of a track's frames so far."""

    usual: Floats | None = None
    recent: Floats | None = None
    fullest_mm: float = 0.0
    inherited: float = 0.0  # the chance of the track that this one resumes, which stands until vessels show
    shown_s: float = 0.0

    def after(self, signs: Sequence[Signs], artery_mm: float, step_s: float) -> "Identity":
        """`artery_mm` is the length on show, matched or not. Washing out is no sign against a track."""
        fullest_mm = max(self.fullest_mm * (1 - step_s / FULLEST_MEMORY_S), artery_mm)
        weight = float(np.clip(3.5 * artery_mm / (fullest_mm + 1e-9) - 2, 0, 1))
        now = np.mean(signs, axis=0)
        # While the tree fills, each frame tells more than all before it.
        share = max(weight * min(step_s / MEMORY_S, 0.5), 1 - (self.fullest_mm / (fullest_mm + 1e-9)) ** 2)
        usual = now if self.usual is None else self.usual + share * (now - self.usual)
        return Identity(usual, weight * now + (1 - weight) * usual, fullest_mm, self.inherited, self.shown_s + step_s)

    @property
    def signs(self) -> Floats:
        assert self.usual is not None and self.recent is not None
        return 0.7 * self.usual + 0.3 * self.recent

    @property
    def explained(self) -> float:
        return 1.0 if self.usual is None else float(self.signs[Signs._fields.index("explained")])

    @cached_property
    def chance(self) -> float:
        if self.usual is None:
            return self.inherited
        odds = calibration.IDENTITY @ np.r_[1, self.signs] + KNOWN_TREE * self.inherited
        # A moment of poor signs may be an artefact, or the first wisp of an injection.
        return max(float(expit(odds)), GLIMPSED * self.inherited * (1 - self.shown_s / GLIMPSE_S))

"""The chance that a track is the right tree on the right vessels: a logistic classifier on how its fits look.

A small residual proves little, since a wrong tree can be bent onto any vessel. What a wrong tree cannot do is to match
side branches, calibres and small bends as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.association import upstream_of
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.sensing.observation import PROBABILITY, RADIUS, Observation
from guidance.coronary.trust import calibration

KNOWN_TREE = 1.5  # the log odds that a tree has for having fitted this patient before
UNBRANCHED = 18.0
MEMORY_S, FULLEST_MEMORY_S = 0.4, 60.0


class Signs(NamedTuple):
    """Each is the larger, the more it speaks for the fit."""

    length: float  # log of the matched length
    coverage: float  # the share of the tree in view that is matched, but for one occlusion, as far as contrast has come
    explained: float  # the share of the image's arteries that the tree lies on, by their cross-section
    unbroken: float  # minus the share that is not matched, between the ostium and the last matches
    likeness: float  # of the matched centrelines, in direction, flow and calibre
    closeness: float  # minus the log of the RMS residual
    ease: float  # minus the log of how far the shape has been bent from the prior
    smoothness: float  # minus the log RMS of the local distortion of the tree's shape
    branches: float  # log of how many branches are matched where they run alone


def read_signs(view: Observation, fit: Fit, strain: float) -> Signs:
    """`strain` is the squared Mahalanobis distance of the whole shape from the prior."""
    shape, part, found, matched = fit.shape, fit.shape.part, fit.association, fit.matched
    visible = shape.clear * (1 - 0.8 * found.covered) * ~part.inferred
    lit = np.bincount(part.group, matched)
    visible = visible * (lit >= 0.2 * lit.max())[part.group]  # a tree that is not being injected is no sign either way
    weight, own = visible * np.clip(part.radius_mm, 0.5, 1.5), matched * visible + 1e-9
    front_mm = (part.along_mm * (own > 0.5)).max()
    reached = weight * np.clip((front_mm - part.along_mm) / 15 + 0.5, 0, 1) + 1e-9
    beyond = 1 - upstream_of(own, part.parent)
    upstream = weight * (1 - beyond) + 1e-9
    mass = view.centres[:, PROBABILITY] * np.maximum(view.centres[:, RADIUS] - 0.4, 0) ** 2 + 1e-9
    projected, root = shape.projection.of(part), np.sqrt(own)[:, None]
    affine, moved_mm = projected.node_basis[:, :4], shape.at_mm + fit.detail[0] - projected.rest_mm[part.point]
    normal = (root * affine).T @ (root * affine)
    bend_mm = moved_mm - affine @ np.linalg.solve(
        normal + 1e-3 * np.eye(len(normal)), (root * affine).T @ (root * moved_mm)
    )
    above = part.parent[part.parent]
    both = own * own[above] * (part.parent > 0) + 1e-9
    step_mm = shape.projection.model.vessels.step_mm
    kinks = np.square(bend_mm - bend_mm[above]).sum(axis=1) / (0.2 * step_mm) ** 2
    signs = Signs(
        length=np.log(np.clip(fit.matched_mm, 10, 250) / 100),
        coverage=matched @ reached / (reached.sum() - _largest_empty(reached * (1 - matched), beyond, part.parent)),
        explained=mass @ found.explained / (mass.sum() + 1e-9),
        unbroken=-upstream @ (1 - matched) / upstream.sum(),
        likeness=own @ found.likeness / own.sum(),
        closeness=-0.5 * np.log(own @ found.offset_mm**2 / own.sum() / 0.2**2 + 0.5),
        ease=-np.log(strain / 60 + 0.3),
        smoothness=-0.5 * np.log(both @ kinks / both.sum() + 0.1),
        branches=np.log(
            np.minimum(np.bincount(part.branch, own * (1 - found.covered)) * step_mm / 12, 1).sum().clip(0.5, 5)
        ),
    )
    if shape.projection.model.vessels.source == "ct":
        return signs
    # A roadmap is this patient's for certain, and being flat it has to bend to follow a solid heart.
    return signs._replace(
        ease=max(signs.ease, calibration.USUAL_EASE), smoothness=max(signs.smoothness, calibration.USUAL_SMOOTHNESS)
    )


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

    def after(self, signs: Sequence[Signs], artery_mm: float, step_s: float) -> "Identity":
        """`artery_mm` is the length on show, matched or not. Washing out is no sign against a track."""
        fullest_mm = max(self.fullest_mm * (1 - step_s / FULLEST_MEMORY_S), artery_mm)
        weight = float(np.clip(3.5 * artery_mm / (fullest_mm + 1e-9) - 2, 0, 1))
        now = np.mean(signs, axis=0)
        now[0] += np.log(len(signs))  # lengths add up over views
        # While the tree fills, each frame tells more than all before it.
        share = max(weight * min(step_s / MEMORY_S, 0.5), 1 - (self.fullest_mm / (fullest_mm + 1e-9)) ** 2)
        usual = now if self.usual is None else self.usual + share * (now - self.usual)
        return Identity(usual, weight * now + (1 - weight) * usual, fullest_mm, self.inherited)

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
        signs = Signs(*self.signs)
        # One unbranched vessel fits anybody's, so it proves nothing while the image shows others.
        unproven = UNBRANCHED * max(1 - signs.branches, 0) * (1 - signs.explained)
        odds = calibration.IDENTITY[0] + self.signs @ calibration.IDENTITY[1:]
        return float(expit(odds - unproven + KNOWN_TREE * self.inherited))

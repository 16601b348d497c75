"""The chance that a track is the right tree on the right vessels: a logistic classifier on how its fits look.

A small residual proves little, since a wrong tree can be bent onto any vessel. What a wrong tree cannot do is to match
side branches and small bends as well, without being strained.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import upstream_of
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.sensing.observation import PROBABILITY, RADIUS, Observation
from guidance.coronary.trust import calibration

KNOWN_TREE = 1.5  # the log odds that a tree has for having fitted this patient before
# A roadmap is this patient's for certain. Being flat it has to bend to follow a solid heart, and its twigs fill late.
EXCUSED = ("ease", "lasting_ease", "bends", "origins")
GLIMPSED, GLIMPSE_S = 0.8, 0.6
ORIGIN_MM = 16.0
BEND_MM, STRAIGHT_MM2 = 8.0, 2.0  # half the chord that a bend is measured from; and bends that are only noise
MEMORY_S, FULLEST_MEMORY_S = 0.4, 60.0


class Signs(NamedTuple):
    """Each is the larger, the more it speaks for the fit."""

    coverage: float  # the share of the tree in view that is matched, but for one occlusion, as far as contrast has come
    explained: float  # the share of the image's arteries that the tree lies on, by their cross-section
    closeness: float  # minus the log of the RMS residual
    ease: float  # minus the log of how far this frame bends the tree, for the length that is matched
    lasting_ease: float  # the same for the shape that has been learnt
    bends: float  # log of the tree's own bends, squared, over what the fit had to change of them
    branches: float  # log of how many branches are matched where they run alone
    origins: float  # the share of side branches that leave the matched tree where it says they do
    proven: float  # one or two vessels fit anybody's, so they prove little while the image shows others


def read_signs(view: Observation, fit: Fit, bent: float) -> Signs:
    """`bent` is the squared Mahalanobis distance of the learnt shape from the prior."""
    shape, part, found = fit.shape, fit.shape.part, fit.association
    vessels = shape.projection.model.vessels
    layout = part.parent, part.fork, part.branch, part.group, part.along_mm, part.radius_mm, part.inferred
    coverage, squared_mm2, branches, origins = _tally(
        found.matched, found.covered, found.offset_mm, shape.clear, *layout, vessels.step_mm
    )
    mass = view.centres[:, PROBABILITY] * np.maximum(view.centres[:, RADIUS] - 0.4, 0) ** 2 + 1e-9
    explained, branches = mass @ found.explained / (mass.sum() + 1e-9), math.log(min(max(branches, 0.5), 5))
    freedom = 14 + fit.matched_mm / 14  # about how many coefficients the image determines, and eight more
    rest_mm, reach = shape.projection.of(part).rest_mm[part.point], max(round(BEND_MM / vessels.step_mm), 1)
    alone = found.matched * (1 - found.covered) * shape.clear * ~part.inferred
    signs = Signs(
        coverage=coverage,
        explained=explained,
        closeness=-0.5 * math.log(squared_mm2 / 0.2**2 + 0.5),
        ease=-math.log((fit.whole_strain + 8) / freedom),
        lasting_ease=-math.log(max(bent, fit.strain) / 60 + 0.3),
        bends=_bends(rest_mm, shape.at_mm + fit.detail[0], shape.normal, alone, part.parent, reach),
        branches=branches,
        origins=origins,
        proven=min(branches - math.log(3), 0) * (1 - explained),
    )
    return signs if vessels.source == "ct" else signs._replace(**dict(zip(EXCUSED, calibration.USUAL, strict=True)))


@kernel
def _bends(rest_mm: Floats, fitted_mm: Floats, normal: Floats, alone: Floats, parent: Ints, reach: int) -> float:
    """A straight vessel fits anybody's, while a winding one is a fingerprint. A bend is a second difference."""
    both_mm2 = changed_mm2 = STRAIGHT_MM2
    for node in range(len(parent)):
        middle = far = node
        for step in range(2 * reach):
            far = parent[far] if far >= 0 else -1
            middle = far if step < reach else middle
        if far >= 0:
            before = after = 0.0
            for axis in range(2):
                before += normal[middle, axis] * (rest_mm[node, axis] - 2 * rest_mm[middle, axis] + rest_mm[far, axis])
                after += normal[middle, axis] * (
                    fitted_mm[node, axis] - 2 * fitted_mm[middle, axis] + fitted_mm[far, axis]
                )
            weight = alone[node] * alone[middle] * alone[far]
            both_mm2 += weight * (before**2 + after**2)
            changed_mm2 += weight * (after - before) ** 2
    return np.log(both_mm2 / changed_mm2)


@kernel
def _tally(
    matched: Floats,
    covered: Floats,
    offset_mm: Floats,
    clear: Floats,
    parent: Ints,
    fork: Ints,
    branch: Ints,
    group: Ints,
    along_mm: Floats,
    radius_mm: Floats,
    inferred: Mask,
    step_mm: float,
) -> tuple[float, float, float, float]:
    """The coverage, the mean squared residual, how many branches are matched, and the origins."""
    count = len(parent)
    lit, alone_mm = np.zeros(branch[-1] + 1), np.zeros(branch[-1] + 1)  # by group, and by branch
    visible, own, missing = np.empty(count), np.empty(count), np.empty(count)
    most_lit = front_mm = squared_mm2 = all_own = leaving = left = 0.0
    for node in range(count):
        lit[group[node]] += matched[node]
        most_lit = max(most_lit, lit[group[node]])
    for node in range(count):
        injected = lit[group[node]] >= 0.2 * most_lit  # a tree that is not is no sign either way
        visible[node] = clear[node] * (1 - 0.8 * covered[node]) * (injected and not inferred[node])
        own[node] = matched[node] * visible[node] + 1e-9
        front_mm = max(front_mm, along_mm[node] * (own[node] > 0.5))
        squared_mm2, all_own = squared_mm2 + own[node] * offset_mm[node] ** 2, all_own + own[node]
        alone_mm[branch[node]] += own[node] * (1 - covered[node]) * step_mm
        if fork[node] >= 0 and matched[fork[node]] > 0.5 and along_mm[node] < along_mm[fork[node]] + ORIGIN_MM:
            origin = visible[node] * (1 - covered[node]) * min(max(radius_mm[node] - 0.3, 0.1), 1.0)
            leaving, left = leaving + origin, left + origin * matched[node]
    upstream, reached, found, largest_empty, branches = upstream_of(own, parent), 0.0, 0.0, 0.0, 0.0
    for node in range(count):
        come = min(max((front_mm - along_mm[node]) / 15 + 0.5, 0.0), 1.0)
        weight = visible[node] * min(max(radius_mm[node], 0.5), 1.5) * come + 1e-9
        reached, found = reached + weight, found + weight * matched[node]
        missing[node] = weight * (1 - matched[node]) * (1 - upstream[node])
    for node in range(count - 1, -1, -1):  # the most that is missing from any one subtree, beyond the last matches
        largest_empty = max(largest_empty, missing[node])
        if parent[node] >= 0 and upstream[parent[node]] < 0.5:
            missing[parent[node]] += missing[node]
    for each in range(len(alone_mm)):
        branches += min(alone_mm[each] / 12, 1.0)
    return found / (reached - 0.9 * largest_empty), squared_mm2 / all_own, branches, (left + 1) / (leaving + 1.3)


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
        weight = min(max(3.5 * artery_mm / (fullest_mm + 1e-9) - 2, 0), 1)
        now = np.array(signs).sum(axis=0) / len(signs)
        # While the tree fills, each frame tells more than all before it.
        share = max(weight * min(step_s / MEMORY_S, 0.5), 1 - (self.fullest_mm / (fullest_mm + 1e-9)) ** 2)
        usual = now if self.usual is None else self.usual + share * (now - self.usual)
        return Identity(usual, weight * now + (1 - weight) * usual, fullest_mm, self.inherited, self.shown_s + step_s)

    @cached_property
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
        odds = calibration.IDENTITY[0] + calibration.IDENTITY[1:] @ self.signs + KNOWN_TREE * self.inherited
        # A moment of poor signs may be an artefact, or the first wisp of an injection.
        return max(float(expit(odds)), GLIMPSED * self.inherited * (1 - self.shown_s / GLIMPSE_S))

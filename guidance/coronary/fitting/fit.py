"""Fits the tree to one image: associate, solve, and associate again."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.alignment import align
from guidance.coronary.fitting.association import Association, associate, associate_finely
from guidance.coronary.fitting.candidates import covering
from guidance.coronary.fitting.filling import Presence
from guidance.coronary.fitting.shape import Pull, Shape
from guidance.coronary.sensing.observation import WORTH, Observation
from guidance.estimation.gaussian import Gaussian, inverse

ROUGH_WEIGHT = 0.02
ROUGH_MM, NEAR_MM, ALIGNED_MM, SETTLED_MM = 1.6, 0.8, 0.7, 0.6  # the tolerance for a centreline
# The same for each round on profiles, with a gain: a linearised shift falls short, and overshooting saves a round.
FINE_ROUNDS = ((0.6, 1.35), (0.3, 1.0))
SURPRISE = 30.0  # the chi-square that the prior's heavy tail costs
STRAIN_WEIGHT, TAIL = 2.0, 200.0  # neighbouring nodes repeat their evidence, so the prior counts for more
WHOLE_WEIGHT = 2.0  # and more again between two courses, of which the wrong one may explain an artery that the CT lacks
STIFFNESS = 0.05  # for each node: about one in ten is an independent draw from the prior
CELL_MM, MOST_REACH = 1.0, 13
SAME_MM = 1.0
AS_GOOD = 0.05
FAR_LEAD = 2.0  # in the score, for a far fit to win
DETAIL_MM, DETAIL_MEMORY = 0.3, 0.75  # what the smooth basis cannot express, and its correlation from node to node


@dataclass(frozen=True, eq=False)
class Prior:
    """What is expected of one view's image coefficients: a Gaussian, with a heavier tail for a lively heart."""

    usual: Gaussian
    surprise_variance: Floats

    @cached_property
    def surprised(self) -> Gaussian:
        return Gaussian(self.usual.mean, self.usual.covariance + np.diag(self.surprise_variance))


@dataclass(frozen=True, eq=False)
class Fit:
    shape: Shape
    association: Association  # once refined, with the offsets that remain at that shape
    pull: Pull  # what this image alone says
    prior: Gaussian  # that it was held to
    surprised: bool

    @cached_property
    def covariance(self) -> Floats:
        return inverse(self.pull.information + self.prior.information)

    @cached_property
    def strain(self) -> float:
        """The squared Mahalanobis distance from the prediction."""
        return self.prior.squared_distance(self.shape.coefficients) + SURPRISE * self.surprised

    @property
    def score(self) -> float:
        return self.association.evidence - strain_cost(self.strain)

    @cached_property
    def whole_strain(self) -> float:
        """The same from the CT itself. Unlike `strain`, it does not shrink as a wrong shape is learnt."""
        prior = self.shape.projection.unlearnt
        return prior.squared_distance(self.pull.solve(prior))

    @property
    def merit(self) -> float:
        """The score by which fits that were held to different priors can be compared."""
        return self.association.evidence - WHOLE_WEIGHT * strain_cost(self.whole_strain)

    @property
    def matched(self) -> Floats:
        return self.association.matched

    @cached_property
    def matched_mm(self) -> float:
        """The length of tree that lies on arteries, with overlaps counted once."""
        return float(self.shape.projection.model.vessels.step_mm * self.matched @ (1 - 0.5 * self.association.covered))

    def explained(self, view: Observation) -> float:
        """The share of the image's arteries that the tree lies on, by their worth."""
        return float(self.association.explained @ view.centres[:, WORTH] / (view.worth + 1e-9))

    def held_to(self, prior: "Prior") -> "Fit":
        """The same shape, scored under another prior."""
        calm, bent = (
            replace(self, prior=prior.usual, surprised=False),
            replace(self, prior=prior.surprised, surprised=True),
        )
        return min(calm, bent, key=lambda fit: fit.strain)

    @cached_property
    def detail(self) -> tuple[Floats, Floats]:
        """Each node's (nodes, 2) displacement on top of the shape, and the variance that remains across its vessel."""
        found = self.association
        return _detail(found.offset_mm, self.shape.normal, found.precision, self.shape.part.parent)


def strain_cost(strain: float) -> float:
    """Half the strain while it is modest, and less in the tail, as under a Student's t."""
    return STRAIN_WEIGHT * TAIL * math.log1p(strain / TAIL)


def best_fit(view: Observation, prior: Prior, start: Shape, presence: Presence, usual: float = 1.0) -> Fit:
    """A fit from the start itself. Unless that explains the `usual` share of the arteries, a far one is tried too."""
    start = _roughly(view, prior, start, presence)
    near = refined(view, fit_near(view, prior, start, presence), presence)
    if near.explained(view) > usual - AS_GOOD or not differ(near, far := fit_far(view, prior, start, presence)):
        return near
    far = refined(view, far, presence)
    return far if far.score > near.score + FAR_LEAD else near


def fit_near(view: Observation, prior: Prior, start: Shape, presence: Presence, shifts_mm: Floats | None = None) -> Fit:
    """One step to the centrelines within about two millimetres of the nodes, or of where `shifts_mm` takes them."""
    sought_mm = start.at_mm if shifts_mm is None else start.at_mm + shifts_mm
    found = associate(view, start, sought_mm, NEAR_MM, presence, covering(start, sought_mm, presence))
    pull = start.pull(found.offset_mm, found.precision)
    return Fit(start.moved_to(pull.solve(prior.usual)), found, pull, prior.usual, False)


def fit_far(view: Observation, prior: Prior, start: Shape, presence: Presence) -> Fit:
    """From the best placement within the prior's reach."""
    nodes = np.arange(len(start.at_mm))
    return fit_aligned(
        view, prior, start, shifts_within(view.centres, start, nodes, prior.surprised.covariance, presence), presence
    )


def shifts_within(centres: Floats, start: Shape, nodes: Ints, covariance: Floats, presence: Presence) -> Floats:
    """Where some subtrees' nodes lie best, as far as `covariance` lets them go. The others stay."""
    variance_mm2, shifts_mm = start.across_variance(covariance)[nodes], np.zeros_like(start.at_mm)
    reach = min(max(int(2.5 * variance_mm2.max() ** 0.5 / CELL_MM), 3), MOST_REACH)
    weight, stiffness = 1 - 0.9 * presence.starved[nodes], STIFFNESS / (np.minimum(variance_mm2, 25) + 0.3)
    shifts_mm[nodes] = align(centres, start, nodes, weight, stiffness, CELL_MM, reach).shifts_mm()
    return shifts_mm


def fit_aligned(view: Observation, prior: Prior, start: Shape, shifts_mm: Floats, presence: Presence) -> Fit:
    """To the centrelines that lie where `shifts_mm` takes each node, under the prior's tail if that is worth it."""
    sought_mm = start.at_mm + shifts_mm
    found = associate(view, start, sought_mm, ALIGNED_MM, presence, covering(start, sought_mm, presence))
    shape = start.moved_to(start.pull(found.offset_mm, found.precision).solve(prior.surprised))
    found = associate(view, shape, shape.at_mm, ALIGNED_MM, presence, found.covered)
    pull = shape.pull(found.offset_mm, found.precision)
    calm, bent = pull.solve(prior.usual), pull.solve(prior.surprised)
    surprised = _cost(pull, bent, prior.surprised) + SURPRISE < _cost(pull, calm, prior.usual)
    shape = shape.moved_to(bent if surprised else calm)
    found = associate(view, shape, shape.at_mm, SETTLED_MM, presence, covering(shape, shape.at_mm, presence))
    return Fit(shape, found, pull, prior.surprised if surprised else prior.usual, surprised)


def refined(view: Observation, fit: Fit, presence: Presence) -> Fit:
    """Into the vessels' true centres, by their profiles."""
    shape, found, pull = fit.shape, fit.association, fit.pull
    for tolerance_mm, gain in FINE_ROUNDS:
        found = associate_finely(view, shape, tolerance_mm, presence, found)
        pull = shape.pull(gain * found.offset_mm, found.precision)
        last, shape = shape, shape.moved_to(pull.solve(fit.prior))
    left_mm = found.offset_mm - np.vecdot(shape.at_mm - last.at_mm, last.normal)
    return Fit(shape, found._replace(offset_mm=left_mm), pull, fit.prior, fit.surprised)


def differ(a: Fit, b: Fit) -> bool:
    """Whether two fits have some branch on different vessels."""
    return a.shape.part is not b.shape.part or bool(np.maximum(a.matched, b.matched) @ (apart_mm(a, b) > SAME_MM) > 3)


def apart_mm(a: Fit, b: Fit) -> Floats:
    """By node, across its vessel."""
    return np.abs(np.vecdot(a.shape.at_mm - b.shape.at_mm, a.shape.normal))


def _roughly(view: Observation, prior: Prior, shape: Shape, presence: Presence) -> Shape:
    """Each node looks far and counts for little, so the tree moves as a whole, as by the phase or the breath."""
    found = associate(view, shape, shape.at_mm, ROUGH_MM, presence, np.zeros(len(shape.at_mm)))
    return shape.moved_to(shape.pull(found.offset_mm, ROUGH_WEIGHT * found.precision).solve(prior.usual))


def _cost(pull: Pull, coefficients: Floats, prior: Gaussian) -> float:
    """Chi-square with the prior's share, up to a constant."""
    return float(coefficients @ (pull.information @ coefficients - 2 * pull.potential)) + prior.squared_distance(
        coefficients
    )


@kernel
def _detail(residual_mm: Floats, normal: Floats, precision: Floats, parent: Ints) -> tuple[Floats, Floats]:
    """Smooths the residuals as a Gauss-Markov process down the tree: a sweep up from the tips, and one back down."""
    count, step_mm2 = len(parent), DETAIL_MM**2 * (1 - DETAIL_MEMORY**2)
    information, detail, variance = np.zeros(count), np.zeros((count, 2)), np.empty(count)
    for node in range(count - 1, -1, -1):
        information[node] += precision[node]
        for axis in range(2):
            detail[node, axis] += precision[node] * residual_mm[node] * normal[node, axis]
        if parent[node] >= 0:
            passed = DETAIL_MEMORY / (1 + step_mm2 * information[node])
            information[parent[node]] += DETAIL_MEMORY * passed * information[node]
            for axis in range(2):
                detail[parent[node], axis] += passed * detail[node, axis]
    for node in range(count):
        above = parent[node]
        variance[node] = 1 / (information[node] + 1 / (step_mm2 if above >= 0 else DETAIL_MM**2))
        carried = DETAIL_MEMORY * variance[node] / step_mm2 * (above >= 0)
        for axis in range(2):
            detail[node, axis] = variance[node] * detail[node, axis] + carried * detail[max(above, 0), axis]
        variance[node] += carried**2 * variance[max(above, 0)]
    return detail, variance

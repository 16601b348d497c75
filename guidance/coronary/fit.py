"""Fits the tree to one image, starting from what the window expects of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary import matching
from guidance.coronary.alignment import elastic_shifts
from guidance.coronary.evidence import Evidence, direction_of
from guidance.coronary.filling import Filling
from guidance.coronary.projection import Projection, inverse
from guidance.coronary.vessels import Part

BORDER_MM = 2.0
DETAIL_MM = 0.22  # what the basis cannot express, which neighbouring nodes share
# The tolerance for a match in each round of reweighting, grouped by each look at the image.
ROUNDS_MM = ((0.8, 0.7), (0.45,), (0.3,))


@dataclass(eq=False)
class Expectation:
    """A Gaussian over one view's image coefficients."""

    projection: Projection
    mean: Floats
    covariance: Floats
    rest_variance: Floats  # the part of the covariance that no other frame shares
    with_state: Floats  # covariance of the frame's new state with the coefficients

    @cached_property
    def information(self) -> Floats:
        return inverse(self.covariance)

    @cached_property
    def node_variance(self) -> Floats:
        """Along one image axis."""
        basis, covariance = self.projection.node_basis, self.covariance
        return np.einsum("ik,ik->i", basis @ (covariance[::2, ::2] + covariance[1::2, 1::2]), basis) / 2


@dataclass(frozen=True, eq=False)
class Shape:
    """A part's nodes in the image."""

    at_mm: Floats
    normal: Floats
    clear: Floats  # 0 outside the image, or where the vessel points along the beam


@dataclass(frozen=True, eq=False)
class Fit:
    part: Part
    coefficients: Floats
    information: Floats  # from this image alone, as is `potential`
    potential: Floats
    posterior_information: Floats
    shape: Shape
    filled: Floats
    matched: Floats  # the chance that each node's match is its own vessel
    crowded: Floats
    residual_mm: Floats
    precision: Floats  # of each residual, 0 where there is no match
    height: Floats
    salience: Floats
    novelty: Floats
    evidence: float  # log odds of the image, with and without a tree here
    strain: float  # squared Mahalanobis distance from the expectation

    @property
    def score(self) -> float:
        return self.evidence - self.strain / 2


def shape_of(projection: Projection, part: Part, coefficients: Floats, evidence: Evidence) -> Shape:
    points_mm, size_mm = projection.points_mm(coefficients), evidence.image.size_mm
    return Shape(*_frames(points_mm, part.point, part.before, part.after, part.chord_mm, size_mm))


def align(part: Part, shape: Shape, evidence: Evidence, weight: Floats, variance: Floats) -> tuple[Floats, float]:
    """Each node's shift in millimetres to the best coarse placement within about three deviations, and its score."""
    reach = int(np.clip(3 * np.sqrt(variance.max()) / evidence.cell_mm, 3, 10))
    stiffness = 0.03 * evidence.cell_mm**2 / (variance + 0.3)
    cells, direction = shape.at_mm / evidence.cell_mm, direction_of(shape.normal)
    shifts, score = elastic_shifts(
        evidence.lines, cells, direction, weight * shape.clear, stiffness, part.parent, reach
    )
    return shifts * evidence.cell_mm, score


def refine(
    expected: Expectation, part: Part, evidence: Evidence, filling: Filling, shape: Shape, shifts_mm: Floats
) -> Fit:
    """Alternate matching and least squares, from a shape whose nodes are first moved by `shifts_mm`."""
    projection = expected.projection
    basis, rest_mm = projection.node_basis[part.nodes], projection.rest_mm[part.point]
    present, starved = filling.present[part.nodes], filling.starved[part.nodes]
    may_start = np.where(part.parent < 0, 0.5, 0.003 + 0.1 * present)
    bias = 0.3 * present - 1.2 * starved
    usable = ~part.inferred
    prior_potential = expected.information @ expected.mean
    shape = Shape(shape.at_mm + shifts_mm, shape.normal, shape.clear)
    crowded = matching.crowding(shape.at_mm, part.in_space_mm, shape.normal, part.radius_mm, part.branch, 1 - starved)
    blur_mm = crowded * (0.25 + 0.3 * part.radius_mm)
    rows = np.arange(len(basis))
    for look, tolerances_mm in enumerate(ROUNDS_MM):
        candidates = matching.find_candidates(evidence.levels, shape.at_mm, shape.normal, part.radius_mm)
        direction = direction_of(shape.normal)
        novelty = np.column_stack([evidence.clutter.novelty(shape.at_mm, direction, h) for h in candidates.height.T])
        across_mm = np.einsum("ij,ij->i", shape.at_mm - rest_mm, shape.normal)
        design = across(basis, shape.normal)
        # A node that cannot be seen by itself says nothing of the contrast, either way.
        voice = shape.clear * usable * (1 - 0.8 * crowded)
        moved_mm = np.zeros(len(basis))
        for tolerance_mm in tolerances_mm:
            odds, best, share, variance = matching.weigh(candidates, moved_mm, tolerance_mm, blur_mm, novelty)
            filled, _ = matching.filled(voice * (odds + bias), part.parent, may_start, 0.02)
            matched = filled * share * shape.clear * usable
            precision = matched / (variance + DETAIL_MM**2 + 0.3 * (tolerance_mm - ROUNDS_MM[-1][-1]) ** 2)
            target_mm = across_mm + candidates.offset_mm[rows, best]
            used = np.flatnonzero(matched > 0.02)
            whitened = design[used] * np.sqrt(precision[used, None])
            information, potential = whitened.T @ whitened, (precision * target_mm) @ design
            factor = lapack.dpotrf(information + expected.information, lower=1, overwrite_a=1)[0]
            coefficients = lapack.dpotrs(factor, potential + prior_potential, lower=1)[0]
            moved_mm = design @ coefficients - across_mm
        shape = shape_of(projection, part, coefficients, evidence)
    departure = coefficients - expected.mean
    return Fit(
        part,
        coefficients,
        information,
        potential,
        information + expected.information,
        shape,
        filled,
        matched,
        crowded,
        candidates.offset_mm[rows, best] - moved_mm,
        matched / variance,
        candidates.height[rows, best],
        candidates.salience[rows, best],
        novelty[rows, best],
        matching.filled(voice * odds, part.parent, np.where(part.parent < 0, 0.5, 0.01), 0.02)[1],
        float(departure @ expected.information @ departure),
    )


def follow(expected: Expectation, part: Part, evidence: Evidence, filling: Filling, start: Floats) -> Fit:
    """Fit a tree that is already roughly in place at the coefficients `start`."""
    shape = shape_of(expected.projection, part, start, evidence)
    weight = (0.45 + 0.55 * filling.present[part.nodes]) * (1 - 0.9 * filling.starved[part.nodes]) * ~part.inferred
    shifts_mm, _ = align(part, shape, evidence, weight, expected.node_variance[part.nodes])
    return refine(expected, part, evidence, filling, shape, shifts_mm)


@kernel
def across(basis: Floats, normal: Floats) -> Floats:
    """(nodes, coefficients): how far each image coefficient moves each node across its vessel."""
    design = np.empty((len(basis), 2 * basis.shape[1]))
    for node in range(len(basis)):
        for mode in range(basis.shape[1]):
            design[node, 2 * mode] = basis[node, mode] * normal[node, 0]
            design[node, 2 * mode + 1] = basis[node, mode] * normal[node, 1]
    return design


@kernel
def _frames(
    points_mm: Floats, point: Ints, before: Ints, after: Ints, chord_mm: Floats, size_mm: Floats
) -> tuple[Floats, Floats, Floats]:
    at_mm, normal, clear = np.empty((len(point), 2)), np.empty((len(point), 2)), np.empty(len(point))
    for node in range(len(point)):
        x, y = points_mm[point[node], 0], points_mm[point[node], 1]
        dx = points_mm[after[node], 0] - points_mm[before[node], 0] + 1e-9
        dy = points_mm[after[node], 1] - points_mm[before[node], 1]
        length = np.hypot(dx, dy)
        inside = BORDER_MM < x < size_mm[0] - BORDER_MM and BORDER_MM < y < size_mm[1] - BORDER_MM
        at_mm[node, 0], at_mm[node, 1], normal[node, 0], normal[node, 1] = x, y, -dy / length, dx / length
        clear[node] = inside * min(max(1.6 * length / chord_mm[node] - 0.25, 0.05), 1.0)
    return at_mm, normal, clear

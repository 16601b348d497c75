"""Fits the tree to one image, starting from what the window expects of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary import likeness, matching
from guidance.coronary.alignment import elastic_shifts
from guidance.coronary.evidence import Evidence, direction_of
from guidance.coronary.filling import Filling
from guidance.coronary.projection import Projection, inverse
from guidance.coronary.vessels import Part

BORDER_MM = 2.0
CAPTURE_MM = (0.9, 0.7)  # the tolerance for a crest in each round of the first look at the image
JUDGE_MM = 0.4  # and in the second, which decides what is filled
POLISHES = ((1, 0.6), (0, 0.3), (0, 0.0))
SURPRISE, STIFF = 30.0, 0.02
OWN, GAIN = 0.5, 2.0
HOPE, KNOT, DARKEST, FORE = 0.8, 1.0, 2.5, 0.3
ROBUST = 3.0
DETAIL_MM = 0.2  # error that neighbouring nodes share
FAINTEST = 0.15  # of the tree's usual contrast: a fainter line under a node is some smaller vessel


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
    def surprised(self) -> "Expectation":
        """The heavy tail: real hearts bend far more, now and then, than a Gaussian fitted to their usual beat allows."""
        extra = np.repeat(self.projection.model.surprise_variance, 2)
        return replace(self, covariance=self.covariance + np.diag(extra), rest_variance=self.rest_variance + extra)

    def strain(self, coefficients: Floats) -> float:
        """The squared Mahalanobis distance."""
        departure = coefficients - self.mean
        return float(departure @ self.information @ departure)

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
    expected: Expectation  # the prior that it was held to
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
    strength: Floats  # of the contrast: attenuation for each millimetre of blood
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
    reach = int(np.clip(3 * np.sqrt(variance.max()) / evidence.cell_mm, 3, 12))
    stiffness = STIFF * evidence.cell_mm**2 / (variance + 0.3)
    cells, direction = shape.at_mm / evidence.cell_mm, direction_of(shape.normal)
    shifts, score = elastic_shifts(
        evidence.lines, cells, direction, weight * shape.clear * GAIN, stiffness, part.parent, reach
    )
    return shifts * evidence.cell_mm, score


class _Solver:
    """Least squares on the image coefficients, for offsets measured across the nodes of one shape."""

    def __init__(self, expected: Expectation, part: Part) -> None:
        self.expected = expected
        self._basis, self._rest_mm = expected.projection.node_basis[part.nodes], expected.projection.rest_mm[part.point]

    def about(self, shape: Shape) -> None:
        self._design = across(self._basis, shape.normal)
        self._across_mm = np.einsum("ij,ij->i", shape.at_mm - self._rest_mm, shape.normal)

    def solve(self, offset_mm: Floats, precision: Floats) -> Floats:
        """Returns how far each node moves across its vessel."""
        used = np.flatnonzero(precision > 0.05)
        whitened = self._design[used] * np.sqrt(precision[used, None])
        self.information = whitened.T @ whitened
        self.potential = (np.sqrt(precision[used]) * (self._across_mm + offset_mm)[used]) @ whitened
        self.coefficients = self.under(self.expected)
        return self._design @ self.coefficients - self._across_mm

    def under(self, expected: Expectation) -> Floats:
        """The best coefficients for the last offsets, under any prior."""
        posterior, potential = (
            self.information + expected.information,
            self.potential + expected.information @ expected.mean,
        )
        return lapack.dposv(posterior.T, potential, lower=1, overwrite_a=1)[1]

    def misfit(self, coefficients: Floats) -> float:
        """Chi-square of the last offsets, up to a constant."""
        return float(coefficients @ (self.information @ coefficients - 2 * self.potential))


def refine(
    expected: Expectation, part: Part, evidence: Evidence, filling: Filling, shape: Shape, shifts_mm: Floats
) -> Fit:
    """From a shape whose nodes are first moved by `shifts_mm`: onto the crests of lines, then into their centres."""
    projection, vessels, solver = expected.projection, expected.projection.vessels, _Solver(expected.surprised, part)
    present, starved = filling.present[part.nodes], filling.starved[part.nodes]
    may_start, bias = np.where(part.parent < 0, 0.8, 0.003 + 0.1 * present), 0.3 * present - 1.2 * starved
    shape = Shape(shape.at_mm + shifts_mm, shape.normal, shape.clear)
    crowded = matching.crowding(shape.at_mm, part.in_space_mm, shape.normal, part.radius_mm, part.branch, 1 - starved)
    blur_mm = crowded * (0.4 + 0.4 * part.radius_mm)
    usable = shape.clear * ~part.inferred
    voice = usable * (1 - crowded)  # a node that cannot be seen by itself says little of the contrast

    solver.about(shape)
    candidates, moved_mm = (
        matching.find_candidates(evidence, shape.at_mm, shape.normal, part.radius_mm),
        np.zeros(len(voice)),
    )
    for tolerance_mm in CAPTURE_MM:
        crest = matching.weigh(candidates, moved_mm, tolerance_mm, blur_mm)
        filled, _ = matching.filled(voice * (crest.odds + bias), part.parent, may_start)
        own = _confirmed(filled * crest.share * usable * crest.novelty, crowded, part)
        moved_mm = solver.solve(
            crest.offset_mm, own * filled * crest.share * usable / (crest.variance_mm2 + 0.3 * tolerance_mm**2)
        )

    calm = solver.under(expected)
    if (
        solver.misfit(calm) + expected.strain(calm)
        > solver.misfit(solver.coefficients) + expected.surprised.strain(solver.coefficients) + SURPRISE
    ):
        expected = expected.surprised
    else:
        solver.coefficients = calm
    solver.expected = expected
    shape = shape_of(projection, part, solver.coefficients, evidence)
    crowded = matching.crowding(
        shape.at_mm,
        part.in_space_mm,
        shape.normal,
        part.radius_mm,
        part.branch,
        np.maximum(filled * own, 0.5 * present),
    )
    blur_mm, voice = crowded * (0.4 + 0.4 * part.radius_mm), usable * (1 - crowded)
    candidates = matching.find_candidates(evidence, shape.at_mm, shape.normal, part.radius_mm)
    crest = matching.weigh(candidates, np.zeros(len(voice)), JUDGE_MM, blur_mm)
    odds = voice * crest.odds
    filled, _ = matching.filled(odds + voice * bias, part.parent, may_start)
    at_nodes = np.zeros(len(vessels.nodes))
    # Contrast that is seen downstream has probably come through the knots that crests cannot resolve.
    own = _confirmed(filled * crest.share * usable * crest.novelty, crowded, part)
    hoped = np.maximum(filled * (OWN + (1 - OWN) * own), HOPE * own * crowded)
    for polish, (index, tolerance_mm) in enumerate(POLISHES):
        level, at_nodes[part.nodes] = evidence.levels[index], hoped
        points_mm, length_mm = (
            projection.points_mm(solver.coefficients),
            vessels.length_mm * vessels.to_points(at_nodes),
        )
        depth_mm = likeness.picture(level, points_mm, vessels.point_radius_mm * projection.gain, length_mm)
        inside = (shape.clear > 0) * ~part.inferred
        offset_mm, variance, strength = likeness.offsets(
            level, depth_mm, shape.at_mm, shape.normal, part.radius_mm, hoped * inside
        )
        if polish == 0:
            usual = np.exp(np.average(np.log(strength + 1e-4), weights=(filled > 0.9) * voice * (strength > 0) + 1e-9))
            faint = np.clip(2 - strength / (FAINTEST * usual), 0, 1) * (hoped > 0.05)
            odds -= faint * voice * np.maximum(crest.odds + 0.5, 0)
            odds += (inside - voice) * (hoped > 0.05) * (KNOT * own * (variance < 0.3) * (1 - faint) - faint)
            filled = matching.filled(odds + voice * bias, part.parent, may_start)[0]
            hoped = filled * (OWN + (1 - OWN) * own)
        variance = 2 * variance + DETAIL_MM**2 + (index * 0.3) ** 2
        belief = (
            own * filled * inside * (FORE + (1 - FORE) * shape.clear) * (0.2 + 0.8 * crest.novelty) * (1 - 0.9 * faint)
        )
        belief /= 1 + (strength / (DARKEST * usual)) ** 4
        precision = belief / variance / (1 + offset_mm**2 / (ROBUST * (variance + tolerance_mm**2)))
        offset_mm = np.clip(offset_mm, -2 * level.pixel_mm, 2 * level.pixel_mm)
        solver.about(shape)
        residual_mm = offset_mm - solver.solve(offset_mm, precision)
        shape = shape_of(projection, part, solver.coefficients, evidence)

    return Fit(
        expected=expected,
        part=part,
        coefficients=solver.coefficients,
        information=solver.information,
        potential=solver.potential,
        posterior_information=solver.information + expected.information,
        shape=shape,
        filled=filled,
        matched=own
        * filled
        * np.maximum(crest.share, np.maximum(crowded, 1 - shape.clear) * (variance < 0.3))
        * usable,
        crowded=crowded,
        residual_mm=residual_mm,
        precision=precision,
        strength=strength,
        novelty=crest.novelty,
        evidence=matching.filled(odds, part.parent, np.where(part.parent < 0, 0.5, 0.01))[1],
        strain=expected.strain(solver.coefficients),
    )


def _confirmed(matched: Floats, crowded: Floats, part: Part) -> Floats:
    """An empty branch could lie on a filled neighbour and look matched. It counts only once it is seen by itself."""
    alone = np.clip(1.5 - 2.5 * crowded, 0, 1)
    return np.maximum(alone, matching.upstream_of(matched * alone, part.parent))


def follow(expected: Expectation, part: Part, evidence: Evidence, filling: Filling, start: Floats) -> Fit:
    """Fit a tree that is already roughly in place at the coefficients `start`."""
    shape = shape_of(expected.projection, part, start, evidence)
    weight = (0.45 + 0.55 * filling.present[part.nodes]) * (1 - 0.9 * filling.starved[part.nodes]) * ~part.inferred
    shifts_mm, _ = align(part, shape, evidence, weight, expected.surprised.node_variance[part.nodes])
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

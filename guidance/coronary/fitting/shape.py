"""A tree's shape in one image, and least squares on offsets measured across its vessels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.vessels import Part
from guidance.estimation.gaussian import Gaussian, solve

BORDER_MM = 2.0


class Shape:
    """A part of the tree at some image coefficients."""

    def __init__(self, projection: Projection, part: Part, coefficients: Floats) -> None:
        self.projection, self.part, self.coefficients = projection, part, coefficients
        seen = self._seen = projection.of(part)
        self.radius_mm = seen.radius_mm
        # `clear` is 0 outside the image, and small where the vessel points along the beam.
        self.points_mm, self.at_mm, self.normal, self.clear = _lay_out(
            seen.rest_mm,
            seen.basis,
            coefficients,
            part.point,
            part.before,
            part.after,
            part.chord_mm,
            projection.size_mm,
        )

    def moved_to(self, coefficients: Floats) -> "Shape":
        return Shape(self.projection, self.part, coefficients)

    @cached_property
    def design(self) -> Floats:
        """(nodes, coefficients): how far each coefficient moves each node across its vessel."""
        return _across(self._seen.node_basis, self.normal)

    def across_variance(self, covariance: Floats) -> Floats:
        return np.einsum("ik,ik->i", self.design @ covariance.astype(np.float32), self.design).astype(float)

    def displacement_mm(self, change: Floats) -> Floats:
        """(nodes, 2), for a change of the coefficients."""
        return self._seen.node_basis @ change.reshape(-1, 2)

    def pull(self, offset_mm: Floats, precision: Floats) -> "Pull":
        whitened, gradient = _whiten(self.design, offset_mm, precision)
        information = (whitened.T @ whitened).astype(float)
        return Pull(information, gradient + information @ self.coefficients)


class Pull(NamedTuple):
    """What one image says of the coefficients, in information form."""

    information: Floats
    potential: Floats

    def solve(self, prior: Gaussian) -> Floats:
        return solve(self.information + prior.information, self.potential + prior.information @ prior.mean)


@kernel
def _lay_out(
    rest_mm: Floats,
    basis: Floats,
    coefficients: Floats,
    point: Ints,
    before: Ints,
    after: Ints,
    chord_mm: Floats,
    size_mm: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    points_mm, across, down = (
        rest_mm.copy(),
        coefficients[::2].astype(np.float32),
        coefficients[1::2].astype(np.float32),
    )
    for i in range(len(basis)):
        x = y = np.float32(0)
        for mode in range(len(across)):
            x, y = x + basis[i, mode] * across[mode], y + basis[i, mode] * down[mode]
        points_mm[i, 0] += x
        points_mm[i, 1] += y
    at_mm, normal, clear = np.empty((len(point), 2)), np.empty((len(point), 2)), np.empty(len(point))
    for node in range(len(point)):
        u, v = points_mm[point[node], 0], points_mm[point[node], 1]
        du = points_mm[after[node], 0] - points_mm[before[node], 0] + 1e-9
        dv = points_mm[after[node], 1] - points_mm[before[node], 1]
        length = np.sqrt(du * du + dv * dv)
        inside = BORDER_MM < u < size_mm[0] - BORDER_MM and BORDER_MM < v < size_mm[1] - BORDER_MM
        at_mm[node, 0], at_mm[node, 1], normal[node, 0], normal[node, 1] = u, v, -dv / length, du / length
        clear[node] = inside * min(max(1.6 * length / chord_mm[node] - 0.25, 0.05), 1.0)
    return points_mm, at_mm, normal, clear


@kernel
def _across(basis: Floats, normal: Floats) -> Floats:
    design = np.empty((len(basis), 2 * basis.shape[1]), np.float32)
    for node in range(len(basis)):
        row, values, nx, ny = design[node], basis[node], np.float32(normal[node, 0]), np.float32(normal[node, 1])
        for mode in range(len(values)):
            row[2 * mode], row[2 * mode + 1] = values[mode] * nx, values[mode] * ny
    return design


@kernel
def _whiten(design: Floats, offset_mm: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The rows that carry any weight, scaled by their root precision, and the gradient."""
    whitened, gradient, count = np.empty_like(design), np.zeros(design.shape[1]), 0
    for node in range(len(design)):
        if precision[node] > 0.05:
            source, target = design[node], whitened[count]
            root, pull = np.float32(np.sqrt(precision[node])), precision[node] * offset_mm[node]
            for k in range(len(source)):
                target[k] = root * source[k]
                gradient[k] += pull * source[k]
            count += 1
    return whitened[:count], gradient

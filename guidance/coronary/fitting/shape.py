"""A tree's shape in one image, and least squares on offsets measured across its vessels."""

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
        # `shortened` is a vessel's length in the image over that in space, and `clear` is small where it points along
        # the beam, and 0 outside the image.
        self.points_mm, self.at_mm, self.normal, self.shortened, self.clear = _lay_out(
            seen.rest_mm,
            seen.by_mode,
            coefficients,
            part.point,
            part.before,
            part.after,
            part.chord_mm,
            projection.size_mm,
        )

    def moved_to(self, coefficients: Floats) -> "Shape":
        return Shape(self.projection, self.part, coefficients)

    def across_variance(self, covariance: Floats) -> Floats:
        """Of each node, for this covariance of the coefficients."""
        ones = np.ones(len(self.normal))
        design = _whiten(self._seen.node_basis, self.normal, ones, ones)[0]
        return np.vecdot(design @ covariance.astype(np.float32), design).astype(float)

    def displacement_mm(self, change: Floats) -> Floats:
        """(nodes, 2), for a change of the coefficients."""
        return self._seen.node_basis @ change.reshape(-1, 2)

    def pull(self, offset_mm: Floats, precision: Floats) -> "Pull":
        whitened, gradient = _whiten(self._seen.node_basis, self.normal, offset_mm, precision)
        information = (whitened.T @ whitened).astype(float)
        return Pull(information, gradient + information @ self.coefficients)


class Pull(NamedTuple):
    """What one image says of the coefficients, in information form."""

    information: Floats
    potential: Floats

    def solve(self, prior: Gaussian) -> Floats:
        return solve(self.information + prior.information, self.potential + prior.potential)


@kernel
def _lay_out(
    rest_mm: Floats,
    by_mode: Floats,
    coefficients: Floats,
    point: Ints,
    before: Ints,
    after: Ints,
    chord_mm: Floats,
    size_mm: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    across, down = np.zeros(len(rest_mm), np.float32), np.zeros(len(rest_mm), np.float32)
    for mode in range(len(by_mode)):
        x, y = np.float32(coefficients[2 * mode]), np.float32(coefficients[2 * mode + 1])
        for i in range(len(rest_mm)):
            across[i] += by_mode[mode, i] * x
            down[i] += by_mode[mode, i] * y
    points_mm = np.empty((len(rest_mm), 2))
    for i in range(len(rest_mm)):
        points_mm[i, 0], points_mm[i, 1] = rest_mm[i, 0] + across[i], rest_mm[i, 1] + down[i]
    at_mm, normal = np.empty((len(point), 2)), np.empty((len(point), 2))
    shortened, clear = np.empty(len(point)), np.empty(len(point))
    for node in range(len(point)):
        u, v = points_mm[point[node], 0], points_mm[point[node], 1]
        du = points_mm[after[node], 0] - points_mm[before[node], 0] + 1e-9
        dv = points_mm[after[node], 1] - points_mm[before[node], 1]
        length = np.sqrt(du * du + dv * dv)
        inside = BORDER_MM < u < size_mm[0] - BORDER_MM and BORDER_MM < v < size_mm[1] - BORDER_MM
        at_mm[node, 0], at_mm[node, 1], normal[node, 0], normal[node, 1] = u, v, -dv / length, du / length
        shortened[node] = length / chord_mm[node]
        clear[node] = inside * min(max(1.6 * shortened[node] - 0.25, 0.05), 1.0)
    return points_mm, at_mm, normal, shortened, clear


@kernel
def _whiten(basis: Floats, normal: Floats, offset_mm: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """How far each coefficient moves each node across its vessel, times its root precision; and the gradient.

    Nodes with next to no precision are left out.
    """
    modes = basis.shape[1]
    whitened, gradient, count = np.empty((len(basis), 2 * modes), np.float32), np.zeros(2 * modes), 0
    for node in range(len(basis)):
        if precision[node] > 0.05:
            root = np.sqrt(precision[node])
            x, y, pull = np.float32(root * normal[node, 0]), np.float32(root * normal[node, 1]), root * offset_mm[node]
            for mode in range(modes):
                whitened[count, 2 * mode], whitened[count, 2 * mode + 1] = basis[node, mode] * x, basis[node, mode] * y
            for k in range(2 * modes):
                gradient[k] += pull * whitened[count, k]
            count += 1
    return whitened[:count], gradient

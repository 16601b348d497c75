"""Where the drawn tree lies in one view, and how far each node may be from its vessel."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.fitting.fit import Fit
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model.projection import Projection
from guidance.coronary.model.vessels import Part

DETAIL_MM = 0.25  # what the smooth basis cannot express


@dataclass(frozen=True, eq=False)
class Placement:
    shape: Shape  # of the part that is drawn, by whose nodes the rest is indexed
    detail_mm: Floats  # on top of the shape
    variance_mm2: Floats  # across the vessel

    @property
    def in_view(self) -> Mask:
        return self.shape.clear > 0


def place(
    projection: Projection, drawn: Part, coefficients: Floats, covariance: Floats, fit: Fit | None = None
) -> Placement:
    count = len(drawn.nodes)
    detail_mm, variance_mm2 = np.zeros((count, 2)), np.full(count, DETAIL_MM**2)
    if fit:
        nodes = np.searchsorted(drawn.nodes, fit.part.nodes)
        detail_mm[nodes], variance_mm2[nodes] = _detail(
            fit.residual_mm, fit.precision, fit.shape.normal, fit.part.branch
        )
    shape = fit.shape if fit and fit.part is drawn else Shape(projection, drawn, coefficients)
    return Placement(shape, detail_mm, variance_mm2 + shape.across_variance(covariance))


@kernel
def _detail(residual_mm: Floats, precision: Floats, normal: Floats, branch: Ints) -> tuple[Floats, Floats]:
    """What the fit left over, smoothed along each branch, and the variance that remains."""
    count = len(branch)
    detail, variance = np.zeros((count, 2)), np.empty(count)
    for node in range(count):
        total = 1 / DETAIL_MM**2
        for other in range(max(node - 2, 0), min(node + 3, count)):
            weight = precision[other] * (branch[other] == branch[node]) * (1.0, 0.45, 0.12)[abs(other - node)]
            total += weight
            detail[node, 0] += weight * residual_mm[other] * normal[other, 0]
            detail[node, 1] += weight * residual_mm[other] * normal[other, 1]
        detail[node, 0], detail[node, 1], variance[node] = detail[node, 0] / total, detail[node, 1] / total, 1 / total
    return detail, variance

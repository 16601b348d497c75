"""Where the drawn tree lies in one view, and how far each node may be from its vessel."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.evidence import Evidence
from guidance.coronary.fit import Fit, across, shape_of
from guidance.coronary.projection import Projection
from guidance.coronary.vessels import Part

DETAIL_MM = 0.25  # what the smooth basis cannot express


@dataclass(frozen=True, eq=False)
class Placement:
    """The per-node arrays span all of the tree's nodes, and are zero outside the part that is drawn."""

    coefficients: Floats
    detail_mm: Floats
    variance_mm2: Floats  # across the vessel
    in_view: Floats


def place(
    projection: Projection, drawn: Part, coefficients: Floats, covariance: Floats, evidence: Evidence, fit: Fit | None
) -> Placement:
    count = len(projection.vessels.nodes)
    detail_mm, variance_mm2, in_view = np.zeros((count, 2)), np.zeros(count), np.zeros(count)
    variance_mm2[drawn.nodes] = DETAIL_MM**2
    if fit:
        nodes = fit.part.nodes
        detail_mm[nodes], variance_mm2[nodes] = _detail(
            fit.residual_mm, fit.precision, fit.shape.normal, fit.part.branch
        )
    shape = shape_of(projection, drawn, coefficients, evidence)
    design = across(projection.node_basis[drawn.nodes], shape.normal)
    variance_mm2[drawn.nodes] += np.einsum("ik,ik->i", design @ covariance, design)
    in_view[drawn.nodes] = shape.clear > 0
    return Placement(coefficients, detail_mm, variance_mm2, in_view)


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

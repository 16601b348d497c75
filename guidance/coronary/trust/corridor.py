"""How far each node may be from its vessel, and from that the chance that a stretch is within 2 mm."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.fit import DETAIL_MM, Fit
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import PROBABILITY, RADIUS, TANGENT_X, TANGENT_Y, Observation, X, Y
from guidance.coronary.trust import calibration

ALONG = 0.8  # how much of a doubt passes from a node to the next
WIDEST_MM = 10.0
RIVAL_MM, ALONGSIDE_MM = 7.0, 3.0
CARRIED = 0.96  # the same downstream of where two vessels ran together, since either may have taken the wrong way out


class Doubts(NamedTuple):
    """By node: the causes of error, each about a variance in mm². The corridor's square is a weighted sum of them."""

    constant: Floats
    posterior: Floats  # across the vessel, if every association is right
    unmatched: Floats  # nothing shows where the vessel is
    inferred: Floats  # the posterior again, there
    bundled: Floats  # it runs together with a neighbour, so either may have taken the other's place
    rivalled: Floats  # it has run with another vessel, and an artery that the tree does not explain runs near
    astray: Floats  # it is not matched, while such an artery runs near
    contested: Floats  # a close rival has put it elsewhere


def doubts(view: Observation, fit: Fit, drawn: Shape, contested_mm2: Floats) -> Floats:
    """(nodes, len(Doubts)) for the part that is drawn, which may hold another tree beside the fitted one."""
    shape, found, parent, matched = fit.shape, fit.association, fit.shape.part.parent, fit.matched
    free = view.centres[(found.explained < 0.3) & (view.centres[:, PROBABILITY] > 0.4)]
    rival, alongside = (
        _smoothed(_rivals(free, shape.at_mm, shape.normal, shape.radius_mm, reach_mm), parent)
        for reach_mm in (RIVAL_MM, ALONGSIDE_MM)
    )
    unmatched, bundled = _smoothed(1 - matched, parent) ** 2, _smoothed(found.covered, parent) ** 2
    own = np.searchsorted(drawn.part.nodes, shape.part.nodes)
    table = np.tile([1.0, DETAIL_MM**2, 1, 1, 0, 0, 0, 0], (len(drawn.at_mm), 1))
    table[own] = np.column_stack(
        Doubts(
            table[own, 0],
            fit.detail[1],
            unmatched,
            unmatched,
            bundled,
            _carried(np.maximum(bundled, alongside), parent) * rival,
            unmatched * rival,
            contested_mm2[own],
        )
    )
    table[:, 1] += drawn.across_variance(fit.covariance)
    table[:, 3] *= table[:, 1]
    return table


def within_2mm(corridor_mm: float, laws: list[Floats]) -> float:
    """The chance of an RMS error under 2 mm, given the RMS of the corridor: the least of some logistic laws."""
    return float(expit(min(law[0] + law[1] * np.log(corridor_mm) for law in laws)))


def tracking_corridor_mm(doubts: Floats) -> Floats:
    return np.minimum(np.sqrt(doubts @ calibration.TRACKING_CORRIDOR), WIDEST_MM)


@kernel
def _rivals(free: Floats, at_mm: Floats, normal: Floats, radius_mm: Floats, reach_mm: float) -> Floats:
    """From 0 to 1: how much unexplained artery, wide enough to be a node's own and going its way, lies near it."""
    rival = np.zeros(len(at_mm))
    for node in range(len(at_mm)):
        total = 0.0
        for k in range(len(free)):
            if (free[k, X] - at_mm[node, 0]) ** 2 + (free[k, Y] - at_mm[node, 1]) ** 2 < reach_mm**2:
                cosine = free[k, TANGENT_X] * normal[node, 1] - free[k, TANGENT_Y] * normal[node, 0]
                total += cosine**4 * min(free[k, RADIUS] / radius_mm[node], 1.0) ** 4
        rival[node] = min(total / reach_mm, 1.0)
    return rival


@kernel
def _carried(values: Floats, parent: Ints) -> Floats:
    carried = values.copy()
    for node in range(1, len(values)):
        if parent[node] >= 0:
            carried[node] = max(values[node], CARRIED * carried[parent[node]])
    return carried


@kernel
def _smoothed(values: Floats, parent: Ints) -> Floats:
    """Along each branch, both ways."""
    down, up = values.copy(), values.copy()
    for node in range(1, len(values)):
        if parent[node] == node - 1:
            down[node] = ALONG * down[node - 1] + (1 - ALONG) * values[node]
    for node in range(len(values) - 1, 0, -1):
        if parent[node] == node - 1:
            up[node - 1] = ALONG * up[node] + (1 - ALONG) * values[node - 1]
    return (down + up) / 2

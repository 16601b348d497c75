"""How far each node may be from its vessel, and from that the chance that a stretch is within 2 mm."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.coronary.fitting.fit import DETAIL_MM, Fit
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.sensing.observation import PROBABILITY, RADIUS, TANGENT_X, TANGENT_Y, Observation, X, Y
from guidance.coronary.trust import calibration

ALONG = 0.8  # how much of a doubt passes from a node to the next
WIDEST_MM, PREDICTED_SCALE_MM = 10.0, 4.0
SUREST = 0.995  # some faults show no sign at all
RIVAL_MM, ALONGSIDE_MM = 7.0, 3.0
CARRIED = 0.96  # the same downstream of where two vessels ran together, since either may have taken the wrong way out


class Doubts(NamedTuple):
    """By node of a fit, from 0 to 1: the signs that an association may be wrong."""

    unmatched: Floats  # nothing shows where the vessel is
    bundled: Floats  # it runs together with a neighbour, so either may have taken the other's place
    rivalled: Floats  # it has run with another vessel, and an artery that the tree does not explain runs near
    astray: Floats  # it is not matched, while such an artery runs near


class Causes(NamedTuple):
    """By node: the causes of error, each about a variance in mm². The corridor's square is a weighted sum of them."""

    constant: Floats
    posterior: Floats  # across the vessel, if every association is right
    inferred: Floats  # the posterior again, where the node is unmatched
    bundled: Floats
    rivalled: Floats
    astray: Floats
    contested: Floats  # a close rival has put it elsewhere


def doubts(view: Observation, fit: Fit) -> Doubts:
    shape, found, parent = fit.shape, fit.association, fit.shape.part.parent
    near = _rivals(view.centres, found.explained, shape.at_mm, shape.normal, shape.radius_mm)
    rival, alongside, unmatched, bundled = (_smoothed(each, parent) for each in (*near, 1 - fit.matched, found.covered))
    rivalled = _carried(np.maximum(bundled**2, alongside), parent) * rival
    return Doubts(unmatched**2, bundled**2, rivalled, unmatched**2 * rival)


def suspicion(doubts: Doubts) -> Floats:
    """By node, how often another course is worth trying. Even one that looks right has its turn."""
    return 0.02 + 0.3 * doubts.unmatched + 0.2 * doubts.bundled + doubts.rivalled + doubts.astray


def causes(fit: Fit, doubts: Doubts, drawn: Shape, contested_mm2: Floats) -> Floats:
    """(nodes, len(Causes)) for the part that is drawn, which may hold another tree beside the fitted one."""
    own, table = (
        np.searchsorted(drawn.part.nodes, fit.shape.part.nodes),
        np.zeros((len(Causes._fields), len(drawn.at_mm))),
    )
    each = Causes(*table)
    each.constant[:], each.posterior[:], each.inferred[:], each.contested[:] = 1, DETAIL_MM**2, 1, contested_mm2
    each.posterior[own] = fit.detail[1]
    each.inferred[own], each.bundled[own], each.rivalled[own], each.astray[own] = doubts
    each.posterior[:] += drawn.across_variance(fit.covariance)
    each.inferred[:] *= each.posterior
    return table.T


def within_2mm(corridor_mm: float, seen: bool) -> float:
    """The chance of an RMS error under 2 mm, given the RMS of the corridor.

    Where a tree is predicted, a corridor is two deviations of an error that is nearly one shift, so the promise holds
    at a corridor of 4 mm. Where it is seen, much of the corridor is for rare faults, and the scale is fitted.
    """
    return float(rayleigh_t(corridor_mm / (calibration.SEEN_SCALE_MM if seen else PREDICTED_SCALE_MM)))


def rayleigh_t(deviation: Floats | float) -> Floats | float:
    """The chance that a 2D Student's t of eight degrees, with this RMS scale, is shorter than one."""
    return SUREST * (1 - (1 + 0.25 / deviation**2) ** -4)


def tracking_corridor_mm(causes: Floats) -> Floats:
    return np.minimum(np.sqrt(causes @ calibration.TRACKING_CORRIDOR), WIDEST_MM)


@kernel
def _rivals(centres: Floats, explained: Floats, at_mm: Floats, normal: Floats, radius_mm: Floats) -> Floats:
    """From 0 to 1: how much unexplained artery that could be a node's own lies near it; and right beside it."""
    near = np.zeros((2, len(at_mm)))
    for k in range(len(centres)):
        if explained[k] < 0.3 and centres[k, PROBABILITY] > 0.4:
            x, y, tx, ty, radius = (
                centres[k, X],
                centres[k, Y],
                centres[k, TANGENT_X],
                centres[k, TANGENT_Y],
                centres[k, RADIUS],
            )
            for node in range(len(at_mm)):
                squared = (x - at_mm[node, 0]) ** 2 + (y - at_mm[node, 1]) ** 2
                if squared < RIVAL_MM**2:
                    suits = ((tx * normal[node, 1] - ty * normal[node, 0]) * min(radius / radius_mm[node], 1.0)) ** 4
                    near[0, node] = min(near[0, node] + suits / RIVAL_MM, 1.0)
                    near[1, node] = min(near[1, node] + suits / ALONGSIDE_MM * (squared < ALONGSIDE_MM**2), 1.0)
    return near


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

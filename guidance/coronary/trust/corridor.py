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
    shape, found = fit.shape, fit.association
    rival, alongside = _rivals(view.centres, found.explained, shape.at_mm, shape.normal, shape.radius_mm)
    return Doubts(*_doubts(rival, alongside, found.matched, found.covered, shape.part.parent))


def suspicion(doubts: Doubts) -> Floats:
    """By node, how often another course is worth trying. Even one that looks right has its turn."""
    return 0.02 + 0.3 * doubts.unmatched + 0.2 * doubts.bundled + doubts.rivalled + doubts.astray


def causes(fit: Fit, doubts: Doubts, drawn: Shape, contested_mm2: Floats) -> Floats:
    """(nodes, len(Causes)) for the part that is drawn, which may hold another tree beside the fitted one."""
    own, table = drawn.part.place_of(fit.shape.part), np.zeros((len(Causes._fields), len(drawn.at_mm)))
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
    """How much unexplained artery that could be a node's own lies near it; and right beside it."""
    near, nodes = np.zeros((2, len(at_mm))), np.empty((5, len(at_mm)), np.float32)
    for node in range(len(at_mm)):  # laid out so that the inner loop vectorises
        nodes[0, node], nodes[1, node], nodes[4, node] = at_mm[node, 0], at_mm[node, 1], 1 / radius_mm[node]
        nodes[2, node], nodes[3, node] = normal[node, 0], normal[node, 1]
    for k in range(len(centres)):
        if explained[k] < 0.3 and centres[k, PROBABILITY] > 0.4:
            x, y, radius = centres[k, X], centres[k, Y], centres[k, RADIUS]
            tx, ty = centres[k, TANGENT_X], centres[k, TANGENT_Y]
            for node in range(len(at_mm)):
                squared = (x - nodes[0, node]) ** 2 + (y - nodes[1, node]) ** 2
                suits = ((tx * nodes[3, node] - ty * nodes[2, node]) * min(radius * nodes[4, node], np.float32(1))) ** 4
                near[0, node] += suits / RIVAL_MM * (squared < RIVAL_MM**2)
                near[1, node] += suits / ALONGSIDE_MM * (squared < ALONGSIDE_MM**2)
    return near


@kernel
def _doubts(rival: Floats, alongside: Floats, matched: Floats, covered: Floats, parent: Ints) -> Floats:
    rival, alongside = _smoothed(rival, parent), _smoothed(alongside, parent)
    matched, bundled = _smoothed(matched, parent), _smoothed(covered, parent)
    found, together = np.empty((4, len(parent))), np.zeros(len(parent) + 1)
    for node in range(len(parent)):
        together[node] = max(bundled[node] ** 2, alongside[node], CARRIED * together[parent[node]])
        found[0, node], found[1, node] = (1 - matched[node]) ** 2, bundled[node] ** 2
        found[2, node], found[3, node] = together[node] * rival[node], found[0, node] * rival[node]
    return found


@kernel
def _smoothed(values: Floats, parent: Ints) -> Floats:
    """Along each branch, both ways, of values that count for at most 1."""
    smooth, down, up = np.zeros(len(values)), 0.0, 0.0
    for node in range(len(values)):
        kept = ALONG * (node > 0 and parent[node] == node - 1)
        down = kept * down + (1 - kept) * min(values[node], 1.0)
        smooth[node] += down / 2
    for node in range(len(values) - 1, -1, -1):
        kept = ALONG * (node + 1 < len(values) and parent[node + 1] == node)
        up = kept * up + (1 - kept) * min(values[node], 1.0)
        smooth[node] += up / 2
    return smooth

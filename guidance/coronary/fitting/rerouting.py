"""Proposes another course for one branch, with the rest of the tree held where it is.

A branch that has taken the wrong vessel is learnt there, and then predicted there. So it is let go back to where the
prior alone would put it, given its neighbours, and is offered the arteries that nothing else explains.
"""

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.fitting.filling import Filling, Presence
from guidance.coronary.fitting.fit import Fit, Prior, differ, fit_near, refined, shifts_within
from guidance.coronary.sensing.observation import PROBABILITY, WORTH, Observation
from guidance.estimation.gaussian import inverse

TAKEN = 0.25  # what an artery is still worth once it is explained
CROWDED = 0.25
HOPELESS = 12.0  # the worth of artery that a course may leave unexplained, and still be refined
UPSTREAM_NODES, MOST_NODES = (6, 14), 70


def suspect_branch(parent: Ints, suspicion: Floats, turn: int) -> Mask:
    """The subtree with the node of greatest `suspicion`. By turns it begins a little above that, or well above."""
    return subtree(parent, int(suspicion.argmax()), UPSTREAM_NODES[turn % 2])


def unlearnt(fit: Fit) -> tuple[Prior, Presence]:
    """What is expected of a fit's part of the tree before anything has been seen."""
    projection, model = fit.shape.projection, fit.shape.projection.model
    return Prior(projection.unlearnt, model.surprise_variance), Filling.unknown(model.vessels).presence(fit.shape.part)


def rerouted(view: Observation, fit: Fit, free: Mask) -> Fit | None:
    """A fit with the `free` nodes on other vessels, if there is one."""
    prior, presence = unlearnt(fit)
    others = [first := _freed(view, fit, prior, presence, free)]
    if not differ(first, fit):
        return None
    # It may have taken its vessel back from a neighbour, which then has to find its own.
    crowded = np.flatnonzero((first.association.covered - fit.association.covered > CROWDED) & ~free)
    if (half := len(crowded) // 2) > 1:
        neighbour = subtree(fit.shape.part.parent, crowded[half], half + UPSTREAM_NODES[0])
        others.append(_freed(view, first, prior, presence, neighbour))
    least = fit.association.explained @ view.centres[:, WORTH] - HOPELESS
    others = [
        refined(view, fit_near(view, prior, each.shape, presence), presence)
        for each in others
        if each.association.explained @ view.centres[:, WORTH] > least
    ]
    return max((each for each in others if differ(each, fit)), key=lambda each: each.merit, default=None)


def _freed(view: Observation, fit: Fit, prior: Prior, presence: Presence, free: Mask) -> Fit:
    shape, found = fit.shape, fit.association
    others = shape.pull(found.offset_mm, found.precision * ~free)
    start, centres = shape.moved_to(others.solve(prior.usual)), view.centres.copy()
    centres[:, PROBABILITY] *= np.maximum(1 - found.explained, TAKEN)
    covariance = 2 * inverse(others.information + prior.usual.information)
    return fit_near(
        view, prior, start, presence, shifts_within(centres, start, np.flatnonzero(free), covariance, presence)
    )


@kernel
def may_be_freed(parent: Ints) -> Mask:
    """The nodes with little of the tree below them. Another course for a trunk is a matter for the search."""
    sizes = np.ones(len(parent))
    for node in range(len(parent) - 1, 0, -1):
        sizes[parent[node]] += sizes[node] * (parent[node] >= 0)
    return sizes <= MOST_NODES


@kernel
def subtree(parent: Ints, node: int, upstream: int) -> Mask:
    """All that lies below the node that is `upstream` nodes above this one, or fewer if that would be too much."""
    small, inside = may_be_freed(parent), np.zeros(len(parent), np.bool_)
    for _ in range(upstream):
        if parent[node] >= 0 and small[parent[node]]:
            node = parent[node]
    inside[node] = True
    for each in range(node + 1, len(parent)):
        inside[each] = parent[each] >= 0 and inside[parent[each]]
    return inside

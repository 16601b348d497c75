"""Takes another course for a branch back through the window's frames, and keeps it if they favour it.

One frame is easily fooled where vessels cross. Half a beat of them seldom is, since the vessels move apart again.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

from guidance.arrays import Mask
from guidance.coronary.factors import VesselFactor
from guidance.coronary.fitting.fit import SAME_MM, Fit, apart_mm, differ, fit_near, refined
from guidance.coronary.fitting.rerouting import unlearnt
from guidance.estimation.window import Slot, Window

MARGIN = 3.0  # in each frame's score: a second fit gains about this much merely by being the second
# In frames. Much older ones may be from before the right vessel filled; a fault in only a few has taught little.
TESTED, LASTING = 6, 4
LOOSE_MM = 8.0  # of the tree about a branch that moves, which was bent along with it


def revise(window: Window, other: Fit) -> float:
    """`other` is a second reading of the newest frame. Returns its mean lead, which is not negative if it is taken."""
    projection, part = other.shape.projection, other.shape.part
    prior, presence = unlearnt(other)
    frames = [
        (slot, index, factor)
        for slot in reversed(window.slots)
        for index, factor in enumerate(slot.measurements)
        if isinstance(factor, VesselFactor)
        and factor.fit.shape.projection.table == projection.table
        and factor.fit.shape.part is part
    ]
    first = frames[0][2].fit
    fits, lead = [other], other.merit - first.merit - MARGIN
    for (_, _, later), (_, _, factor) in pairwise(frames[:TESTED]):
        if lead < 0:
            break
        change = fits[-1].shape.coefficients - later.fit.shape.coefficients
        fit = fit_near(factor.view, prior, factor.fit.shape.moved_to(factor.fit.shape.coefficients + change), presence)
        if not differ(fit, factor.fit):  # the two readings parted after this frame
            break
        fits.append(refined(factor.view, fit, presence))
        lead += fits[-1].merit - factor.fit.merit - MARGIN
    if lead >= 0:
        for (slot, index, factor), fit in zip(frames, fits, strict=False):
            slot.measurements[index] = replace(factor, fit=fit)
        if len(fits) >= min(LASTING, len(frames)):
            moved = apart_mm(other, first) > SAME_MM
            _unlearn(window, frames[TESTED:] if len(fits) == TESTED else [], first, moved)
        window.solve()
    return lead / len(fits)


def _unlearn(window: Window, untested: list[tuple[Slot, int, VesselFactor]], fit: Fit, moved: Mask) -> None:
    """All that was learnt about the nodes that have `moved`: from these frames, and from those that have left."""
    part, model = fit.shape.part, fit.shape.projection.model
    held = np.ones(len(model.node_basis))
    held[part.nodes] = cdist(part.in_space_mm, part.in_space_mm[moved]).min(axis=1) > LOOSE_MM
    for slot, index, factor in untested:
        found = factor.fit.association
        pull = factor.fit.shape.pull(found.offset_mm, found.precision * held[part.nodes])
        slot.measurements[index] = replace(factor, fit=replace(factor.fit, pull=pull))
    window.forget(model.unlearning(held))

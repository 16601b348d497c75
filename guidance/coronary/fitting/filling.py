"""Which stretches contrast reaches: at some time in this run, or never."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.model.vessels import Part, Vessels

if TYPE_CHECKING:
    from guidance.coronary.fitting.fit import Fit

UNOWNED = 0.7
STARVED_S = 0.5  # a vessel that stays empty this long beside a filled tree is not merely slow
MOST_MEMORY_S = 3.0  # longer than a wash-out, but one frame of false matches is soon forgotten
HIDDEN_MM = 30.0
LEAST_OCCLUSION_MM = 16.0
LEAST_OCCLUDED_RADIUS_MM = 0.85  # a thinner vessel may just be too faint to see
# The chance of contrast under an empty parent: at an ostium; in the wash-out; and where none has been, by collaterals.
AT_OSTIUM, WASHING_OUT, COLLATERAL = 0.8, 0.01, 1e-8
MAY_STOP = 0.02  # the chance that contrast ends between one node and the next


class Presence(NamedTuple):
    """What the frames so far lead one to expect of the contrast at a part's nodes."""

    starved: Floats
    may_start: Floats


@dataclass(frozen=True, eq=False)
class Filling:
    """For each node of the whole tree, how long it has been seen filled, and empty beside a filled tree."""

    shown_s: Floats
    empty_s: Floats
    own_s: Floats  # on a centreline of its own, less the time in a full tree without one
    most: Floats  # by group: how many nodes have lately been filled at once

    @classmethod
    def unknown(cls, vessels: Vessels) -> "Filling":
        none = np.zeros(len(vessels.nodes))
        return cls(none, none, none, np.zeros(len(vessels.group_names)))

    @cached_property
    def seen(self) -> Mask:
        return self.shown_s > 0.03 + 0.25 * self.empty_s

    @cached_property
    def starved(self) -> Floats:
        """From 0 to 1: how sure it is that contrast does not reach each node."""
        return np.minimum(np.maximum(self.empty_s - 2 * self.shown_s, 0) / STARVED_S, 1)

    def presence(self, part: Part) -> Presence:
        may_start = np.where(self.seen[part.nodes], WASHING_OUT, COLLATERAL)
        return Presence(self.starved[part.nodes], np.where(part.parent < 0, AT_OSTIUM, may_start))

    def without(self, nodes: Ints) -> "Filling":
        """As if nothing had been seen of these nodes."""
        kept = np.ones(len(self.shown_s))
        kept[nodes] = 0
        return Filling(self.shown_s * kept, self.empty_s * kept, self.own_s * kept, self.most)

    def after(self, fit: "Fit", step_s: float) -> "Filling":
        part, found = fit.shape.part, fit.association
        # Time counts against an empty node only while its tree is as full as it gets.
        full = np.bincount(part.group, found.filled, len(self.most))
        steady = (full > np.maximum(0.75 * self.most, 15)) & (full < 1.04 * self.most)
        times_s = self.shown_s.copy(), self.empty_s.copy(), self.own_s.copy()
        seen = fit.shape.clear, found.covered, found.filled, found.likeness, found.owners
        _add_time(*times_s, part.nodes, *seen, steady[part.group], step_s)
        return Filling(*times_s, np.maximum(self.most * math.exp(-step_s / MOST_MEMORY_S), full))


@kernel
def _add_time(
    shown_s: Floats,
    empty_s: Floats,
    own_s: Floats,
    nodes: Ints,
    clear: Floats,
    covered: Floats,
    filled: Floats,
    likeness: Floats,
    owners: Ints,
    steady: Mask,
    step_s: float,
) -> None:
    owns = np.zeros(len(nodes) + 1)
    for k in range(len(owners)):
        owns[owners[k, 0]] = 1
    for node in range(len(nodes)):
        visible = clear[node] * (1 - covered[node])  # nothing is seen outside the image or behind another vessel
        shown_s[nodes[node]] += step_s * max(visible, 0.3 * (filled[node] > 0.95)) * max(2 * filled[node] - 1, 0.0)
        empty_s[nodes[node]] += step_s * visible * (1 - filled[node]) * steady[node]
        alone = owns[node] > 0 and likeness[node] > 0.2
        own_s[nodes[node]] += step_s * clear[node] * (1.0 if alone else -UNOWNED * steady[node])


@kernel
def filled_chance(odds: Floats, parent: Ints, may_start: Floats) -> tuple[Floats, float]:
    """The chance that contrast fills each node, and the log evidence for the tree: a Markov chain down the branches.

    Contrast runs on from a filled parent unless it stops; under an empty parent it can only start anew.
    """
    count = len(parent)
    below, message, chance = np.ones(count), np.empty(count), np.empty(count)
    evidence, unlogged = 0.0, 1.0
    for node in range(count - 1, -1, -1):
        ratio = min(below[node] * np.exp(odds[node]), 1e100)  # of all that is seen from here on, if filled and if not
        if_empty = may_start[node] * ratio + 1 - may_start[node]
        if_filled = (1 - MAY_STOP) * ratio + MAY_STOP
        message[node], chance[node] = (1 - MAY_STOP) * ratio / if_filled, may_start[node] * ratio / if_empty
        unlogged *= if_empty
        if not 1e-100 < unlogged < 1e100:
            evidence, unlogged = evidence + np.log(unlogged), 1.0
        if parent[node] >= 0:
            below[parent[node]] *= if_filled / if_empty
    for node in range(count):
        if parent[node] >= 0:
            chance[node] += chance[parent[node]] * (message[node] - chance[node])
    return chance, evidence + np.log(unlogged)


@kernel
def upstream_of(found: Floats, parent: Ints) -> Floats:
    """How surely something downstream of each node is matched; it takes several nodes to be sure."""
    beyond = np.zeros(len(found))
    for node in range(len(found) - 1, -1, -1):
        if parent[node] >= 0:
            beyond[parent[node]] += beyond[node] + found[node]
        beyond[node] = min(beyond[node] / 4, 1.0)
    return beyond


def past_occlusions(vessels: Vessels, seen: Mask, starved: Floats) -> Floats:
    """For each node that contrast has not shown, how far it lies past an occlusion; infinite for the others.

    An occlusion is a gap on the CT, or the start of a long stretch that stays empty and is too wide to be missed.
    """
    return _past_occlusions(
        seen, starved, vessels.inferred[vessels.nodes], vessels.parent, vessels.radius_mm, vessels.step_mm
    )


@kernel
def _past_occlusions(
    seen: Mask, starved: Floats, inferred: Mask, parent: Ints, radius_mm: Floats, step_mm: float
) -> Floats:
    count = len(parent)
    empty_mm, calibre_mm = np.zeros(count), radius_mm.copy()  # of the longest starved stretch from each node on
    for node in range(count - 1, -1, -1):
        empty_mm[node] = 0 if seen[node] else empty_mm[node] + step_mm * (starved[node] > 0.5)
        calibre_mm[node] = 0.75 * calibre_mm[node] + 0.25 * radius_mm[node]
        if parent[node] >= 0 and empty_mm[node] >= empty_mm[parent[node]]:
            empty_mm[parent[node]], calibre_mm[parent[node]] = empty_mm[node], calibre_mm[node]
    past_mm = np.full(count, np.inf)
    for node in range(count):
        blocked = empty_mm[node] >= LEAST_OCCLUSION_MM and calibre_mm[node] >= LEAST_OCCLUDED_RADIUS_MM
        if not seen[node] and parent[node] >= 0 and past_mm[parent[node]] < np.inf:
            past_mm[node] = past_mm[parent[node]] + step_mm
        elif not seen[node] and (inferred[node] or (blocked and (parent[node] < 0 or seen[parent[node]]))):
            past_mm[node] = 0
    return past_mm

"""Which stretches contrast reaches: at some time in this run, or never."""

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
        return np.clip((self.empty_s - 2 * self.shown_s) / STARVED_S, 0, 1)

    def presence(self, part: Part) -> Presence:
        may_start = np.where(self.seen[part.nodes], WASHING_OUT, COLLATERAL)
        return Presence(self.starved[part.nodes], np.where(part.parent < 0, AT_OSTIUM, may_start))

    def without(self, nodes: Ints) -> "Filling":
        """As if nothing had been seen of these nodes."""
        kept = ~np.isin(np.arange(len(self.shown_s)), nodes)
        return Filling(self.shown_s * kept, self.empty_s * kept, self.own_s * kept, self.most)

    def after(self, fit: "Fit", step_s: float) -> "Filling":
        part, found, filled = fit.shape.part, fit.association, fit.association.filled
        visible = fit.shape.clear * (1 - found.covered)  # nothing is seen outside the image or behind another vessel
        shown_s, empty_s, own_s = self.shown_s.copy(), self.empty_s.copy(), self.own_s.copy()
        shown_s[part.nodes] += step_s * np.maximum(visible, 0.3 * (filled > 0.95)) * np.clip(2 * filled - 1, 0, 1)
        # Time counts against an empty node only while its tree is as full as it gets.
        full = np.bincount(part.group, filled, len(self.most))
        steady = (full > 0.75 * self.most) & (full < 1.04 * self.most) & (full > 15)
        empty_s[part.nodes] += step_s * visible * (1 - filled) * steady[part.group]
        alone = np.bincount(found.owners[:, 0] + 1, minlength=len(filled) + 1)[1:] > 0
        own_s[part.nodes] += (
            step_s * fit.shape.clear * np.where(alone & (found.likeness > 0.2), 1, -UNOWNED * steady[part.group])
        )
        return Filling(shown_s, empty_s, own_s, np.maximum(self.most * np.exp(-step_s / MOST_MEMORY_S), full))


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

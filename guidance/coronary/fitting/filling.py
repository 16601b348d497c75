"""Which stretches contrast reaches: now, at some time in this run, or never."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.coronary.model.vessels import Part, Vessels

STARVED_S = 0.5  # a vessel that stays empty this long beside a filled tree is not merely slow
HIDDEN_MM = 30.0
LEAST_OCCLUSION_MM = 16.0
LEAST_OCCLUDED_RADIUS_MM = 0.85  # a thinner vessel may just be too faint to see


class Flow(NamedTuple):
    """What the frames so far lead one to expect of the contrast at a part's nodes."""

    present: Floats
    starved: Floats
    bias: Floats  # log odds
    may_start: Floats  # the chance of contrast under an empty parent: washing out, or through collaterals
    dry_mm: Floats  # each node's length if contrast has never shown it; 0 too if another tree could feed it from beyond


class Filling:
    def __init__(self, vessels: Vessels) -> None:
        self._vessels = vessels
        count = len(vessels.nodes)
        self.present = np.zeros(count)  # the chance that each node was filled in the last frames
        self._shown_s, self._empty_s = np.zeros(count), np.zeros(count)
        self._starved = np.zeros(count)
        self._most = np.zeros(len(vessels.group_names))

    def flow(self, part: Part) -> Flow:
        present, starved = self.present[part.nodes], self.starved[part.nodes]
        may_start = np.where(part.parent < 0, 0.8, 0.003 + 0.1 * present)
        one_ct_tree = self._vessels.source == "ct" and (part.group == part.group[0]).all()
        dry_mm = self._vessels.step_mm * ~self.seen[part.nodes] * one_ct_tree
        return Flow(present, starved, 0.3 * present - 1.2 * starved, may_start, dry_mm)

    def update(self, part: Part, filled: Floats, visible: Floats, step_s: float) -> None:
        """`visible` is how well each node could have been seen: 0 outside the image or behind another vessel."""
        nodes, groups = part.nodes, self._vessels.group[part.nodes]
        self.present[nodes] += min(step_s / 0.1, 1) * (filled - self.present[nodes])
        self._shown_s[nodes] += step_s * visible * np.clip(2 * filled - 1, 0, 1)
        # Time counts against an empty node only while its tree is as full as it gets.
        full = np.bincount(groups, filled, len(self._most))
        rising = full > 1.04 * self._most
        self._most = np.maximum(self._most, full)
        steady = (full > 0.75 * self._most) & (full * self._vessels.step_mm > 30) & ~rising
        self._empty_s[nodes] += step_s * visible * (1 - filled) * steady[groups]
        self._starved = np.clip((self._empty_s - 2 * self._shown_s) / STARVED_S, 0, 1)

    @property
    def seen(self) -> Mask:
        return self._shown_s > 0.03 + 0.25 * self._empty_s

    @property
    def starved(self) -> Floats:
        """From 0 to 1: how sure it is that contrast does not reach each node."""
        return self._starved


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

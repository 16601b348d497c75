"""Brings the runs of one tree into agreement: which frame of each, and where its camera truly was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from operator import itemgetter

import numpy as np

from guidance.coronary.reconstruction.adjustment import adjust
from guidance.coronary.reconstruction.growing import Strand, grow
from guidance.coronary.reconstruction.matching import COARSE, FINE, MEDIUM, Grain
from guidance.coronary.reconstruction.placing import centred, centred_at, pairings, placed
from guidance.coronary.reconstruction.views import SHIFT, Sight, separation_deg
from guidance.coronary.reconstruction.wall import Wall
from guidance.geometry.tree import Side

LEAST_SEPARATION_DEG = 20.0  # an error in the picture is then three times as large in depth
MOST_PAIRS, TRIES, MAIN_STRANDS, MOST_STRANDS = 6, 3, 8, 40
ENOUGH_VIEWS = 5  # make a tree on which all the others can be placed at once
CLOSING = 1.3, 1.0, 0.7  # of the grain's tolerance, in each step of an adjustment
CLEARLY = 1.05  # frames that are equally in phase differ by less
Pair = dict[int, Sight]  # by run


@dataclass(frozen=True, eq=False)
class Solution:
    sights: dict[int, Sight]  # by run
    wall: Wall
    strands: Sequence[Strand] = ()

    @property
    def gain(self) -> float:
        return sum(strand.gain for strand in self.strands)

    def improved(self, grain: Grain, most: int = MAIN_STRANDS) -> "Solution":
        """Strands for these cameras, then cameras and a wall for those strands."""
        strands = grow(list(self.sights.values()), self.wall, grain, most, insistent=most > MAIN_STRANDS)
        return self.adjusted(strands, grain) if strands else replace(self, strands=())

    def finished(self) -> "Solution":
        return self.improved(FINE, MOST_STRANDS)

    def adjusted(self, strands: Sequence[Strand], grain: Grain) -> "Solution":
        sights, strands = adjust(list(self.sights.values()), strands, [step * grain.tolerance_mm for step in CLOSING])
        wall = self.wall.fitted(np.vstack([strand.points_mm for strand in strands]))
        return Solution(dict(zip(self.sights, sights, strict=True)), wall, strands)


def align(runs: Sequence[Sequence[Sight]], side: Side) -> Solution:
    """One corrected sight for each run, from the frames that each offers.

    Two views can be matched wrongly and still agree, so several starts are followed until every view has had its say.
    """
    middle_mm = np.mean([sight.correction[SHIFT] for sight in centred([run[0] for run in runs])], axis=0)
    runs = [[centred_at(sight, middle_mm) for sight in run] for run in runs]
    wall = Wall.usual(side, np.zeros(3))
    pairs = [
        (a, b)
        for a, b in combinations(range(len(runs)), 2)
        if separation_deg(runs[a][0].camera, runs[b][0].camera) >= LEAST_SEPARATION_DEG
    ]
    pairs = sorted(pairs, key=lambda pair: -min(runs[run][0].radius_mm.sum() for run in pair))[:MOST_PAIRS]
    starts = sorted(
        (start for a, b in pairs for start in _starts({a: runs[a][0], b: runs[b][0]}, wall)), key=itemgetter(0)
    )
    # Further views are held against a whole tree, which tells their phase better.
    if len(runs) == 2 and not runs[0][0].view.simultaneous_with(runs[1][0].view):
        starts[-1] = _in_phase(_in_phase(starts[-1], runs, wall), runs, wall)
    tried = [_completed(Solution(pair, wall), runs) for _, pair in starts[-TRIES:]]
    return max(tried, key=lambda found: found.gain).improved(MEDIUM).improved(MEDIUM)


def _starts(pair: Pair, wall: Wall) -> list[tuple[float, Pair]]:
    (first, lead), (second, other) = pair.items()
    return [(gain, {first: lead, second: shifted}) for gain, shifted in pairings(lead, other, wall)]


def _in_phase(start: tuple[float, Pair], runs: Sequence[Sequence[Sight]], wall: Wall) -> tuple[float, Pair]:
    """With another frame of one run, if the trees then fork in step clearly better."""

    def merit(start: tuple[float, Pair]) -> float:
        """Fuller frames are better, but gain more whatever their phase."""
        return start[0] / np.sqrt(sum(sight.radius_mm.sum() for sight in start[1].values()))

    pair = start[1]
    others = [pair | {run: sight} for run in pair for sight in runs[run] if sight.view is not pair[run].view]
    best = max((each for other in others for each in _starts(other, wall)), key=merit, default=start)
    return best if merit(best) > CLEARLY * merit(start) else start


def _completed(found: Solution, runs: Sequence[Sequence[Sight]]) -> Solution:
    """With each further run added in turn, the one that agrees best first."""
    found = found.improved(COARSE)
    while found.strands and (waiting := [run for run in range(len(runs)) if run not in found.sights]):
        offers = {run: max((placed(sight, found.strands) for sight in runs[run]), key=itemgetter(0)) for run in waiting}
        added = waiting if len(found.sights) >= ENOUGH_VIEWS else [max(waiting, key=lambda run: offers[run][0])]
        found = replace(found, sights=found.sights | {run: offers[run][1] for run in added}).improved(COARSE)
    return found if len(runs) > 2 else found.improved(MEDIUM)  # two views tell starts apart only in the detail

"""A heartbeat prior learnt from other people's moving centrelines, with no heart surfaces.

Trees do not correspond between people. But hearts lie much alike in the chest, so with the ostia laid on each other,
each point of a new tree borrows the motion of the nearest points of each known one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length, lengths
from guidance.geometry.tree import Tree, TreeMotion
from guidance.planning.naming import sides
from guidance.planning.population.cycle import PHASES, SYSTOLE_RANGE, periodic, retimed, standard_phase
from guidance.planning.population.hearts import MIN_HEARTS
from guidance.planning.population.motion import motion_model
from guidance.planning.population.priors import STEP_MM, Lenders

MOVES_MM = (0.5, 40.0)  # RMS, at end-systole


@dataclass(frozen=True, eq=False)
class Beat:
    """One person's left or right tree."""

    points_mm: Floats  # (PHASES, points, 3) at the standard phases, from where the ostium is at the R wave
    side: str
    systole: float  # the share of the beat that it took


def beats_of(tree: Tree, moving_mm: Floats) -> list[Beat]:
    """`moving_mm` is (phases, points, 3) at even times from the R wave, and at first lies on the tree."""
    times = np.arange(500) / 500
    moved_mm = np.sqrt(np.mean(lengths(periodic(moving_mm[:, ::5], times) - moving_mm[0, ::5]) ** 2, axis=1))
    if not MOVES_MM[0] < moved_mm.max() < MOVES_MM[1]:
        raise Refusal(f"its points move by {moved_mm.max():.2g} mm RMS; they must be the same ones in every phase")
    systole = float(times[moved_mm.argmax()])
    grows = periodic(moving_mm, systole).var(axis=0).sum() > 1.02 * moving_mm[0].var(axis=0).sum()
    if grows or not SYSTOLE_RANGE[0] <= systole <= SYSTOLE_RANGE[1]:
        raise Refusal("it does not contract in the first part of the beat; is its first phase the R wave?")
    beats = []
    for side, (points_mm, ostium_mm) in _by_side(tree).items():
        own_mm = moving_mm[:, KDTree(moving_mm[0]).query(points_mm)[1]]
        beats.append(Beat(retimed(own_mm, systole) - ostium_mm, side, systole))
    return beats


def centreline_prior(kind: str, tree: Tree, beats: Sequence[Beat], ct_time: float = 0.0) -> TreeMotion:
    """`kind` is mean or statistical. The two sides vary apart, since one person's may have been seen alone."""
    points, means, modes = [], [], []
    for side, (points_mm, ostium_mm) in _by_side(tree).items():
        motions = []
        for beat in (beat for beat in beats if beat.side == side):
            lenders = Lenders.of(points_mm - ostium_mm, beat.points_mm[0], np.inf)
            near_mm = beat.points_mm[:, lenders.landmarks]
            motions.append(lenders.lend(near_mm - periodic(near_mm, standard_phase(ct_time, beat.systole))))
        if len(motions) < (least := MIN_HEARTS if kind == "statistical" else 1):
            raise Refusal(f"it knows {len(motions)} {side} trees, and the {kind} prior needs at least {least}")
        mean_mm, modes_mm = motion_model(kind, np.empty(0), np.array(motions), np.empty(0))
        points.append(points_mm)
        means.append(mean_mm)
        modes.append(modes_mm.swapaxes(1, 2).reshape(len(modes_mm), mean_mm.size))
    together = block_diag(*modes).reshape(-1, sum(map(len, points)), PHASES, 3).swapaxes(1, 2)
    return TreeMotion(np.vstack(points), np.concatenate(means, axis=1), together)


def _by_side(tree: Tree) -> dict[str, tuple[Floats, Floats]]:
    """Evenly spaced points, and the start of the longest root."""
    found, on_sides = {}, ["right" if side == "right" else "left" for side in sides(tree)]
    for side in dict.fromkeys(on_sides):
        own = [branch for branch, its in zip(tree.branches, on_sides, strict=True) if its == side]
        root = max(own, key=lambda branch: (branch.parent < 0, arc_length(branch.points_mm)[-1]))
        found[side] = Tree(tuple(own)).resampled(STEP_MM).points_mm, root.points_mm[0]
    return found

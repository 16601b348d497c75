"""Where a skeleton's vessels stop short: at an ostium, a tip, or either side of an occlusion."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.geometry.curves import angle_deg, unit
from guidance.planning.heart import USUAL_FLOW

NEAR_MM, FAR_MM = 3.0, 9.0  # the stretch from a node over which a way out of it is measured
MIN_SURPLUS = 0.45  # of the widest way's area


@dataclass(frozen=True, eq=False)
class Opening:
    node: int
    inward: int  # the next node along the vessel that stops here; the node itself if all that follows is fed from here
    outward: Floats  # unit vector along which the vessel would carry on
    radius_mm: float


def find_openings(points_mm: Floats, radius_mm: Floats, edges: Ints, piece: Ints) -> list[Opening]:
    """Tips, and the places where a wide vessel ends in thinner ones that turn aside.

    Occlusions tend to run from one side branch to the next, so their stumps are seldom tips.
    """
    neighbours = defaultdict(list)
    for first, second in edges.tolist():
        neighbours[first].append(second)
        neighbours[second].append(first)
    points, radii = points_mm.tolist(), radius_mm.tolist()

    def widest_way(path: list[int]) -> tuple[bool, float, list[int]]:
        """Whether it gets clear of its start, its radius there, and its nodes."""
        while math.dist(points[path[0]], points[path[-1]]) < FAR_MM and len(beside := neighbours[path[-1]]) > 1:
            if len(beside) > 2:
                return max(widest_way([*path, node]) for node in beside if node != path[-2])
            path.append(sum(beside) - path[-2])
        clear = [radii[node] for node in path if math.dist(points[path[0]], points[node]) > NEAR_MM]
        return bool(clear), statistics.median(clear or [radii[node] for node in path]), path

    def heading(path: list[int]) -> Floats:
        near = path[len(path) // 6 : (len(path) + 1) // 2]
        return unit(points_mm[path[len(path) // 2 :]].mean(axis=0) - points_mm[near].mean(axis=0))

    def runs_evenly(node: int) -> bool:
        """A quick look, which rules out most nodes."""
        ends = []
        for step in neighbours[node]:
            last = node
            for _ in range(7):
                if len(neighbours[step]) == 2:
                    last, step = step, sum(neighbours[step]) - last
            ends.append(step)
        first, second = (points[end] for end in ends)
        straight = math.dist(first, second) > 0.96 * (math.dist(first, points[node]) + math.dist(second, points[node]))
        return straight and 0.75 < radii[ends[0]] / radii[ends[1]] < 1 / 0.75

    found = []
    for count, (node, beside) in enumerate(neighbours.items()):
        if len(beside) == 2 and (count % 2 or runs_evenly(node)):
            continue
        (_, radius, path), *others = sorted((widest_way([node, other]) for other in beside), reverse=True)
        # A side branch that looks back into its parent is not that parent's end.
        radius = min(radius, 1.4 * statistics.median(radii[step] for step in path[:5]))
        surplus = 1 - sum(other**2 for clear, other, _ in others if clear) / radius**2
        if surplus > MIN_SURPLUS and (not others or _is_straight(points_mm[path])):
            outward = -heading(path)
            # A vessel that carries straight on has only narrowed, unless very little is left of it.
            # None narrows upstream, though: that is an ostium with an atrial branch lying against it.
            turns_aside = all(heading(way) @ outward < 0.75 for clear, _, way in others if clear)
            if surplus > 0.75 or turns_aside or outward @ USUAL_FLOW < -0.1:
                found.append((surplus + (not others), Opening(node, path[1], outward, radius)))
        elif len(ways := [way for clear, _, way in others if clear]) == 1 and heading(path) @ heading(ways[0]) > 0:
            outward = -heading(path) - heading(ways[0])  # the point of a fork whose stem is missing
            found.append((0.0, Opening(node, node, unit(outward), radius)))

    def is_within_a_vessel(opening: Opening) -> bool:
        """Lines part some way before their vessels do, so a branch's first stretch only seems to be a wide stump."""
        wide = (piece == piece[opening.node]) & (radius_mm > 0.8 * opening.radius_mm)
        offsets = points_mm[wide] - points_mm[opening.node]
        away_mm = np.linalg.norm(offsets, axis=1)
        near = (away_mm > 1.5 * NEAR_MM) & (away_mm < 2.5 * NEAR_MM)
        return len(neighbours[opening.node]) > 1 and bool((angle_deg(offsets[near], opening.outward) < 100).any())

    kept: list[Opening] = []
    for _, opening in sorted(found, key=lambda pair: -pair[0]):
        if not is_within_a_vessel(opening) and not any(
            math.dist(points[opening.node], points[other.node]) < 2 * NEAR_MM
            and opening.outward @ other.outward > 0.7
            and other.radius_mm > 0.8 * opening.radius_mm
            and len(neighbours[opening.node]) > 1
            for other in kept
        ):
            kept.append(opening)
    return kept


def _is_straight(points_mm: Floats) -> bool:
    first, second = unit(np.diff(points_mm[[0, len(points_mm) // 2, -1]], axis=0))
    return bool(first @ second > 0.7)

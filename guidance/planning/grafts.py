"""Bypass grafts: told from side branches, given their own ostia, and followed into the arteries that they feed."""

import re
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.geometry.curves import distances, line_length, nearest_point
from guidance.geometry.nodes import Nodes, line_part
from guidance.geometry.tree import Tree
from guidance.planning.heart import USUAL_FLOW

NAME = re.compile(r"graft|mammary|(?<![a-z])(SVG|[LR]I[MT]A)(?![a-z])", re.IGNORECASE)
KINDS = ("SVG", "LIMA", "RIMA")
SHORTEST_MM = 40.0
THINNEST_MM, MAMMARY_MM = 0.8, 1.2  # radii
ANASTOMOSIS_MM = 4.0  # from a graft's end to the middle of its artery


def graft_runs(points_mm: Floats, radius_mm: Floats | None, edges: Ints) -> list[list[int]]:
    """The nodes of each graft, from its free end to the fork where it meets an artery. Edges may run either way.

    A graft comes down unbranched and at one width, from the chest or the front of the aorta, and lands well beyond the
    heart's first fork. The conus and atrial branches also climb, but less far; they are thin, and leave near an ostium.
    """
    degree = np.bincount(edges.ravel(), minlength=len(points_mm))
    beside = np.bincount(edges.ravel(), edges[:, ::-1].ravel()).astype(int)  # the sum of each node's neighbours
    width_mm = np.full(len(points_mm), MAMMARY_MM) if radius_mm is None else radius_mm
    if not len(forks := np.flatnonzero((degree > 2) & (width_mm >= MAMMARY_MM))):
        return []
    offsets_mm = points_mm - points_mm[forks[(points_mm[forks] @ USUAL_FLOW).argmin()]]
    _, behind_mm, above_mm = offsets_mm.T
    runs = []
    for end in np.flatnonzero((degree == 1) & (above_mm > np.maximum(-15, behind_mm + 20))).tolist():
        run = [end, int(beside[end])]
        while degree[run[-1]] == 2:
            run.append(int(beside[run[-1]]) - run[-2])
        if degree[run[-1]] == 1 or line_length(points_mm[run]) < SHORTEST_MM:
            continue
        free_mm, _, joined_mm = map(np.median, np.array_split(width_mm[run], 3))
        rise_mm = above_mm[end] - above_mm[run[-1]]
        others = np.setdiff1d(np.flatnonzero(width_mm > MAMMARY_MM), run)
        left, back, up = (points_mm[others] - points_mm[end]).T
        across = np.hypot(left, back)
        over_an_artery = ((across < 14) & (np.abs(up + 20) < 10)).any()
        # A native ostium has the other one across the aortic root from it, the left being behind and higher.
        opposite = np.abs(across - 35) < 15
        has_left = opposite & (left > -10) & (back > 5) & (np.abs(up - 13) < 17)
        has_right = opposite & (degree[others] == 1) & (left < 10) & (back < -5) & (np.abs(up + 8) < 12)
        if (has_left | has_right).any() and not over_an_artery:
            continue
        is_vein = free_mm > MAMMARY_MM and rise_mm > 20 and above_mm[run[-1]] < -10
        is_vein &= above_mm[end] > 4 or over_an_artery
        is_mammary = THINNEST_MM < free_mm <= max(MAMMARY_MM, 0.75 * width_mm[forks].max())
        is_mammary &= above_mm[end] > 12 or (rise_mm > 33 and behind_mm[end] < -40)
        if (is_vein or is_mammary) and free_mm > 0.8 * joined_mm and np.linalg.norm(offsets_mm[run[-1]]) > 25:
            runs.append(run)
    return runs


def grafts_apart(tree: Tree) -> Tree:
    """Each graft as a tree of its own, which runs from its ostium and ends on its artery."""
    nodes = Nodes.of(tree)
    if not (runs := graft_runs(nodes.points_mm, nodes.radius_mm, nodes.edges)):
        return tree
    grafts = [nodes.branch(run) for run in runs]
    edges = nodes.edges[~np.isin(nodes.edges, [node for run in runs for node in run[:-1]]).any(axis=1)]
    roots = np.flatnonzero(nodes.parent < 0).tolist()
    for index, root in enumerate(roots):
        if any(root in run[:-1] for run in runs):  # the graft's ostium was taken for the artery's
            ends = np.flatnonzero((np.bincount(edges.ravel(), minlength=len(nodes.parent)) == 1) & nodes.beyond(root))
            rank = nodes.points_mm[ends, 2] + (0 if nodes.radius_mm is None else 60 * nodes.radius_mm[ends])
            roots[index] = int(ends[rank.argmax()])
    natives = nodes.rooted(edges, roots).tree().branches
    kinds = [_kind(graft.points_mm[0], nodes.points_mm[roots]) for graft in grafts]
    grafts = [replace(g, name=g.name if NAME.search(g.name) else kind) for g, kind in zip(grafts, kinds, strict=True)]
    return replace(tree, branches=(*natives, *grafts))


def _kind(start_mm: Floats, ostia_mm: Floats) -> str:
    """By where it starts: over the aortic root, or on the chest wall."""
    left, back, up = (start_mm - ostia_mm).T
    return "SVG" if ((np.hypot(left, back) < 30) & (up < 60)).any() else "LIMA" if left.mean() > -15 else "RIMA"


def targets(tree: Tree) -> dict[int, int | None]:
    """For the index of each graft, that of the branch on which it ends."""
    grafts = [index for index, b in enumerate(tree.branches) if b.parent < 0 and NAME.search(b.name)]
    natives = [index for index, root in enumerate(tree.roots) if root not in grafts]
    found: dict[int, int | None] = {}
    for graft in grafts:
        end_mm = tree.branches[graft].points_mm[-1]
        gaps_mm = [distances(tree.branches[index].points_mm, end_mm).min() for index in natives]
        found[graft] = natives[np.argmin(gaps_mm)] if min(gaps_mm, default=np.inf) < ANASTOMOSIS_MM else None
    return found


def with_runoff(tree: Tree) -> Tree:
    """With a copy, hung from each graft, of the artery beyond its end: what an injection into the graft shows."""
    branches = list(tree.branches)
    for graft, target in targets(tree).items():
        if target is None:
            continue
        artery, via = tree.branches[target], f" via {tree.branches[graft].name}"
        joins = min(nearest_point(artery.points_mm, tree.branches[graft].points_mm[-1]), len(artery.points_mm) - 2)
        copies = {target: len(branches)}
        branches.append(replace(line_part(artery, slice(joins, None)), name=artery.name + via, parent=graft))
        for index, branch in enumerate(tree.branches):
            upstream = branch.parent == target and nearest_point(artery.points_mm, branch.points_mm[0]) < joins
            if branch.parent in copies and not upstream:
                copies[index] = len(branches)
                branches.append(replace(branch, name=branch.name + via, parent=copies[branch.parent]))
    return replace(tree, branches=tuple(branches))

"""Divides linked strands into branches as a cardiologist would, and names them by the views' votes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.reconstruction.growing import POINT_STEP_MM, Strand
from guidance.coronary.reconstruction.linking import link
from guidance.coronary.reconstruction.reading import Reading
from guidance.coronary.reconstruction.views import Sight
from guidance.geometry.curves import nearest_point
from guidance.geometry.nodes import Nodes, path_to
from guidance.geometry.tree import Branch, Side, Tree
from guidance.vessels.channels import ARTERIES

FINEST_RADIUS_MM = 0.44  # finer vessels take no wire, and are the likeliest to be paired wrongly
FEWEST_POINTS = 4
NAMED_MM = 15.0  # a side branch that is shorter gets only a number
LEAST_VOTE = 0.25  # for a stretch to count towards a main artery's name
SIDE_BRANCHES = {"LAD": ("diagonal", "D"), "LCX": ("marginal", "OM")}


def assemble(strands: Sequence[Strand], sights: Sequence[Sight], side: Side) -> Tree:
    """Its unnamed branches are left for `naming.named` to number."""
    linked = Tree(tuple(link(strands, sights)))
    radius_mm, views, arteries = Reading.of_tree(linked, sights)
    return divided(replace(Nodes.of(linked), radius_mm=radius_mm, views=views), arteries, side, FINEST_RADIUS_MM)


def divided(nodes: Nodes, arteries: Floats, side: Side, finest_mm: float) -> Tree:
    """One connected tree, whose nodes are POINT_STEP_MM apart and have these shares of the votes for each name."""
    assert nodes.radius_mm is not None
    radius_mm = nodes.radius_mm.copy()
    # A side branch's first point repeats one of its parent's, so the way on from there skips it.
    repeated = (nodes.step_mm == 0) & (nodes.parent >= 0)
    parent = np.where(repeated[nodes.parent] & (nodes.parent >= 0), nodes.parent[nodes.parent], nodes.parent)
    paths = [np.array(path_to(tip, parent)) for tip in _tips(parent, radius_mm - finest_mm)]

    owner, branches = np.full(len(parent), -1), list[Branch]()
    for name, path in _in_order(paths, arteries, side):
        shared = np.count_nonzero(owner[path] >= 0)
        if shared and len(path) - shared < FEWEST_POINTS:
            continue
        path, above = path[max(shared - 1, 0) :], int(owner[path[shared - 1]]) if shared else -1
        owner[path[bool(shared) :]] = len(branches)
        if shared:  # at the fork, the views give the parent's width
            radius_mm[path[1:3]] = radius_mm[path[:4][-1]]
        radii_mm = np.r_[radius_mm[path[1]], radius_mm[path[1:]]]
        views = None if nodes.views is None else nodes.views[path]
        branches.append(Branch(name, nodes.points_mm[path], above, radii_mm, views=views))
    return _with_side_names(branches, [arteries[owner == index].sum(axis=0) for index in range(len(branches))])


def _with_side_names(branches: list[Branch], tallies: Sequence[Floats]) -> Tree:
    """Diagonals and marginals, numbered from the ostium. `tallies` holds each branch's votes."""
    numbers = dict.fromkeys(SIDE_BRANCHES, 0)
    forks = [nearest_point(branches[branch.parent].points_mm, branch.points_mm[0]) for branch in branches]
    for index in sorted(range(1, len(branches)), key=forks.__getitem__):
        branch, trunk = branches[index], branches[branches[index].parent].name
        if not branch.name and trunk in SIDE_BRANCHES and len(branch.points_mm) * POINT_STEP_MM > NAMED_MM:
            artery, stem = SIDE_BRANCHES[trunk]
            votes = dict(zip(ARTERIES, tallies[index], strict=True))
            if votes[artery] >= max(votes[None], votes[trunk] / 2):
                numbers[trunk] += 1
                branches[index] = replace(branch, name=f"{stem}{numbers[trunk]}")
    return Tree(tuple(branches))


def _tips(parent: Ints, prize: Floats) -> Ints:
    """Where the tree ends, once all that is mostly too fine has been cut off. A narrowing with artery beyond stays."""
    for node in range(len(parent) - 1, 0, -1):
        prize[parent[node]] += max(prize[node], 0)
    kept = (prize > 0) | (np.arange(len(parent)) < FEWEST_POINTS)
    for node in range(1, len(parent)):
        kept[node] &= kept[parent[node]]
    return np.setdiff1d(np.flatnonzero(kept), parent[kept])


def _in_order(paths: list[Ints], arteries: Floats, side: Side) -> list[tuple[str, Ints]]:
    """The main arteries first, each the path that the views most often call by its name; then the longest first."""
    chosen, paths = [], sorted(paths, key=len, reverse=True)
    for name in ("LAD", "LCX") if side == "left" else ("RCA",):
        votes = [(arteries[path, ARTERIES.index(name)] - LEAST_VOTE).sum() for path in paths]
        if paths and (max(votes) > 0 or side == "right"):
            chosen.append((name, paths.pop(int(np.argmax(votes)))))
    return chosen + [("", path) for path in paths]

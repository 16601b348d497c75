"""Which tree is the left and which the right, from their course in LPS, and a name for each branch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.curves import angle_deg, distances, line_length, nearest_point, unit
from guidance.geometry.nodes import Nodes, joined_values
from guidance.geometry.tree import Side, Tree
from guidance.planning.arteries import TRUNKS, Arteries
from guidance.planning.grafts import KINDS, targets
from guidance.planning.heart import COURSES, SAME_SINUS_MM, USUAL_FLOW, when_away

MAIN_MM = 50.0  # a connected part that is shorter than this may be a fragment
MAX_RADIUS_MM = 3.5  # vessels that are mostly wider are not coronaries
STATED: dict[Side, str] = {"left": r"\b(LAD|L?CX|LM|LMCA|LCA|RIVA|RCX)\b", "right": r"\bRCA\b"}
HALF_TURN = np.array([-1, -1, 1])  # about z, which is how RAS differs from LPS
AWAY_MM = (20, 50)
LAD, LCX, RCA = (np.array([COURSES[name][mm] for mm in AWAY_MM]) for name in ("LAD", "LCX", "RCA"))
USUAL_DEG, ODD_DEG = 55.0, 70.0  # how far a tree may stray from its usual course: alone, and beside the other
RIGHT_FROM_LEFT_MM = np.array([-12, -30, -13])


def sides(tree: Tree) -> list[Side | None]:
    """The side of each branch: by the names in its tree if they say, else by its course, else by its neighbours."""
    roots, found = tree.roots, {}
    members = tree.connected
    for root, own in members.items():
        names = " ".join(branch.name for branch in own.branches).upper().replace("_", " ")
        if len(stated := [side for side, pattern in STATED.items() if re.search(pattern, names)]) == 1:
            found[root] = stated[0]
    if len(found) == len(members):
        return [found[root] for root in roots]
    found = recognised(tree) | found
    points, grafts = {root: own.points_mm for root, own in members.items()}, targets(tree)
    if len(set(found.values())) < 2:
        paths = dict(sorted(zip(roots, _paths(tree), strict=True), key=lambda pair: line_length(pair[1])))
        lengths_mm = {root: line_length(path) for root, path in paths.items() if root not in grafts}
        main = [root for root, mm in lengths_mm.items() if mm >= min(MAIN_MM, max(lengths_mm.values()))] or [0]
        leftness = {r: when_away(paths[r], 23)[0] + (points[r] - points[r][0])[:, 0].mean() / 4 - 10 for r in main}
        # Two trees that disagree with each other are surer than either alone.
        middle = np.mean(list(leftness.values())) if len(main) == 2 and np.ptp(list(leftness.values())) > 15 else 0
        guessed: dict[int, Side] = {root: "left" if leftness[root] > middle else "right" for root in main}
        found = guessed | found
    known = list(found)
    for root in members.keys() - known:  # a loose piece starts near its tree, and a graft ends on it
        end_mm = tree.branches[root].points_mm[-1 if root in grafts else 0]
        found[root] = found[min(known, key=lambda other: distances(points[other], end_mm).min())]
    return [found[root] for root in roots]


def recognised(tree: Tree) -> dict[int, Side]:
    """The roots whose trees leave the aorta and take the usual course of a left or a right coronary."""
    courses = _courses(tree)
    if _turned_round(tree, courses):
        return {}
    starts = {root: tree.branches[root].points_mm[0] for root in set(tree.roots) - targets(tree).keys()}
    misfits = {root: _misfit_deg(ways) for root, ways in courses.items()}

    def highest(side: Side) -> int | None:
        """A piece beyond a gap may run as a whole tree does, but it starts lower, or nearer the apex."""
        alike = [root for root, misfit in misfits.items() if misfit[side] == min(USUAL_DEG, *misfit.values())]
        return min(alike, key=lambda root: starts[root] @ USUAL_FLOW, default=None)

    def opposite(known: int, across_mm: Floats, side: Side) -> int | None:
        """Once one ostium is known, the other is known by its place on the aortic root as much as by its course."""
        costs = {
            root: off_mm + misfit[side] / 2
            for root, misfit in misfits.items()
            if (off_mm := np.linalg.norm(starts[root] - starts[known] - across_mm)) < 36
            and misfit[side] < ODD_DEG
            and np.linalg.norm(starts[root] - starts[known]) > SAME_SINUS_MM
        }
        return min(costs, key=costs.__getitem__, default=None)

    left, right = highest("left"), highest("right")
    if left is not None and (right is None or starts[left][2] > starts[right][2] - 15):
        right = opposite(left, RIGHT_FROM_LEFT_MM, "right")
    elif right is not None:
        left = opposite(right, -RIGHT_FROM_LEFT_MM, "left")
    mains: dict[int | None, Side] = {left: "left", right: "right"}
    found = {root: side for root, side in mains.items() if root is not None}
    return found | {
        root: side
        for main, side in found.items()
        for root in sorted(starts.keys() - found.keys())
        if np.linalg.norm(starts[root] - starts[main]) < SAME_SINUS_MM
    }


def looks_turned_round(tree: Tree) -> bool:
    """Whether it looks more like coronaries with RAS and LPS exchanged."""
    return _turned_round(tree, _courses(tree))


def _turned_round(tree: Tree, courses: dict[int, Floats]) -> bool:
    if not courses:
        return False
    weights = [len(ways) for ways in courses.values()]
    as_it_is, turned = (
        np.average([min(_misfit_deg(ways * turn).values()) for ways in courses.values()], weights=weights)
        for turn in (1, HALF_TURN)
    )
    ostia = sorted((tree.branches[root].points_mm[0] for root in courses), key=lambda point: point[2])
    if len(ostia) == 2 and np.linalg.norm((ostia[0] - ostia[1]) * HALF_TURN - RIGHT_FROM_LEFT_MM) < 30:
        turned -= 15  # the lower ostium, which is the right one, lies behind the other
    return bool(turned < min(as_it_is, USUAL_DEG) - 10)


def _courses(tree: Tree) -> dict[int, Floats]:
    """For each native root, where each long way from it is at `AWAY_MM`: (ways, 2, 3)."""
    radius_mm = joined_values(tree.branches, "radius_mm")
    if radius_mm is not None and np.median(radius_mm) > MAX_RADIUS_MM:
        return {}
    grafts, ways = targets(tree), dict[int, list[list[Floats]]]()
    for root, path in zip(tree.roots, _paths(tree), strict=True):
        if root not in grafts and line_length(path) > MAIN_MM:
            ways.setdefault(root, []).append([when_away(path, mm) for mm in AWAY_MM])
    return {root: np.array(found) for root, found in ways.items()}


def _misfit_deg(ways: Floats) -> dict[Side, float]:
    """How far a tree's ways stray from the usual trunks of each side.

    Turned round, a circumflex runs as a right coronary does, and the reverse. So a left tree must also have its LAD.
    """
    lad, lcx, rca = (angle_deg(ways, unit(u)).mean(axis=1) for u in (LAD, LCX, RCA))
    return {"left": np.minimum(lad, lcx).mean() + max(lad.min() - 20, 0) / 2, "right": rca.mean()}


def named(
    tree: Tree, *, divided: bool = False, pins: Mapping[str, Floats] = {}, doubt: Callable[[str], object] = len
) -> Tree:
    """With a name for each branch that has none: LAD, D1, PDA and so on, or its parent's name and a number.

    A tree with no names is divided afresh, so that each artery is one branch. There is then a branch for each tip,
    unless `divided` asks that the left main and the right coronary end where they fork. `pins` are points near the
    tips of the arteries that they name. `doubt` is told of each close call.
    """
    if all(branch.name for branch in tree.branches):
        return tree
    grafts, starts = targets(tree), tree.offsets
    if ostia := {starts[root]: side for root, side in recognised(tree).items()}:
        nodes = Nodes.of(tree)
        tips = {name: nodes.longest_from(nodes.nearest(point_mm))[-1] for name, point_mm in pins.items()}
        stated = {b.name: end - 1 for b, end in zip(tree.branches, starts[1:], strict=True) if b.name in TRUNKS}
        guesses = Arteries(nodes, ostia, stated | tips, divided, doubt).names
        if any(branch.name for index, branch in enumerate(tree.branches) if index not in grafts):
            tree = _renamed(tree, [guesses[end - 1] for end in starts[1:]])
        else:
            names = [own or guess for own, guess in zip(nodes.names or (), guesses, strict=True)]
            tree = replace(tree, branches=replace(nodes, names=names).tree(by_name=True).branches)
    tree = _renamed(tree, [""] * len(tree.branches), numbering=True)
    branches = list(tree.branches)
    for graft, target in targets(tree).items():
        if (kind := branches[graft].name) in KINDS:
            name = kind if target is None else f"{kind}-{branches[target].name}"
            twins = sum(branch.name.startswith(name) for branch in branches[:graft])
            branches[graft] = replace(branches[graft], name=f"{name} {twins + 1}" if twins else name)
    return replace(tree, branches=tuple(branches))


def _renamed(tree: Tree, guesses: list[str], numbering: bool = False) -> Tree:
    """Branches with no name take their guess if it is free, or else may be numbered."""
    taken = {branch.name for branch in tree.branches}
    names: list[str] = []
    for branch, guess in zip(tree.branches, guesses, strict=True):
        name = branch.name or ("" if guess in taken else guess)
        if numbering and not name:
            stem = f"{names[branch.parent]}." if branch.parent >= 0 else "branch "
            name = next(f"{stem}{n}" for n in count(1) if f"{stem}{n}" not in taken)
        taken.add(name)
        names.append(name)
    return tree.with_names(names)


def _paths(tree: Tree) -> list[Floats]:
    """From the ostium to each branch's tip."""
    paths: list[Floats] = []
    for branch in tree.branches:
        upstream = np.empty((0, 3)) if branch.parent < 0 else paths[branch.parent]
        if len(upstream):
            upstream = upstream[: nearest_point(upstream, branch.points_mm[0])]
        paths.append(np.r_[upstream, branch.points_mm])
    return paths

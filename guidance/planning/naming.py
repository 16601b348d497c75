"""Which tree is the left and which the right, and what the main branches are called, from their course in LPS.

Seen from its ostium, the left tree runs leftwards (+x), with the LAD in front (-y) and the circumflex behind. The
right runs to the right and forwards, then down and round the back.
"""

import re
from dataclasses import replace

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.curves import arc_length
from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Side, Tree

MAIN_MM = 60.0  # a connected part that is shorter than this may be a fragment
LEFT_MAIN_MM = 35.0  # the circumflex leaves before this
MAX_RADIUS_MM = 3.5  # vessels that are mostly wider are not coronaries
STATED: dict[Side, str] = {"left": r"\b(LAD|L?CX|LM|LMCA|LCA|RIVA|RCX)\b", "right": r"\bRCA\b"}


def sides(tree: Tree) -> list[Side | None]:
    """The side of each branch: by the names in its tree if they say, else by that tree's course."""
    paths, roots = _main_paths(tree), tree.roots
    members = {root: [index for index, own in enumerate(roots) if own == root] for root in roots}
    longest = max(arc_length(paths[root])[-1] for root in members)
    main = [root for root in members if arc_length(paths[root])[-1] >= min(MAIN_MM, longest)]
    points = {root: np.vstack([tree.branches[index].points_mm for index in members[root]]) for root in members}
    leftness = {root: _at(paths[root], 25)[0] + (points[root] - paths[root][0])[:, 0].mean() / 4 - 10 for root in main}
    # Two trees that disagree with each other are surer than either alone.
    middle = np.mean(list(leftness.values())) if len(main) == 2 and np.ptp(list(leftness.values())) > 15 else 0
    found: dict[int, Side] = {root: "left" if leftness[root] > middle else "right" for root in main}
    # A piece of the LAD beyond a gap also runs down and forwards, but it starts well to the left of the left ostium.
    ostium_x = min((paths[root][0, 0] for root in main if found[root] == "left"), default=np.inf)
    found |= {root: "left" for root in main if len(main) > 2 and paths[root][0, 0] > ostium_x + 10}
    for root, indices in members.items():
        names = " ".join(tree.branches[index].name for index in indices).upper().replace("_", " ")
        stated = [side for side, pattern in STATED.items() if re.search(pattern, names)]
        if len(stated) == 1:
            found[root] = stated[0]
    for root in sorted(members.keys() - found.keys()):
        start = paths[root][0]
        found[root] = found[min(main, key=lambda other: np.linalg.norm(points[other] - start, axis=1).min())]
    return [found[root] for root in roots]


def looks_turned_round(tree: Tree) -> bool:
    """Whether it looks more like coronaries after half a turn about z, which is how RAS differs from LPS."""
    turned = Tree(tuple(replace(branch, points_mm=branch.points_mm * [-1, -1, 1]) for branch in tree.branches))
    return len(recognised(turned)) > len(recognised(tree))


def named(tree: Tree) -> Tree:
    """With a name for each branch that has none: LAD, LCX, RCA, D1, OM1 and so on, or a number.

    The left main belongs to whichever of the LAD and the circumflex is longer.
    """
    paths = _paths(tree)
    guesses: dict[int, str] = {}
    for root, side in recognised(tree).items():
        guesses |= _left_names(tree, paths, root) if side == "left" else {root: "RCA"}
    taken = {branch.name for branch in tree.branches}
    names: list[str] = []
    for index, branch in enumerate(tree.branches):
        name = branch.name or guesses.get(index, "")
        if not branch.name and (not name or name in taken):
            stem = f"{names[branch.parent]}." if branch.parent >= 0 else "branch "
            name = next(f"{stem}{n}" for n in range(1, len(taken) + 2) if f"{stem}{n}" not in taken)
        taken.add(name)
        names.append(name)
    return replace(tree, branches=tuple(replace(b, name=name) for b, name in zip(tree.branches, names, strict=True)))


def _paths(tree: Tree) -> list[Floats]:
    """From the ostium to each branch's tip."""
    paths: list[Floats] = []
    for branch in tree.branches:
        upstream = np.empty((0, 3)) if branch.parent < 0 else paths[branch.parent]
        if len(upstream):
            upstream = upstream[: np.linalg.norm(upstream - branch.points_mm[0], axis=1).argmin()]
        paths.append(np.r_[upstream, branch.points_mm])
    return paths


def _main_paths(tree: Tree) -> dict[int, Floats]:
    """The longest path from each root."""
    by_length = sorted(zip(tree.roots, _paths(tree), strict=True), key=lambda pair: arc_length(pair[1])[-1])
    return dict(by_length)


def _at(path: Floats, depth_mm: float) -> Floats:
    """Where a path is, from its ostium, at this distance along it or at its end."""
    along = arc_length(path)
    return np.array([np.interp(depth_mm, along, axis) for axis in path.T]) - path[0]


def recognised(tree: Tree) -> dict[int, Side]:
    """The roots whose trees take the usual course of a left or a right coronary."""
    radius_mm = Nodes.of(tree).radius_mm
    if radius_mm is not None and np.median(radius_mm) > MAX_RADIUS_MM:
        return {}
    paths, main, roots = _paths(tree), _main_paths(tree), tree.roots
    found: dict[int, Side] = {}
    for root in dict.fromkeys(roots):
        long = [path for path, own in zip(paths, roots, strict=True) if own == root and arc_length(path)[-1] > MAIN_MM]
        if not long:
            continue
        early, later = (np.array([_at(path, depth_mm) for path in long]) for depth_mm in (25, 60))
        behind = (later[:, 1] > 25) & (later[:, 2] < -5)  # as the LAD of a tree that is turned round would be
        across, forwards, _ = _at(main[root], 25)
        if ((early[:, 0] > 7) & (early[:, 1] < 3) & (later[:, 1] < -12) & (later[:, 2] > -45)).any():
            found[root] = "left"
        elif across < 5 and forwards < 0 and _at(main[root], 60)[2] < -25 and not behind.any():
            found[root] = "right"
    return found


def _left_names(tree: Tree, paths: list[Floats], root: int) -> dict[int, str]:
    lengths = [arc_length(path)[-1] for path in paths]
    starts = [length - arc_length(branch.points_mm)[-1] for length, branch in zip(lengths, tree.branches, strict=True)]
    own = [index for index, other in enumerate(tree.roots) if other == root and lengths[index] - starts[index] > 10]
    # Of the long vessels that run forwards, the LAD is the nearest the septum; diagonals lie to its left.
    long = [index for index in own if lengths[index] > 0.6 * lengths[root]]
    lad = min(long, key=lambda index: _at(paths[index], 70) @ [0.3, 1, 0] - 0.3 * lengths[index])
    names = {lad: "LAD"}
    behind = [
        index
        for index in own
        if index != lad
        and starts[index] < LEFT_MAIN_MM
        and _at(paths[index], 50)[0] > 0  # an atrial branch runs to the right
        and _at(paths[index], 40)[1] > _at(paths[lad], 40)[1] + 15
    ]
    if behind:
        names[max(behind, key=lambda index: _at(paths[index], 35)[1] + 0.1 * lengths[index])] = "LCX"
    for trunk, name in list(names.items()):
        leftwards = [
            index
            for index in own
            if tree.branches[index].parent == trunk
            and index not in names
            and all(tree.branches[other].parent != index for other in names)
            and (_at(paths[index], starts[index] + 25) - _at(paths[index], starts[index]))[0] > 5
        ]
        upstream = tree.branches[trunk].parent
        if name == "LCX" and upstream >= 0 and upstream != lad:  # a marginal that is longer than the circumflex
            leftwards.append(upstream)
        for number, index in enumerate(sorted(leftwards, key=starts.__getitem__), 1):
            names[index] = f"{'D' if name == 'LAD' else 'OM'}{number}"
    return names

"""Which tree is the left and which the right, and what the main branches are called, from their course in LPS."""

from dataclasses import replace

import numpy as np

from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Side, Tree

PROXIMAL_MM = 40.0


def sides(tree: Tree) -> list[Side | None]:
    """The side of each branch."""
    nodes, roots = Nodes.of(tree), tree.roots
    root_of_point = np.repeat(roots, [len(branch.points_mm) for branch in tree.branches])
    found: dict[int, Side] = {}
    for root in set(roots):
        near = (root_of_point == root) & (nodes.depth_mm < PROXIMAL_MM)
        found[root] = "left" if nodes.points_mm[near, 0].mean() > tree.branches[root].points_mm[0, 0] else "right"
    return [found[root] for root in roots]


def named(tree: Tree) -> Tree:
    """With a name for each branch that has none."""
    return replace(
        tree, branches=tuple(replace(b, name=b.name or f"branch {i + 1}") for i, b in enumerate(tree.branches))
    )

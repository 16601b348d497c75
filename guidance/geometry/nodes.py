"""A tree as points that each name the point upstream of them, and its division into branches."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.tree import Branch, Tree

POINT_VALUES = ("radius_mm", "inferred", "calcium", "views")


@dataclass(frozen=True, eq=False)
class Nodes:
    points_mm: Floats  # (n, 3), in any order
    parent: Ints  # (n,), -1 at an ostium
    radius_mm: Floats | None = None
    inferred: Mask | None = None
    calcium: Floats | None = None
    names: list[str] | None = None  # (n,): a branch takes the name of its tip
    views: Floats | None = None

    @classmethod
    def of(cls, tree: Tree) -> "Nodes":
        """One node for each of `tree.points_mm`."""
        starts = np.cumsum([0] + [len(branch.points_mm) for branch in tree.branches])
        parent = np.arange(starts[-1]) - 1
        for start, branch in zip(starts, tree.branches, strict=False):
            parent[start] = -1
            if branch.parent >= 0:
                gaps = np.linalg.norm(tree.branches[branch.parent].points_mm - branch.points_mm[0], axis=1)
                parent[start] = starts[branch.parent] + gaps.argmin()
        names = [branch.name for branch in tree.branches for _ in branch.points_mm]
        radius_mm, inferred, calcium, views = (joined_values(tree.branches, key) for key in POINT_VALUES)
        return cls(tree.points_mm, parent, radius_mm, None if inferred is None else inferred > 0, calcium, names, views)

    @cached_property
    def children(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.parent]
        for node, parent in enumerate(self.parent.tolist()):
            if parent >= 0:
                found[parent].append(node)
        return found

    @cached_property
    def downstream(self) -> list[int]:
        """Every node, each after its parent."""
        order: list[int] = np.flatnonzero(self.parent < 0).tolist()
        for node in order:
            order.extend(self.children[node])
        return order

    @cached_property
    def step_mm(self) -> Floats:
        """From each node to its parent."""
        return np.linalg.norm(self.points_mm - self.points_mm[self.parent], axis=1) * (self.parent >= 0)

    @cached_property
    def depth_mm(self) -> Floats:
        """Along the vessel from the ostium to each node."""
        depth, parent = self.step_mm.tolist(), self.parent.tolist()
        for node in self.downstream:
            if parent[node] >= 0:
                depth[node] += depth[parent[node]]
        return np.array(depth)

    @cached_property
    def farthest_mm(self) -> Floats:
        """The depth of the farthest tip downstream of each node."""
        farthest, parent = self.depth_mm.tolist(), self.parent.tolist()
        for node in reversed(self.downstream):
            if parent[node] >= 0:
                farthest[parent[node]] = max(farthest[parent[node]], farthest[node])
        return np.array(farthest)

    def tree(self) -> Tree:
        """Each branch follows the longest way on. Its side branches come after it, nearest first."""
        branches: list[Branch] = []
        waiting = [([root], -1) for root in np.flatnonzero(self.parent < 0).tolist()[::-1] if self.children[root]]
        while waiting:
            path, parent = waiting.pop()
            side_branches = []
            while onward := self.children[path[-1]]:
                main, *others = sorted(onward, key=lambda node: -self.farthest_mm[node])
                side_branches += [([path[-1], other], len(branches)) for other in others]
                path.append(main)
            values = {key: getattr(self, key)[path] for key in POINT_VALUES if getattr(self, key) is not None}
            branches.append(Branch(self.names[path[-1]] if self.names else "", self.points_mm[path], parent, **values))
            waiting += side_branches[::-1]
        return Tree(tuple(branches))


def joined_values(branches: tuple[Branch, ...], key: str) -> Floats | None:
    """One of `POINT_VALUES` for every point. A radius is kept only if all have one; the others default to zero."""
    values = [getattr(branch, key) for branch in branches]
    if (any if key == "radius_mm" else all)(value is None for value in values):
        return None
    filled = [np.zeros(len(b.points_mm)) if v is None else v for b, v in zip(branches, values, strict=True)]
    return np.concatenate(filled).astype(float)


def line_part(line: Branch, index: Ints | slice) -> Branch:
    """Some of a line's points, with their values."""
    values = {key: getattr(line, key)[index] for key in POINT_VALUES if getattr(line, key) is not None}
    return replace(line, points_mm=line.points_mm[index], **values)

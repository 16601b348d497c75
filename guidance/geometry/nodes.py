"""A tree as points that each name the point upstream of them, and its division into branches."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.curves import arc_length, nearest_point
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
        starts = tree.offsets
        parent = np.arange(starts[-1]) - 1
        for start, branch in zip(starts, tree.branches, strict=False):
            fork = nearest_point(tree.branches[branch.parent].points_mm, branch.points_mm[0])
            parent[start] = starts[branch.parent] + fork if branch.parent >= 0 else -1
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

    @cached_property
    def edges(self) -> Ints:
        """(m, 2): each parent and its child."""
        children = np.flatnonzero(self.parent >= 0)
        return np.c_[self.parent[children], children]

    def rooted(self, edges: Ints, roots: list[int]) -> "Nodes":
        """Joined by these edges instead, which may run either way. What no root reaches is in no tree."""
        return replace(self, parent=parents_from(len(self.parent), edges, roots))

    def nearest(self, point_mm: Floats) -> int:
        return nearest_point(self.points_mm, point_mm)

    def beyond(self, node: int) -> Mask:
        """A node and all that it feeds."""
        order = [node]
        for each in order:
            order.extend(self.children[each])
        return np.bincount(order, minlength=len(self.parent)) > 0

    def path_to(self, node: int) -> list[int]:
        return path_to(node, self.parent)

    def longest_from(self, node: int) -> list[int]:
        path = [node]
        while onward := self.children[path[-1]]:
            path.append(max(onward, key=self.farthest_mm.__getitem__))
        return path

    def branch(self, path: list[int], parent: int = -1) -> Branch:
        """The line through these nodes, with no point repeated, and named after the last."""
        at = np.array(path)[np.diff(arc_length(self.points_mm[path]), prepend=-1) > 0]
        at = at if len(at) > 1 else np.array(path)
        values = {key: getattr(self, key)[at] for key in POINT_VALUES if getattr(self, key) is not None}
        return Branch(self.names[path[-1]] if self.names else "", self.points_mm[at], parent, **values)

    def tree(self, *, by_name: bool = False) -> Tree:
        """Each branch follows the longest way on, or the longest that keeps its name.

        Its side branches come after it, nearest first.
        """
        names = self.names if by_name and self.names else [""] * len(self.parent)
        branches: list[Branch] = []
        waiting = [([root], -1) for root in np.flatnonzero(self.parent < 0).tolist()[::-1] if self.children[root]]
        while waiting:
            path, parent = waiting.pop()
            side_branches = []
            while onward := sorted(self.children[path[-1]], key=lambda node: -self.farthest_mm[node]):
                same = [node for node in onward if names[node] == names[path[-1]]] or onward[: len(path) == 1]
                side_branches += [([path[-1], other], len(branches)) for other in onward if other not in same[:1]]
                if not same:
                    break
                path.append(same[0])
            branches.append(self.branch(path, parent))
            waiting += side_branches[::-1]
        return Tree(tuple(branches))


def path_to(node: int, parent: Ints) -> list[int]:
    """From its root."""
    path = [node]
    while (above := int(parent[path[-1]])) >= 0:
        path.append(above)
    return path[::-1]


def chain_edges(nodes: Ints) -> Ints:
    """(n - 1, 2): from each node to the next."""
    return np.c_[nodes[:-1], nodes[1:]]


def parents_from(count: int, edges: Ints, roots: list[int]) -> Ints:
    """Each node's parent when (m, 2) edges are followed outwards from the roots; -1 for those and for the unreached."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import breadth_first_order

    links = np.r_[edges, np.c_[np.full(len(roots), count), roots]].astype(np.int32)
    graph = coo_array((np.ones(len(links)), links.T), shape=(count + 1, count + 1)).tocsr()
    parent = breadth_first_order(graph, count, directed=False)[1][:count]
    return np.where((parent < 0) | (parent == count), -1, parent)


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

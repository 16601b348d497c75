"""A tree laid out flat for tracking: the points that are drawn, and the sparser nodes that look for evidence."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from guidance.arrays import Floats, Ints, Mask
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Tree
from guidance.planning.grafts import targets, with_runoff
from guidance.planning.naming import sides
from guidance.records import Anatomy, AnatomyBranch

STEP_MM = 1.0
NODE_STRIDE = 2
# A larger tree is sampled more thinly, and only its largest branches look for evidence; the others are carried along.
# That bounds the cost per frame, and keeps twigs that no X-ray shows from outvoting the arteries.
MOST_POINTS, MOST_NODES, CARRIED_STRIDE = 3000, 500, 8
MOST_LEADING_MM = 1500.0
USUAL_RADIUS_MM = (1.8, 0.7)  # at the ostium and 150 mm on, for centrelines that carry none


@dataclass(frozen=True, eq=False)
class Part:
    """Some whole groups. `points` and `nodes` index the tree's; the other indices are within this part."""

    points: Ints
    nodes: Ints
    length_mm: Floats  # by point: of the vessel that it stands for
    # By node:
    parent: Ints
    point: Ints
    before: Ints  # the points on either side of it
    after: Ints
    chord_mm: Floats  # from `before` to `after`
    branch: Ints
    group: Ints
    in_space_mm: Floats
    along_mm: Floats  # from the ostium
    radius_mm: Floats
    inferred: Mask  # placed by the model alone: a gap on the CT, or a carried twig

    @cached_property
    def fork(self) -> Ints:
        """By node: the one that its branch leaves from."""
        return self.parent[np.searchsorted(self.branch, self.branch)]

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Each branch's points."""
        branches, first = np.unique(self.branch, return_index=True)
        starts = [*self.point[first].tolist(), len(self.points)]
        return {branch: slice(*ends) for branch, ends in zip(branches.tolist(), pairwise(starts), strict=True)}

    def place_of(self, inner: "Part") -> Ints | slice:
        """Where the nodes of some of its groups are among its own."""
        return slice(None) if inner is self else self.nodes.searchsorted(inner.nodes)

    def to_points(self, at_nodes: Floats) -> Floats:
        """Per-node values at every point. Both ends of each branch are nodes, so no value leaks across."""
        return np.interp(np.arange(len(self.points)), self.point, at_nodes)


class Vessels:
    def __init__(self, tree: Tree, source: Literal["ct", "angiogram"]) -> None:
        step_mm = max(STEP_MM, tree.length_mm / MOST_POINTS)
        self.tree, self.source = with_runoff(tree).resampled(step_mm), source
        branches = self.tree.branches
        self.points_mm = self.tree.points_mm
        ends = np.cumsum([len(branch.points_mm) for branch in branches])
        self.spans = [slice(end - len(branch.points_mm), end) for branch, end in zip(branches, ends, strict=True)]
        self.branch = np.repeat(np.arange(len(branches)), np.diff(ends, prepend=0))

        # Each side is injected, and so found, as a whole; a graft, or a tree of unknown side, stands alone.
        self.sides = (
            sides(self.tree)
            if source == "ct"
            else ["right" if branches[root].name.startswith("RCA") else "left" for root in tree.roots]
        )
        alone = {graft: branches[graft].name for graft in targets(self.tree)}
        names = [
            alone.get(root, side or f"tree {root}") for side, root in zip(self.sides, self.tree.roots, strict=True)
        ]
        names = names if source == "ct" else ["roadmap"] * len(branches)
        self.group_names = list(dict.fromkeys(names))
        self.branch_group = np.array([self.group_names.index(name) for name in names])

        self._carried = _carried(self.tree)
        stride = max(round(NODE_STRIDE / step_mm), round(np.count_nonzero(~self._carried[self.branch]) / MOST_NODES), 1)
        strides = zip(self.spans, np.where(self._carried, CARRIED_STRIDE, stride), strict=True)
        self.nodes = np.concatenate([np.r_[span.start : span.stop - 1 : each, span.stop - 1] for span, each in strides])
        self.node_branch = self.branch[self.nodes]
        self.group = self.branch_group[self.node_branch]
        self.step_mm = stride * step_mm
        self._parts: dict[frozenset[int], Part] = {}
        self.disowned: frozenset[int] = frozenset()
        self.bent_mm = np.zeros_like(self.points_mm)  # what points that were dragged by hand say of the true shape
        self._link_nodes()

        usual = np.interp(self.to_points(self.along_mm), (0, 150), USUAL_RADIUS_MM)
        pairs = list(zip(branches, self.spans, strict=True))
        radius = np.concatenate([usual[span] if b.radius_mm is None else b.radius_mm for b, span in pairs])
        radius = np.clip(radius, 0.35, 3.5)
        self.radius_mm = radius[self.nodes]
        self._length_mm = np.concatenate([self._own_length_mm(index, radius) for index in range(len(branches))])
        self.inferred = np.concatenate(
            [np.zeros(len(b.points_mm), bool) if b.inferred is None else b.inferred for b in branches]
        )

    def _link_nodes(self) -> None:
        """Each node's upstream neighbour, which always comes earlier, and its distance from the ostium."""
        at = self.points_mm[self.nodes]
        self.parent = np.arange(len(self.nodes)) - 1
        for index, branch in enumerate(self.tree.branches):
            first, upstream = np.argmax(self.node_branch == index), np.flatnonzero(self.node_branch == branch.parent)
            gaps = np.linalg.norm(at[upstream] - at[first], axis=1)
            self.parent[first] = upstream[gaps.argmin()] if len(upstream) else -1
        self.along_mm = np.linalg.norm(at - at[self.parent], axis=1) * (self.parent >= 0)
        for node, parent in enumerate(self.parent.tolist()):
            self.along_mm[node] += self.along_mm[parent] if parent >= 0 else 0

    def _own_length_mm(self, index: int, radii_mm: Floats) -> Floats:
        """The length of vessel that each of a branch's points stands for, less what lies inside its parent."""
        branch, radius_mm = self.tree.branches[index], radii_mm[self.spans[index]]
        length_mm = np.gradient(arc_length(branch.points_mm))
        if branch.parent < 0:
            return length_mm
        span = self.spans[branch.parent]
        outside_mm = (cdist(branch.points_mm, self.points_mm[span]) - radii_mm[span]).min(axis=1)
        return length_mm * np.clip(0.5 + outside_mm / (2 * radius_mm), 0, 1)

    def part(self, groups: frozenset[int]) -> Part:
        if groups not in self._parts:
            nodes = np.flatnonzero(np.isin(self.group, list(groups)))
            point, branch, parent = self.nodes[nodes], self.node_branch[nodes], self.parent[nodes]
            before = np.maximum(point - 1, [self.spans[index].start for index in branch])
            after = np.minimum(point + 1, [self.spans[index].stop - 1 for index in branch])
            points = np.flatnonzero(np.isin(self.branch_group[self.branch], list(groups)))
            self._parts[groups] = Part(
                points=points,
                nodes=nodes,
                length_mm=self._length_mm[points],
                parent=np.where(parent < 0, -1, np.searchsorted(nodes, parent)),
                point=np.searchsorted(points, point),
                before=np.searchsorted(points, before),
                after=np.searchsorted(points, after),
                chord_mm=np.linalg.norm(self.points_mm[after] - self.points_mm[before], axis=1) + 1e-9,
                branch=branch,
                group=self.group[nodes],
                in_space_mm=self.points_mm[point],
                along_mm=self.along_mm[nodes],
                radius_mm=self.radius_mm[nodes],
                inferred=self._unmatched(point),
            )
        return self._parts[groups]

    def disown(self, branches: frozenset[int]) -> None:
        """These, and no others, are false: they are carried along, and look for no evidence."""
        if branches != self.disowned:
            self.disowned = branches
            for part in self._parts.values():
                part.inferred[:] = self._unmatched(self.nodes[part.nodes])

    def _unmatched(self, point: Ints) -> Mask:
        branch = self.branch[point]
        return self.inferred[point] | self._carried[branch] | np.isin(branch, list(self.disowned))

    def to_points(self, at_nodes: Floats) -> Floats:
        """Per-node values interpolated to every point. Both ends of each branch are nodes, so none leak across."""
        return np.interp(np.arange(len(self.points_mm)), self.nodes, at_nodes)

    @cached_property
    def anatomy(self) -> Anatomy:
        branches = []
        for branch, side in zip(self.tree.branches, self.sides, strict=True):
            entry = AnatomyBranch(
                name=branch.name,
                points_mm=branch.points_mm.round(3),
                parent=branch.parent if branch.parent >= 0 else None,
            )
            entry["side"] = side
            if branch.radius_mm is not None:
                entry["radius_mm"] = branch.radius_mm.round(3)
            if branch.inferred is not None:
                entry["inferred"] = branch.inferred
            if branch.calcium is not None:
                entry["calcium"] = branch.calcium.round(2)
            branches.append(entry)
        name = hashlib.sha256(self.points_mm.round(3).tobytes()).hexdigest()[:12]
        source: Literal["ct", "reconstruction", "angiogram"] = (
            "reconstruction" if self.tree.from_angiograms else self.source
        )
        return Anatomy(type="anatomy", id=name, source=source, branches=branches)


def _carried(tree: Tree) -> Mask:
    """By branch. They are ranked by the blood in and beyond them, so none is carried while its child leads."""
    lengths_mm = np.array([arc_length(branch.points_mm)[-1] for branch in tree.branches])
    if lengths_mm.sum() <= MOST_LEADING_MM:
        return np.zeros(len(lengths_mm), bool)
    radii_mm = np.array([1.0 if branch.radius_mm is None else branch.radius_mm.mean() for branch in tree.branches])
    worth = radii_mm**2 * lengths_mm
    for index, branch in reversed(list(enumerate(tree.branches))):
        if branch.parent >= 0:
            worth[branch.parent] += worth[index]
    order = np.argsort(-worth, kind="stable")
    carried = np.empty(len(order), bool)
    carried[order] = np.cumsum(lengths_mm[order]) - lengths_mm[order] > MOST_LEADING_MM / 2
    return carried

"""A patient's vessel centrelines, and what may be known of their motion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length, even_positions, line_length, nearest_point, sample

Side = Literal["left", "right"]


@dataclass(frozen=True, eq=False)
class Branch:
    """A stretch that no other branch repeats, running downstream. Its first point lies on its parent."""

    name: str
    points_mm: Floats  # (n, 3), LPS, n >= 2
    parent: int = -1  # index of an earlier branch; -1 for one that starts at an ostium
    radius_mm: Floats | None = None  # (n,)
    inferred: Mask | None = None  # (n,): bridged across a gap, not observed
    calcium: Floats | None = None  # (n,): 0 for none, up to 1 for a wall calcified all round
    views: Floats | None = None  # (n,): how many angiograms showed it; with fewer than two, its depth is a guess

    @property
    def length_mm(self) -> float:
        return line_length(self.points_mm)

    def along_mm(self, point_mm: Floats) -> float:
        """How far along the line its nearest point to this one is."""
        return float(arc_length(self.points_mm)[nearest_point(self.points_mm, point_mm)])

    def resampled(self, step_mm: float) -> "Branch":
        return self.interpolated(even_positions(self.points_mm, step_mm))

    def interpolated(self, at: Floats) -> "Branch":
        """The line and its values at fractional indices."""
        return replace(
            self,
            points_mm=sample(self.points_mm, at),
            radius_mm=None if self.radius_mm is None else sample(self.radius_mm, at),
            inferred=None if self.inferred is None else sample(self.inferred.astype(float), at) > 0.5,
            calcium=None if self.calcium is None else sample(self.calcium, at),
            views=None if self.views is None else self.views[at.round().astype(int)],
        )


@dataclass(frozen=True, eq=False)
class Tree:
    """All of one patient's centrelines: usually two connected trees, each rooted at its ostium."""

    branches: tuple[Branch, ...]
    patient_hash: str | None = None  # salted hash of the CT's patient ID, where it had one
    from_angiograms: bool = False  # reconstructed from X-ray views, not taken from a CT

    @property
    def points_mm(self) -> Floats:
        """Every branch's points, in order."""
        return np.vstack([branch.points_mm for branch in self.branches])

    @cached_property
    def length_mm(self) -> float:
        return sum((branch.length_mm for branch in self.branches), 0.0)

    @property
    def roots(self) -> list[int]:
        """For each branch, the index of the branch at its ostium."""
        roots: list[int] = []
        for index, branch in enumerate(self.branches):
            roots.append(index if branch.parent < 0 else roots[branch.parent])
        return roots

    @property
    def starts_mm(self) -> list[float]:
        """For each branch, how far along the tree from its ostium it starts."""
        starts: list[float] = []
        for branch in self.branches:
            above = self.branches[branch.parent]
            starts.append(0.0 if branch.parent < 0 else starts[branch.parent] + above.along_mm(branch.points_mm[0]))
        return starts

    @property
    def offsets(self) -> list[int]:
        """Where each branch starts among `points_mm`, and then their number."""
        return [0, *accumulate(len(branch.points_mm) for branch in self.branches)]

    @property
    def connected(self) -> dict[int, "Tree"]:
        """Each connected tree, by its root."""
        roots = self.roots
        return {root: self.only([i for i, own in enumerate(roots) if own == root]) for root in dict.fromkeys(roots)}

    def only(self, indices: Sequence[int]) -> "Tree":
        """These branches, in this order. Each one's parent must be among them."""
        renumbered = {-1: -1} | {old: new for new, old in enumerate(indices)}
        chosen = (self.branches[index] for index in indices)
        return replace(self, branches=tuple(replace(branch, parent=renumbered[branch.parent]) for branch in chosen))

    def with_names(self, names: Sequence[str]) -> "Tree":
        return replace(self, branches=tuple(replace(b, name=n) for b, n in zip(self.branches, names, strict=True)))

    def find(self, wanted: str) -> int:
        """The branch that has this name, in any case, or else this index."""
        names = [branch.name for branch in self.branches]
        found = [index for index, name in enumerate(names) if name.casefold() == wanted.casefold()]
        found = found or [index for index in range(len(names)) if str(index) == wanted]
        if len(found) != 1:
            listed = ", ".join(f"{index} {name}" for index, name in enumerate(names))
            raise Refusal(f"{len(found) or 'no'} branches are called {wanted}; give a name or an index of {listed}")
        return found[0]

    def resampled(self, step_mm: float) -> "Tree":
        return replace(self, branches=tuple(branch.resampled(step_mm) for branch in self.branches))


@dataclass(frozen=True, eq=False)
class TreeMotion:
    """A Gaussian prior on how points of a tree move through the heartbeat, as displacements from the CT.

    The phases are evenly spaced from 0 (the R wave) up to but not including 1, warped so that end-systole is at 0.4.
    """

    points_mm: Floats  # (points, 3), in the CT's coordinates; a few millimetres apart is enough
    mean_mm: Floats  # (phases, points, 3)
    modes_mm: Floats  # (modes, phases, points, 3), each with a standard normal coefficient; there may be none

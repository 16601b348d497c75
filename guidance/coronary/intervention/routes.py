"""The ways through a published anatomy, from an ostium to any point, and their lengths."""

from functools import cached_property

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length, sample
from guidance.records import Anatomy, Spot


class Routes:
    """Numbers the points of all branches in a row. A position is such a number, which may lie between two points."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy, lines = anatomy, [branch["points_mm"] for branch in anatomy["branches"]]
        self.starts = np.cumsum([0, *map(len, lines)])
        self.branch = np.repeat(np.arange(len(lines)), np.diff(self.starts))
        self.points_mm = np.vstack(lines)
        self.before = np.arange(len(self.branch)) - 1  # each point's upstream neighbour; -1 at an ostium
        self.along_mm = np.concatenate([arc_length(line) for line in lines])  # from the ostium
        self._among: dict[tuple[int, ...], tuple[Ints, Ints]] = {}
        for index, branch in enumerate(anatomy["branches"]):
            first, parent = self.starts[index], branch.get("parent")
            self.before[first] = -1
            if parent is not None and parent >= 0:
                gaps_mm = np.linalg.norm(lines[parent] - lines[index][0], axis=1)
                self.before[first] = fork = self.starts[parent] + gaps_mm.argmin()
                self.along_mm[self.branch == index] += self.along_mm[fork] + gaps_mm.min()

    @cached_property
    def radius_mm(self) -> Floats:
        """NaN where the anatomy has none."""
        return self.by_point("radius_mm", np.nan)

    def by_point(self, name: str, missing: float) -> Floats:
        each = zip(self.anatomy["branches"], np.diff(self.starts), strict=True)
        return np.concatenate([np.zeros(count) + branch.get(name, missing) for branch, count in each])

    def among(self, branches: tuple[int, ...]) -> tuple[Ints, Ints]:
        """The points of some whole trees, and each one's upstream neighbour as an index into them."""
        if branches not in self._among:
            points = np.flatnonzero(np.isin(self.branch, branches))
            self._among[branches] = (
                points,
                np.where(self.before[points] < 0, -1, np.searchsorted(points, self.before[points])),
            )
        return self._among[branches]

    def position(self, branch: int, point: float) -> float:
        if not (0 <= branch < len(self.starts) - 1 and 0 <= point <= self.starts[branch + 1] - self.starts[branch] - 1):
            raise Refusal("the anatomy has no such point")
        return float(self.starts[branch] + point)

    def spot(self, position: float) -> Spot:
        branch, along_mm = int(self.branch[int(position)]), float(at(self.along_mm, position))
        return Spot(branch=branch, point=round(float(position - self.starts[branch]), 2), along_mm=round(along_mm, 1))

    def to(self, position: float) -> Ints:
        """The points from the ostium to there."""
        stretches, last = [], int(np.ceil(position))
        while last >= 0:
            first = self.starts[self.branch[last]]
            stretches.append(np.arange(first, last + 1))
            last = self.before[first]
        return np.concatenate(stretches[::-1])

    def through(self, position: float) -> Ints:
        """On to the end of the vessel, by the longest branch wherever it ends in a fork."""
        last, firsts = self.starts[self.branch[int(position)] + 1] - 1, self.starts[:-1]
        if not len(onward := np.flatnonzero(self.before[firsts] == last)):
            return self.to(last)
        return self.through(firsts[max(onward, key=np.diff(self.starts).__getitem__)])

    def parting_mm(self, one: float, other: float) -> float | None:
        """How far from the ostium the ways to two positions are the same; None if they are in different trees."""
        shared = np.intersect1d(self.to(one), self.to(other), assume_unique=True)
        if not len(shared):
            return None
        return float(min(self.along_mm[shared[-1]], at(self.along_mm, one), at(self.along_mm, other)))


def at(values: Floats, position: float) -> Floats:
    whole = int(position)
    return values[whole] if whole == position else sample(values, np.array([position]))[0]


def nearest(points: Floats, joined: Mask, point: Floats) -> tuple[float, float]:
    """The nearest position on the segments that start at the `joined` points, and its distance."""
    starts = np.flatnonzero(joined)
    if not len(starts):
        return 0.0, np.inf
    spans, offsets = points[starts + 1] - points[starts], point - points[starts]
    shares = np.clip((spans * offsets).sum(axis=1) / (np.square(spans).sum(axis=1) + 1e-12), 0, 1)
    gaps = np.linalg.norm(offsets - shares[:, None] * spans, axis=1)
    return float(starts[best := gaps.argmin()] + shares[best]), float(gaps[best])

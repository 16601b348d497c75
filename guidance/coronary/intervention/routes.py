"""The ways through a published anatomy, from an ostium to any point, and their lengths."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.errors import Refusal
from guidance.records import Anatomy, Spot


class Routes:
    """Numbers the points of all branches in a row. A position is such a number, which may lie between two points."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy, self._lines = anatomy, [branch["points_mm"] for branch in anatomy["branches"]]
        self.starts = np.cumsum([0, *map(len, self._lines)])
        self.branch = np.repeat(np.arange(len(self._lines)), np.diff(self.starts))
        self.points_mm = np.concatenate(self._lines)
        self._through: dict[int, Ints] = {}
        self._among: dict[tuple[int, ...], tuple[Ints, Ints]] = {}

    @cached_property
    def before(self) -> Ints:
        """Each point's upstream neighbour; -1 at an ostium."""
        before = np.arange(len(self.branch)) - 1
        for first, branch in zip(self.starts, self.anatomy["branches"], strict=False):
            before[first] = -1
            if (parent := branch.get("parent")) is not None and parent >= 0:
                gaps_mm2 = np.square(self._lines[parent] - self.points_mm[first]).sum(axis=1)
                before[first] = self.starts[parent] + gaps_mm2.argmin()
        return before

    @cached_property
    def along_mm(self) -> Floats:
        """From the ostium."""
        along_mm = np.linalg.norm(self.points_mm - self.points_mm[self.before], axis=1) * (self.before >= 0)
        for first, end in pairwise(self.starts):
            origin_mm = along_mm[self.before[first]] if self.before[first] >= 0 else 0.0
            along_mm[first:end] = origin_mm + along_mm[first:end].cumsum()
        return along_mm

    @cached_property
    def numbers(self) -> Ints:
        """For `nearest`: they skip one from each branch to the next."""
        return np.arange(len(self.branch)) + self.branch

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
        if (branch := self.branch[int(position)]) not in self._through:
            last, firsts = self.starts[branch + 1] - 1, self.starts[:-1]
            onward = max(
                np.flatnonzero(self.before[firsts] == last), key=np.diff(self.starts).__getitem__, default=None
            )
            self._through[branch] = self.to(last) if onward is None else self.through(firsts[onward])
        return self._through[branch]

    def parting_mm(self, one: float, other: float) -> float | None:
        """How far from the ostium the ways to two positions are the same; None if they are in different trees."""
        first, second = self.through(one), self.through(other)
        if not (shared := np.count_nonzero(first[: len(second)] == second[: len(first)])):
            return None
        return float(min(self.along_mm[first[shared - 1]], at(self.along_mm, one), at(self.along_mm, other)))


def at(values: Floats, position: float) -> Floats:
    whole, share = int(position), position % 1
    return values[whole] + share * (values[whole + 1] - values[whole]) if share else values[whole]


@kernel
def nearest(points: Floats, numbers: Ints, point: Floats) -> tuple[float, float]:
    """The nearest position, and its distance, on the segments between points whose `numbers` are consecutive."""
    position, least = 0.0, np.inf
    for row in range(len(points) - 1):
        if numbers[row + 1] == numbers[row] + 1:
            span = ahead = away = 0.0
            for axis in range(len(point)):
                step, offset = points[row + 1, axis] - points[row, axis], point[axis] - points[row, axis]
                span, ahead, away = span + step * step, ahead + step * offset, away + offset * offset
            share = min(max(ahead / (span + 1e-12), 0.0), 1.0)
            squared = max(away - share * (2 * ahead - share * span), 0.0)
            position, least = (row + share, squared) if squared < least else (position, least)
    return position, np.sqrt(least)

"""VTK's model of points and cells, which its XML and legacy files share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal, check_limit
from guidance.formats.space import AXES

VERTEX, LINE, POLYGON, STRIP = 2, 4, 7, 6  # VTK's cell types, in the order that poly data stores them
KINDS = {1: VERTEX, 3: LINE, 5: POLYGON, 9: POLYGON}  # the fixed-size types that are special cases of them
MAX_ARRAYS, MAX_TRIANGLES = 1000, 5_000_000


class Allowance:
    """How much one file's arrays may hold between them. Each is counted before it is unpacked."""

    def __init__(self, most_values: int) -> None:
        self._most_values, self._values, self._arrays = most_values, 0, 0

    def take(self, values: int) -> None:
        self._values, self._arrays = self._values + values, self._arrays + 1
        if self._values > self._most_values or self._arrays > MAX_ARRAYS:
            raise Refusal(f"it holds more than the limit of {self._most_values:,} values in {MAX_ARRAYS:,} arrays")


def _none() -> Ints:
    return np.empty(0, int)


@dataclass(eq=False)
class PolyData:
    points: Floats  # (n, 3)
    connectivity: Ints = field(default_factory=_none)  # the points of every cell, one cell after another
    ends: Ints = field(default_factory=_none)  # where each cell ends in that
    types: Ints = field(default_factory=_none)
    point_data: dict[str, Any] = field(default_factory=dict)  # arrays, or lists of strings
    cell_data: dict[str, Any] = field(default_factory=dict)
    field_data: dict[str, Any] = field(default_factory=dict)

    @property
    def axes(self) -> str | None:
        """Either "lps" or "ras", where the file carries 3D Slicer's mark."""
        stated = str(next(iter(self.field_data.get("SPACE", [])), "")).lower()
        return stated if stated in AXES else None

    @property
    def sizes(self) -> Ints:
        """How many points each cell has."""
        return np.diff(self.ends, prepend=0)

    def cell(self, index: int) -> Ints:
        return self.connectivity[self.ends[index - 1] if index else 0 : self.ends[index]]

    def add_cells(self, connectivity: Ints, ends: Ints, types: Ints | int) -> None:
        held = int(ends[-1]) if len(ends) else 0
        if held != len(connectivity) or (len(ends) and ends[0] < 0) or (ends[1:] < ends[:-1]).any():
            raise Refusal(f"its cells account for {held} of the {len(connectivity)} points listed for them")
        if len(connectivity) and not 0 <= connectivity.min() <= connectivity.max() < len(self.points):
            raise Refusal(f"a cell uses a point beyond the {len(self.points)} that the file holds")
        kinds = np.broadcast_to(types, len(ends)).astype(np.uint8)
        for special, general in KINDS.items():
            kinds[kinds == special] = general
        self.ends = np.r_[self.ends, ends.astype(int) + len(self.connectivity)]
        self.connectivity = np.concatenate([self.connectivity, connectivity], dtype=int, casting="unsafe")
        self.types = np.r_[self.types, kinds]

    def triangles(self) -> Ints:
        """(m, 3), from polygons and strips."""
        sizes = self.sizes
        cells = np.flatnonzero(((self.types == POLYGON) | (self.types == STRIP)) & (sizes > 2))
        counts = sizes[cells] - 2
        check_limit(counts.sum(), MAX_TRIANGLES, "triangles")
        start, strip = (np.repeat(values[cells], counts) for values in (self.ends - sizes, self.types == STRIP))
        nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        turned = strip * (nth % 2)  # every other triangle of a strip winds the other way
        return self.connectivity[start[:, None] + np.c_[strip * nth + turned, nth + 1 - turned, nth + 2]]

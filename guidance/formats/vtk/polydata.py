"""VTK's model of points and cells, which its XML and legacy files share."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal

VERTEX, LINE, POLYGON, STRIP = 2, 4, 7, 6  # VTK's cell types, in the order that poly data stores them
KINDS = {1: VERTEX, 3: LINE, 5: POLYGON, 9: POLYGON}  # the fixed-size types that are special cases of them


@dataclass(eq=False)
class PolyData:
    points: Floats  # (n, 3)
    cells: list[Ints] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    point_data: dict[str, Any] = field(default_factory=dict)  # arrays, or lists of strings
    cell_data: dict[str, Any] = field(default_factory=dict)
    field_data: dict[str, Any] = field(default_factory=dict)

    @property
    def axes(self) -> str | None:
        """Either "lps" or "ras", where the file carries 3D Slicer's mark."""
        stated = str(next(iter(self.field_data.get("SPACE", [])), "")).lower()
        return stated if stated in ("lps", "ras") else None

    def add_cells(self, connectivity: Ints, ends: Ints, types: Ints | int) -> None:
        if not len(ends):
            return
        if ends[-1] > len(connectivity) or (np.diff(ends) < 0).any():
            raise Refusal("its list of cells is cut short")
        if len(connectivity) and not 0 <= connectivity.min() <= connectivity.max() < len(self.points):
            raise Refusal(f"a cell uses a point beyond the {len(self.points)} that the file holds")
        indices, bounds = connectivity.astype(int), [0, *ends.astype(int).tolist()]
        self.cells += [indices[start:end] for start, end in pairwise(bounds)]
        self.types += [KINDS.get(kind, kind) for kind in np.broadcast_to(types, len(ends)).tolist()]

    def of_type(self, kind: int) -> list[int]:
        """Indices into `cells` and `cell_data`."""
        return [index for index, own in enumerate(self.types) if own == kind]

    def triangles(self) -> Ints:
        """(m, 3), from polygons and strips."""
        polygons = [self.cells[index] for index in self.of_type(POLYGON)]
        found = [cell for cell in polygons if len(cell) == 3]
        found += [cell[[0, i, i + 1]] for cell in polygons if len(cell) > 3 for i in range(1, len(cell) - 1)]
        for strip in (self.cells[index] for index in self.of_type(STRIP)):
            found += [strip[[i + i % 2, i + 1 - i % 2, i + 2]] for i in range(len(strip) - 2)]
        return np.array(found, int).reshape(-1, 3)

"""What a centreline file holds, before its units, axes and overlaps are settled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.geometry.tree import Branch

VERSION = 1  # of the arrays that `write_centrelines` adds to a .vtp
MAX_POINTS = 500_000
RADIUS_NAMES = ("maximuminscribedsphereradius", "radius", "radii", "radiusmm", "misr", "rad")


@dataclass
class Lines:
    lines: list[Branch]  # in the file's own units and axes
    units: str | None = None
    axes: str | None = None
    is_tree: bool = False  # written by this product: the parents hold, and nothing overlaps
    patient_hash: str | None = None


@dataclass
class PolyData:
    """VTK's model of lines, which its XML and legacy files share."""

    points: Floats
    cells: Sequence[Ints]
    point_data: Mapping[str, Any] = field(default_factory=dict)
    cell_data: Mapping[str, Any] = field(default_factory=dict)  # for the line cells alone
    field_data: Mapping[str, Any] = field(default_factory=dict)

    def lines(self) -> Lines:
        if not any(len(cell) > 1 for cell in self.cells):
            raise Refusal("it holds no lines; a surface or a cloud of points is not a centreline")
        if any(len(cell) and not 0 <= cell.min() <= cell.max() < len(self.points) for cell in self.cells):
            raise Refusal(f"a line uses a point beyond the {len(self.points)} that the file holds")
        if sum(len(cell) for cell in self.cells) > MAX_POINTS:
            raise Refusal(f"its lines have more than the limit of {MAX_POINTS:,} points")
        stated = {name: values[0] for name, values in self.field_data.items() if len(values)}
        if stated.get("GuidanceVersion", VERSION) > VERSION:
            raise Refusal("it was prepared by a newer version of guidance")
        scalars = {
            plain_name(name): np.asarray(values, float)
            for name, values in self.point_data.items()
            if isinstance(values, np.ndarray) and values.shape == (len(self.points),)
        }
        radius = next((scalars[name] for name in RADIUS_NAMES if name in scalars), None)
        names = self.cell_data.get("Name", [""] * len(self.cells))
        parents = self.cell_data.get("Parent") if "GuidanceVersion" in stated else None
        if parents is not None and not (
            len(parents) == len(self.cells) and all(-1 <= parent < index for index, parent in enumerate(parents))
        ):
            parents = None  # edited since it was written
        lines = [
            Branch(
                str(names[index]),
                self.points[cell].astype(float),
                -1 if parents is None else int(parents[index]),
                None if radius is None else radius[cell],
                scalars["inferred"][cell] > 0 if "inferred" in scalars else None,
                scalars["calcium"][cell] if "calcium" in scalars else None,
            )
            for index, cell in enumerate(self.cells)
            if len(cell) > 1
        ]
        is_tree = parents is not None and len(lines) == len(self.cells)
        axes = str(stated.get("SPACE", "")).lower()
        units = "mm" if "GuidanceVersion" in stated else None
        return Lines(lines, units, axes if axes in ("lps", "ras") else None, is_tree, stated.get("PatientHash"))


def plain_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())

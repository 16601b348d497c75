"""What a centreline file holds, before its units, axes and overlaps are settled."""

import re
from dataclasses import dataclass

from guidance.geometry.tree import Branch

MAX_POINTS, MAX_LINES = 500_000, 20_000
RADIUS_NAMES = ("maximuminscribedsphereradius", "radius", "radii", "misr", "rad")


@dataclass
class Lines:
    lines: list[Branch]  # in the file's own units and axes
    units: str | None = None
    axes: str | None = None
    is_tree: bool = False  # written by this product: the parents hold, and nothing overlaps
    patient_hash: str | None = None
    control_points: bool = False  # the vessel is a smooth curve through them


def plain_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())

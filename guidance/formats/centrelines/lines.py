"""What a centreline file holds, before its units, axes and overlaps are settled."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.formats.space import MM_IN, length_unit
from guidance.geometry.tree import Branch

MAX_POINTS, MAX_LINES = 500_000, 20_000
UNIT = re.compile(r"[\s_(\[/]+(mm|cm|m|[uµμ]m)(?:\^?[2²])?[)\]]?$", re.IGNORECASE)
# The plain names under which tools give a vessel's width, the likeliest first.
WIDTHS = [
    *("maximuminscribedsphereradius", "radius", "radii", "misr", "rad", "r", "diam(eter)?"),
    *(f"(?=.*({kind})).*(radius|diam).*" for kind in ("mis|inscribed", "mean|avg|average|equiv|eff", "min", "")),
    "(lumen|(centerline|cross)section(al)?)?area",
]
OTHER_WIDTHS = "curv|tors|ref|sten|percent|ratio|outer|wall|error"


@dataclass
class Lines:
    lines: list[Branch]  # in the file's own units and axes
    units: str | None = None  # a key of MM_IN
    axes: str | None = None
    is_tree: bool = False  # written by this product: the parents hold, and nothing overlaps
    patient_hash: str | None = None
    control_points: bool = False  # the vessel is a smooth curve through them
    from_angiograms: bool = False


def plain_name(name: str) -> str:
    """Without its unit, capitals or punctuation."""
    return re.sub("[^a-z0-9]", "", UNIT.sub("", name.strip()).lower())


def stated_unit(title: str) -> str | None:
    return length_unit(found[1]) if (found := UNIT.search(title.strip())) else None


def radius_among(columns: Mapping[str, Callable[[], Floats]], units: str | None) -> Floats | None:
    """From the column whose title says that it is a radius, a diameter or an area, in the points' own unit."""
    names = {title: plain_name(title) for title in columns if not re.search(OTHER_WIDTHS, title.lower())}
    for pattern in WIDTHS:
        for title, name in names.items():
            if re.fullmatch(pattern, name[:64]):
                values = columns[title]()
                radius = np.sqrt(values.clip(0) / np.pi) if "area" in name else values / (2 if "diam" in name else 1)
                return radius * MM_IN[own] / MM_IN[units or "mm"] if (own := stated_unit(title)) else radius
    return None

"""A vessel laid straight, and what lies between a stent's two landing marks."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.intervention.routes import Routes, at
from guidance.geometry.lesions import find_lesions, reference_diameter
from guidance.records import Stent

USUAL_LENGTH_MM = 18.0
MARGIN_MM = 2.0  # of healthy vessel, at each end of a lesion


class Straightened(TypedDict):
    """By point, from the ostium. A diameter is NaN where the anatomy has no radius, and 0 in an occlusion."""

    anatomy: str
    name: str
    branch: Ints
    point: Ints
    along_mm: Floats
    diameter_mm: Floats
    reference_mm: Floats
    calcium: Floats


def straightened(routes: Routes, position: float) -> Straightened:
    """The whole vessel that runs through a position."""
    route = routes.through(position)
    route = route[np.diff(routes.along_mm[route], prepend=-1) > 0]  # a branch's first point repeats its parent's
    along_mm, branch = routes.along_mm[route], routes.branch[route]
    diameter_mm = np.where(routes.by_point("inferred", 0)[route], 0, 2 * routes.radius_mm[route])
    return Straightened(
        anatomy=routes.anatomy["id"],
        name=routes.anatomy["branches"][routes.branch[int(position)]]["name"],
        branch=branch,
        point=route - routes.starts[branch],
        along_mm=along_mm,
        diameter_mm=diameter_mm,
        reference_mm=reference_diameter(along_mm, diameter_mm),
        calcium=routes.by_point("calcium", 0)[route],
    )


def proposed(routes: Routes, position: float) -> list[float]:
    """Marks on either side of the lesion at a position, or with none there, a usual length apart."""
    vessel, middle_mm = straightened(routes, position), float(at(routes.along_mm, position))
    lesions = find_lesions(vessel["along_mm"], vessel["diameter_mm"])
    covers = [(lesion.from_mm - MARGIN_MM, lesion.to_mm + MARGIN_MM) for lesion in lesions]
    usual = middle_mm - USUAL_LENGTH_MM / 2, middle_mm + USUAL_LENGTH_MM / 2
    ends_mm = next((cover for cover in covers if cover[0] <= middle_mm <= cover[1]), usual)
    rows = [np.abs(vessel["along_mm"] - end_mm).argmin() for end_mm in ends_mm]
    return [routes.position(vessel["branch"][row], vessel["point"][row]) for row in rows]


def measured(routes: Routes, positions: Sequence[float]) -> tuple[Stent, Straightened] | None:
    """None unless one mark is upstream of the other."""
    (from_mm, first), (to_mm, last) = sorted((float(at(routes.along_mm, each)), each) for each in positions)
    if (parting_mm := routes.parting_mm(first, last)) is None or parting_mm < from_mm - 1:
        return None
    vessel = straightened(routes, last)
    along_mm = vessel["along_mm"]
    between_mm: Floats = np.r_[from_mm, along_mm[(along_mm > from_mm) & (along_mm < to_mm)], to_mm]
    diameter_mm = np.interp(between_mm, along_mm, vessel["diameter_mm"])
    tightest = diameter_mm.argmin()
    reference_mm = np.interp(between_mm[tightest], along_mm, vessel["reference_mm"])
    stent = Stent(
        marks=[routes.spot(first), routes.spot(last)],
        length_mm=round(to_mm - from_mm, 1),
        proximal_mm=_known(diameter_mm[0]),
        distal_mm=_known(diameter_mm[-1]),
        minimum_mm=_known(diameter_mm[tightest]),
        reference_mm=_known(reference_mm),
        stenosis_percent=_known(np.maximum(100 * (1 - diameter_mm[tightest] / reference_mm), 0)),
    )
    return stent, vessel


def _known(value: float) -> float | None:
    return round(float(value), 2) if np.isfinite(value) else None

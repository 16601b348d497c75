"""The diameter curve and the lesions of each vessel of a tree. Distances are along the tree, from the ostium."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.curves import arc_length, unit
from guidance.geometry.lesions import LEAST_PERCENT, SHOULDER_MM, Lesion, find_lesions, reference_diameter
from guidance.geometry.nodes import joined_values
from guidance.geometry.tree import Tree

SMALLEST_MM = 1.3  # in diameter: no scan shows whether a finer vessel is narrowed
SMALL_MM = 2.5
RIPPLES = 6.0
FORK_MM = 4.0  # a lesion this near a fork belongs to it
CHORD_MM = 5.0  # over which a direction is taken
CALCIFIED = 0.05  # of the wall


@dataclass(frozen=True, eq=False)
class Curve:
    """One branch. Its diameter is 0 in an occlusion."""

    name: str
    along_mm: Floats
    diameter_mm: Floats
    reference_mm: Floats
    calcium: Floats | None


@dataclass(frozen=True)
class Finding:
    branch: str
    from_mm: float
    to_mm: float
    length_mm: float
    minimum_mm: float
    reference_mm: float
    stenosis_percent: float
    bend_deg: float  # the most that its direction changes
    calcified_mm: float | None  # of its length; None if the tree was made without a CT
    calcium_arc_deg: float | None  # the most of its wall
    side_branches: dict[str, float] = field(default_factory=dict)  # whose mouths it narrows, and by how many percent

    def __str__(self) -> str:
        tight = f"{self.stenosis_percent:.0f}% stenosis, {self.minimum_mm:.1f} mm across"
        kind = f"{tight if self.minimum_mm else 'occlusion'} in a vessel of {self.reference_mm:.1f} mm"
        calcium = f"calcium along {self.calcified_mm} mm, round up to {self.calcium_arc_deg}°"
        calcium = "calcium not known" if self.calcified_mm is None else calcium if self.calcified_mm else "no calcium"
        extent = f"{self.from_mm:.0f} to {self.to_mm:.0f} mm from the ostium"
        shape = f"{self.length_mm:.0f} mm long, bends {self.bend_deg}°, {calcium}"
        mouths = "".join(f"; {percent:.0f}% at the mouth of {name}" for name, percent in self.side_branches.items())
        return f"{self.branch}, {extent}: {kind}; {shape}{mouths}"


def measure(
    tree: Tree, least_percent: float = LEAST_PERCENT, only: Set[str] | None = None
) -> tuple[list[Curve], list[Finding]]:
    """Branches that have no radii are left out. `only` keeps some, with each lesion that reaches into one of them."""
    only = only or {branch.name for branch in tree.branches}
    curves, starts_mm = {}, tree.starts_mm
    findings: list[Finding] = []
    diseased: dict[int, list[tuple[Lesion, Finding]]] = {}  # by branch
    for chain in _vessels(tree):
        parts = tuple(tree.branches[index] for index in chain)
        radius_mm, calcium, inferred = (joined_values(parts, key) for key in ("radius_mm", "calcium", "inferred"))
        if radius_mm is None:
            continue
        points_mm, start_mm = Tree(parts).points_mm, starts_mm[chain[0]]
        along_mm = start_mm + arc_length(points_mm)
        diameter_mm = 2 * radius_mm * (1 if inferred is None else 1 - inferred)
        diameter_mm[0] = diameter_mm[int(parts[0].parent >= 0)]  # a branch's first point is its parent's
        reference_mm = reference_diameter(along_mm, diameter_mm)
        owner = np.repeat(chain, [len(part.points_mm) for part in parts])
        for index, part in zip(chain, parts, strict=True):
            own = owner == index
            curves[index] = Curve(part.name, along_mm[own], diameter_mm[own], reference_mm[own], part.calcium)

        above = diseased.get(parts[0].parent, [])
        at_fork = next((f for each, f in above if each.from_mm - FORK_MM < start_mm < each.to_mm + FORK_MM), None)
        for lesion in _significant(along_mm, diameter_mm, reference_mm, least_percent):
            index = int(owner[np.searchsorted(along_mm, lesion.at_mm)])
            name = tree.branches[index].name
            if at_fork and lesion.from_mm < start_mm + FORK_MM:  # one plaque narrows a vessel and its branch's mouth
                found = at_fork
                found.side_branches[name] = max(found.side_branches.get(name, 0), round(lesion.stenosis_percent, 1))
            else:
                found = _finding(name, lesion, along_mm, diameter_mm, points_mm, calcium)
            reached = owner[(along_mm >= lesion.from_mm) & (along_mm <= lesion.to_mm)]
            if found not in findings and only & {tree.branches[each].name for each in (index, *reached)}:
                findings.append(found)
            diseased.setdefault(index, []).append((lesion, found))
    return [curves[index] for index in sorted(curves) if curves[index].name in only], findings


def _significant(along_mm: Floats, diameter_mm: Floats, reference_mm: Floats, least_percent: float) -> list[Lesion]:
    """A mild narrowing counts only if it stands out from the ripple that segmentation leaves along its vessel.

    In a small vessel it also needs a healthy shoulder on each side, since mouths and tips are the worst segmented.
    """
    lesions = find_lesions(along_mm, diameter_mm, least_percent)
    healthy = ~np.any([along_mm < 0, *((along_mm >= x.from_mm) & (along_mm <= x.to_mm) for x in lesions)], axis=0)
    ripple_mm = np.percentile(np.abs(diameter_mm - reference_mm)[healthy], 80) if healthy.any() else 0

    def stands_out(lesion: Lesion) -> bool:
        shoulder_mm = min(lesion.from_mm - along_mm[0], along_mm[-1] - lesion.to_mm)
        is_placed = lesion.reference_mm > SMALL_MM or shoulder_mm > SHOULDER_MM
        return bool(is_placed and lesion.reference_mm - lesion.minimum_mm > RIPPLES * ripple_mm)

    return [x for x in lesions if x.reference_mm >= SMALLEST_MM and (x.stenosis_percent >= 50 or stands_out(x))]


def _vessels(tree: Tree) -> Iterator[list[int]]:
    """Each branch once. One that ends in a fork, as the left main does, runs on into the bulkiest that leaves it."""
    onward: dict[int, list[int]] = {}
    for index, branch in enumerate(tree.branches):
        if branch.parent >= 0 and np.linalg.norm(branch.points_mm[0] - tree.branches[branch.parent].points_mm[-1]) < 1:
            onward.setdefault(branch.parent, []).append(index)

    def bulk(index: int) -> float:
        branch = tree.branches[index]
        return branch.length_mm * (0 if branch.radius_mm is None else np.median(branch.radius_mm) ** 2)

    following = {index: max(children, key=bulk) for index, children in onward.items()}
    for first in sorted(set(range(len(tree.branches))) - set(following.values())):
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        yield chain


def _finding(
    name: str, lesion: Lesion, along_mm: Floats, diameter_mm: Floats, points_mm: Floats, calcium: Floats | None
) -> Finding:
    from_mm, to_mm = lesion.from_mm, lesion.to_mm
    within = (along_mm >= from_mm) & (along_mm <= to_mm)
    if lesion.minimum_mm == 0:  # an occlusion's length is from cap to cap, without the taper that leads to each
        first, last = np.flatnonzero(within & (diameter_mm == 0))[[0, -1]]
        from_mm, to_mm = along_mm[max(first - 1, 0)], along_mm[min(last + 1, len(along_mm) - 1)]
        within = (along_mm >= from_mm) & (along_mm <= to_mm)
    steps_mm = np.gradient(along_mm) * within
    middles_mm = np.linspace(from_mm, to_mm, 30)
    before, after = (
        np.transpose([np.interp(middles_mm + half, along_mm, axis) for axis in points_mm.T])
        for half in (-CHORD_MM / 2, CHORD_MM / 2)
    )
    directions = unit(after - before)
    return Finding(
        branch=name,
        from_mm=round(float(from_mm), 1),
        to_mm=round(float(to_mm), 1),
        length_mm=round(float(to_mm - from_mm), 1),
        minimum_mm=round(lesion.minimum_mm, 2),
        reference_mm=round(lesion.reference_mm, 2),
        stenosis_percent=round(lesion.stenosis_percent, 1),
        bend_deg=round(np.degrees(np.arccos((directions @ directions.T).min().clip(-1, 1)))),
        calcified_mm=None if calcium is None else round(float(steps_mm[calcium > CALCIFIED].sum()), 1),
        calcium_arc_deg=None if calcium is None else round(360 * calcium[within].max(initial=0)),
    )

"""Which C-arm angles show a stretch of artery at its true length and clear of its neighbours.

The optimal view map of Chen and Carroll (IEEE Trans Med Imaging 19:318, 2000), with a parallel beam.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

from guidance.arrays import Floats, Mask
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length, sample
from guidance.geometry.tree import Branch, Tree

STEP_DEG = 2.0
USUAL_RADIUS_MM = 1.5  # for centrelines that carry none
OVERLAP_SAMPLES = 40
OWN_NEIGHBOURHOOD_MM = 10.0  # a vessel hiding this much of itself is foreshortened, not overlapped
STEEPNESS_COST = 0.08  # at the limit of reach: steep views cost dose, so they lose ties
USUAL_REACH_DEG = 90.0, 44.0
BEST_VIEWS, DISTINCT_DEG = 5, 20.0
LIMB_MM = 10.0  # of each vessel at a fork

Stretch = tuple[int, float, float]  # a branch, and two distances along it


@dataclass(frozen=True)
class Viewpoint:
    primary_deg: float
    secondary_deg: float
    foreshortening: float
    overlap: float

    @property
    def name(self) -> str:
        primary = "LAO" if self.primary_deg >= 0 else "RAO"
        secondary = "CRA" if self.secondary_deg >= 0 else "CAU"
        return f"{primary} {abs(self.primary_deg):.0f}° {secondary} {abs(self.secondary_deg):.0f}°"


@dataclass(frozen=True, eq=False)
class ViewMap:
    """The maps are (secondary, primary), in rising order of both angles."""

    primary_deg: Floats
    secondary_deg: Floats
    foreshortening: Floats  # the share of the stretch's length that the projection loses
    overlap: Floats  # the share of its length that touches the shadow of another vessel
    reachable: Mask
    best: list[Viewpoint]


def view_map(
    tree: Tree,
    branch: int,
    from_mm: float = 0.0,
    to_mm: float = np.inf,
    *,
    reach_deg: tuple[float, float] = USUAL_REACH_DEG,
) -> ViewMap:
    """Rate every angle for the stretch between two distances along a branch.

    The arm reaches the ellipse whose half-axes are `reach_deg` (primary, secondary).
    Only vessels that the same injection fills can overlap the stretch.
    """
    if not 0 <= branch < len(tree.branches):
        raise Refusal(f"the tree has no branch {branch}")
    chosen = tree.branches[branch]
    length_mm = chosen.length_mm
    if not max(from_mm, 0) < min(to_mm, length_mm):
        raise Refusal(f"{chosen.name} is {length_mm:.0f} mm long; {from_mm:g} to {to_mm:g} mm is no stretch of it")
    return _rated(tree, [(branch, max(from_mm, 0), min(to_mm, length_mm))], reach_deg)


def bifurcation_map(tree: Tree, branch: int, *, reach_deg: tuple[float, float] = USUAL_REACH_DEG) -> ViewMap:
    """Rate every angle for the fork at which a branch leaves its parent or, if it has none, at which it ends.

    Each figure is that of the worst limb, so the best views open the fork and show both mouths.
    """
    chosen = tree.branches[branch]
    stem = branch if chosen.parent < 0 else chosen.parent
    fork_mm = tree.branches[stem].along_mm(chosen.points_mm[-1 if chosen.parent < 0 else 0])
    limbs = [(stem, fork_mm - LIMB_MM, fork_mm), (stem, fork_mm, fork_mm + LIMB_MM)]
    for index, other in enumerate(tree.branches):
        at_fork = other.parent == stem and abs(tree.branches[stem].along_mm(other.points_mm[0]) - fork_mm) < 1
        if index == branch != stem or (at_fork and other.length_mm > LIMB_MM):
            limbs.append((index, 0.0, LIMB_MM))
    if len(limbs) < 3:
        raise Refusal(f"{chosen.name} neither leaves a branch nor ends in a fork; name the fork's side branch")
    limbs = [(i, max(start, 0), min(end, tree.branches[i].length_mm)) for i, start, end in limbs]
    return _rated(tree, [limb for limb in limbs if limb[2] - limb[1] > 1] or limbs[-1:], reach_deg)


def _rated(tree: Tree, stretches: list[Stretch], reach_deg: tuple[float, float]) -> ViewMap:
    if not (STEP_DEG <= reach_deg[0] <= 180 and STEP_DEG <= reach_deg[1] <= 90):
        raise Refusal(
            f"the C-arm's reach must be {STEP_DEG:g} to 180° in the primary angle, and to 90° in the secondary"
        )
    primary_deg, secondary_deg = (STEP_DEG * np.arange(-(r // STEP_DEG), r // STEP_DEG + 1) for r in reach_deg)
    primary, secondary = np.meshgrid(primary_deg, secondary_deg)
    a, b = np.radians(primary.ravel()), np.radians(secondary.ravel())
    beams = np.array([np.sin(a) * np.cos(b), -np.cos(a) * np.cos(b), np.sin(b)], dtype=np.float32)

    faults = np.max([_faults(tree, *each, beams) for each in stretches], axis=0)
    foreshortening, overlap = faults.reshape(2, *primary.shape)
    steepness = (primary / reach_deg[0]) ** 2 + (secondary / reach_deg[1]) ** 2
    # Averaged over nearby angles, because the heart moves and the patient does not lie as in the scanner.
    cost = uniform_filter(foreshortening + overlap, size=5, mode="nearest") + STEEPNESS_COST * steepness
    cost[steepness > 1] = np.inf
    best: list[Viewpoint] = []
    while len(best) < BEST_VIEWS and np.isfinite(cost).any():
        at = int(cost.argmin())
        best.append(Viewpoint(*(float(values.flat[at]) for values in (primary, secondary, foreshortening, overlap))))
        cost.flat[np.abs(beams[:, at] @ beams) > np.cos(np.radians(DISTINCT_DEG))] = np.inf
    return ViewMap(primary_deg, secondary_deg, foreshortening, overlap, steepness <= 1, best)


def _faults(tree: Tree, branch: int, from_mm: float, to_mm: float, beams: Floats) -> tuple[Floats, Floats]:
    """One stretch's foreshortening and overlap along each beam."""
    chosen, ends_mm = tree.branches[branch], np.linspace(from_mm, to_mm, int(np.ceil(to_mm - from_mm)) + 1)
    steps_mm = np.diff(_tube(chosen, ends_mm)[:, :3], axis=0)
    squares_mm2 = (steps_mm**2).sum(axis=1, keepdims=True)
    projected_mm = np.sqrt(np.maximum(squares_mm2 - (steps_mm @ beams) ** 2, 0)).sum(axis=0)
    stretch = _tube(chosen, np.linspace(from_mm, to_mm, min(len(ends_mm), OVERLAP_SAMPLES)))
    overlap = _overlap(stretch, _neighbours(tree, branch, from_mm, to_mm), beams)
    return 1 - projected_mm / np.sqrt(squares_mm2).sum(), overlap


def _tube(branch: Branch, at_mm: Floats) -> Floats:
    """(n, 4): the centre and radius at distances along a branch."""
    count = len(branch.points_mm)
    radius_mm = np.full(count, USUAL_RADIUS_MM) if branch.radius_mm is None else branch.radius_mm
    return sample(np.c_[branch.points_mm, radius_mm], np.interp(at_mm, arc_length(branch.points_mm), np.arange(count)))


def _neighbours(tree: Tree, branch: int, from_mm: float, to_mm: float) -> Floats:
    roots, tubes = tree.roots, []
    for index, other in enumerate(tree.branches):
        if roots[index] == roots[branch]:
            at_mm = np.arange(0, other.length_mm)
            if index == branch:
                at_mm = at_mm[(at_mm < from_mm - OWN_NEIGHBOURHOOD_MM) | (at_mm > to_mm + OWN_NEIGHBOURHOOD_MM)]
            tubes.append(_tube(other, at_mm))
    return np.vstack(tubes)


def _overlap(stretch: Floats, neighbours: Floats, beams: Floats) -> Floats:
    covered = np.zeros(beams.shape[1])
    for point in stretch:
        offsets_mm = neighbours[:, :3] - point[:3]
        distances_mm2, touching_mm2 = (offsets_mm**2).sum(axis=1), (neighbours[:, 3] + point[3]) ** 2
        apart = distances_mm2 > 2 * touching_mm2  # vessels that join at a fork touch from every angle
        # Two shadows touch when the offset's part along the beam leaves less than their radii across it.
        scaled = offsets_mm[apart] / np.sqrt(distances_mm2 - touching_mm2, where=apart, out=distances_mm2)[apart, None]
        covered += np.abs(scaled.astype(np.float32) @ beams).max(axis=0, initial=0) > 1
    return covered / len(stretch)

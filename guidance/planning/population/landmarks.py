"""Corresponding landmarks from CT: carried in from several atlases, fused, then carried through the beat.

Baka (2012), section 4.2.2. The thesis registers all phases at once. Here each is registered to the first, which cannot
drift either, and holds only two volumes in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.geometry.mesh import Mesh
from guidance.geometry.surface import Surface
from guidance.geometry.volume import Volume
from guidance.planning.population.registration import NoHeart, carry

MIN_ATLASES = 3
BANDWIDTH_MM = 5.0
DISAGREEMENT_MM = 10.0  # between two atlases, at the median landmark
ATLAS_MATCH, PHASE_MATCH = 0.5, 0.7  # the least correlation after registration


@dataclass(frozen=True, eq=False)
class Atlas:
    """A CT, and the heart's surfaces in it."""

    name: str
    volume: Volume
    mesh: Mesh

    def __post_init__(self) -> None:
        if _share_inside(self.mesh.vertices_mm, self.volume, margin_voxels=-1) < 0.9:
            raise Refusal(f"{self.name}: the mesh lies outside its CT; are both in LPS millimetres?")


@dataclass(frozen=True, eq=False)
class Landmarks:
    points_mm: Floats  # (phases, landmarks, 3)
    covariances_mm2: Floats  # (landmarks, 3, 3): how the atlases scatter about each


def _in_correspondence(atlases: Sequence[Atlas]) -> list[Atlas]:
    """Each atlas with the first one's landmarks: as drawn if its mesh has the same triangles, else carried onto it."""
    first, matched = atlases[0], []
    for atlas in atlases:
        if np.array_equal(atlas.mesh.faces, first.mesh.faces):
            matched.append(atlas)
        else:
            near_mm, _ = carry(first.mesh.vertices_mm, first.volume, atlas.volume, same_scan=False)
            matched.append(replace(atlas, mesh=Mesh(Surface(atlas.mesh).nearest(near_mm)[0], first.mesh.faces)))
    return matched


def find_landmarks(
    phases: Iterable[Volume], atlases: Sequence[Atlas], progress: Callable[[], object] = lambda: None
) -> Landmarks:
    """The first atlas's landmarks. `progress` is called for each atlas, and for each phase after the first."""
    volumes = iter(phases)
    first, carried = next(volumes), []
    for atlas in _in_correspondence(atlases):
        carried.append(carry(atlas.mesh.vertices_mm, atlas.volume, first, same_scan=False))
        progress()
    votes, matches = map(np.array, zip(*carried, strict=True))
    fused_mm, covariances = fuse(votes)
    gaps_mm = [np.median(np.linalg.norm(a - b, axis=1)) for a, b in combinations(votes, 2)]
    if np.median(matches) < ATLAS_MATCH or np.quantile(gaps_mm, 1 / 3, method="lower") > DISAGREEMENT_MM:
        raise NoHeart("the atlases find no heart in it; it must be a CT with contrast, in Hounsfield units")
    if _share_inside(fused_mm, first, margin_voxels=1) < 0.97:
        raise NoHeart("the heart runs off the edge of the scan")
    cycle = [fused_mm]
    for number, volume in enumerate(volumes, 2):
        points_mm, match = carry(fused_mm, first, volume, same_scan=True)
        if match < PHASE_MATCH:
            raise NoHeart(f"phase number {number} does not match the first; are both of one scan?")
        cycle.append(points_mm)
        progress()
    return Landmarks(np.array(cycle), covariances)


def _share_inside(points_mm: Floats, volume: Volume, margin_voxels: float) -> float:
    voxels, last = volume.voxels(points_mm), np.array(volume.values.shape) - 1
    return float(((voxels >= margin_voxels) & (voxels <= last - margin_voxels)).all(axis=1).mean())


def fuse(votes_mm: Floats) -> tuple[Floats, Floats]:
    """The mode of each landmark's (atlases, landmarks, 3) votes, by mean shift, and their covariance about it."""
    mode = np.median(votes_mm, axis=0)
    for _ in range(20):
        squares = ((votes_mm - mode) ** 2).sum(axis=2, keepdims=True)
        weights = np.exp((squares.min(axis=0) - squares) / (2 * BANDWIDTH_MM**2))
        mode = (weights * votes_mm).sum(axis=0) / weights.sum(axis=0)
    return mode, np.einsum("ali,alj->lij", votes_mm - mode, votes_mm - mode) / (len(votes_mm) - 1)

"""Label masks and contrast CT scans of a known tree, with noise, calcium, an occlusion and bright neighbours."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from guidance.arrays import Floats
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume

Triple = tuple[float, float, float]
FAR_MM = 9.0


@dataclass(frozen=True)
class Stretch:
    branch: int
    start_mm: float
    length_mm: float

    def covers(self, index: int, branch: Branch) -> np.ndarray:
        along = arc_length(branch.points_mm) - self.start_mm
        return (index == self.branch) & (along >= 0) & (along <= self.length_mm)


@dataclass(frozen=True)
class Scanner:
    """Values are Hounsfield units. With `plaque` equal to `surroundings`, nothing shows where an occlusion runs."""

    spacing_mm: Triple = (0.4, 0.4, 0.6)
    blur_mm: float = 0.45
    noise: float = 30.0
    lumen: float = 400.0
    plaque: float = 60.0
    surroundings: float = -70.0
    calcium: float = 1100.0


def narrowed(tree: Tree, stretch: Stretch, share: float) -> Tree:
    """With a stenosis shaped as a raised cosine, which takes this share of the diameter at its middle."""
    branches = list(tree.branches)
    branch = branches[stretch.branch]
    assert branch.radius_mm is not None
    through = ((arc_length(branch.points_mm) - stretch.start_mm) / stretch.length_mm).clip(0, 1)
    branches[stretch.branch] = replace(branch, radius_mm=branch.radius_mm * (1 - share * np.sin(np.pi * through) ** 2))
    return replace(tree, branches=tuple(branches))


def label_mask(tree: Tree, spacing_mm: Triple = (0.4, 0.4, 0.6), gaps: tuple[Stretch, ...] = ()) -> Volume:
    grid = _grid(tree, spacing_mm, 3 + _tube(tree, (), within=False)[1].max())
    return replace(grid, values=(_outside_mm(grid, *_tube(tree, gaps, within=False)) < 0).astype(np.uint8))


def contrast_ct(
    tree: Tree,
    scanner: Scanner | None = None,
    gaps: tuple[Stretch, ...] = (),
    calcified: tuple[Stretch, ...] = (),
    seed: int = 0,
) -> Volume:
    """The tree lies on a wall of muscle round a bright chamber, and each ostium opens from a bright aorta."""
    scanner, random = scanner or Scanner(), np.random.default_rng(seed)
    grid = _grid(tree, scanner.spacing_mm, 14.0)
    values = np.full(grid.values.shape, scanner.surroundings, np.float32)

    def paint(outside_mm: Floats, value: float) -> None:
        values[...] += np.clip(0.5 - outside_mm / min(scanner.spacing_mm), 0, 1) * (value - values)

    def ball(centre_mm: Floats, radius_mm: float) -> Floats:
        return _distances(grid, centre_mm, tuple(slice(0, size) for size in grid.values.shape)) - radius_mm

    points = tree.points_mm
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    clear_mm = np.linalg.norm(points - middle, axis=1).min()
    paint(ball(middle, clear_mm - 3), max(90.0, scanner.surroundings))
    paint(ball(middle, clear_mm - 8), scanner.lumen)
    for root in (branch for branch in tree.resampled(1.0).branches if branch.parent < 0):
        backwards = root.points_mm[0] - root.points_mm[3]
        paint(ball(root.points_mm[0] + 10 * backwards / np.linalg.norm(backwards), 9.0), scanner.lumen)
    paint(_outside_mm(grid, *_tube(tree, gaps, within=True)), scanner.plaque)
    paint(_outside_mm(grid, *_tube(tree, gaps, within=False)), scanner.lumen)
    for stretch in calcified:
        centres, radii_mm = _tube(tree, (stretch,), within=True)
        sideways = np.cross(centres[-1] - centres[0], random.normal(size=3))
        sideways /= np.linalg.norm(sideways)
        paint(_outside_mm(grid, centres + sideways * (radii_mm[:, None] + 0.3), 0.5 * radii_mm + 0.2), scanner.calcium)

    values = ndimage.gaussian_filter(values, scanner.blur_mm / grid.spacing_mm, truncate=3)
    noise = ndimage.gaussian_filter(random.standard_normal(values.shape, np.float32), 0.3 / grid.spacing_mm, truncate=2)
    return replace(grid, values=np.rint(values + scanner.noise / noise.std() * noise).astype(np.int16))


def _grid(tree: Tree, spacing_mm: Triple, margin_mm: float) -> Volume:
    low, high = tree.points_mm.min(axis=0) - margin_mm, tree.points_mm.max(axis=0) + margin_mm
    placement = np.diag([*spacing_mm, 1.0])
    placement[:3, 3] = low
    return Volume(np.zeros(np.ceil((high - low) / spacing_mm).astype(int), np.uint8), placement)


def _tube(tree: Tree, stretches: tuple[Stretch, ...], within: bool) -> tuple[Floats, Floats]:
    """Centres and radii, of the stretches or of all the rest."""
    tree = tree.resampled(0.3)
    marked = [
        np.any([np.zeros(len(branch.points_mm), bool), *(part.covers(index, branch) for part in stretches)], axis=0)
        for index, branch in enumerate(tree.branches)
    ]
    chosen = np.concatenate(marked) == within
    return tree.points_mm[chosen], np.concatenate([branch.radius_mm for branch in tree.branches])[chosen]


def _distances(grid: Volume, centre_mm: Floats, box: tuple[slice, ...]) -> Floats:
    offsets = zip(np.ogrid[box], grid.voxels(centre_mm), grid.spacing_mm, strict=True)
    return np.sqrt(sum((((index - at) * side) ** 2).astype(np.float32) for index, at, side in offsets))


def _outside_mm(grid: Volume, centres_mm: Floats, radii_mm: Floats) -> Floats:
    """The signed distance to a union of balls, where it is small."""
    outside = np.full(grid.values.shape, FAR_MM, np.float32)
    for centre, voxel, radius in zip(centres_mm, grid.voxels(centres_mm), radii_mm, strict=True):
        reach = (radius + 1) / grid.spacing_mm
        low, high = np.clip([voxel - reach, voxel + reach + 2], 0, outside.shape).astype(int)
        box = tuple(map(slice, low, high))
        np.minimum(outside[box], _distances(grid, centre, box) - radius, out=outside[box])
    return outside

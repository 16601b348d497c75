"""Coronary trees from a label mask."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.planning.preparation.bridging import bridged
from guidance.planning.preparation.sections import (
    STEP_MM,
    fit_circles,
    ray_points,
    section_axes,
    smooth_line,
    smooth_values,
    wall_distance,
)
from guidance.planning.preparation.skeleton import skeleton

FINEST_MM = 0.2  # finer voxels add time, and nothing that a centreline needs
CHAMBER_RADIUS_MM = 6.0  # what is thicker than this is aorta or heart
MAX_VESSEL_ML = 100.0  # whole coronary trees hold 3 to 15
MIN_TREE_MM = 15.0


def tree_from_mask(mask: Volume, report: Callable[[str], None]) -> Tree:
    """From booleans that have been `cropped`. The branches are not yet named."""
    mask = _without_chambers(mask, report)
    volume_ml = np.count_nonzero(mask.values) * mask.spacing_mm.prod() / 1000
    if volume_ml > MAX_VESSEL_ML:
        raise Refusal(f"the label fills {volume_ml:.0f} mL; the limit for vessels is {MAX_VESSEL_ML:.0f}")
    rough = bridged(skeleton(mask)).tree()
    if not rough.branches:
        raise Refusal("the label has no part that is long and thin, as a vessel is")
    lengths = np.bincount(rough.roots, [arc_length(branch.points_mm)[-1] for branch in rough.branches])
    kept = [index for index, root in enumerate(rough.roots) if lengths[root] >= min(MIN_TREE_MM, lengths.max())]
    if dropped := len(set(rough.roots)) - len({rough.roots[index] for index in kept}):
        report(f"leaving out {dropped} loose pieces that are shorter than {MIN_TREE_MM:.0f} mm")

    solid = replace(mask, values=mask.values.view(np.uint8))
    branches: list[Branch] = []
    for branch in (rough.branches[index] for index in kept):
        parent = -1 if branch.parent < 0 else kept.index(branch.parent)
        branches.append(_centred(replace(branch, parent=parent), solid, None if parent < 0 else branches[parent]))
    return Tree(tuple(branches), mask.patient_hash)


def cropped(mask: Volume) -> Volume:
    """Upright, in one block of memory, and with an empty border."""
    order = np.argsort(np.abs(mask.values.strides))[::-1]  # searched as it lies in memory, which is ten times quicker
    stored = mask.values.transpose(order)
    if not len(flat := np.flatnonzero(stored.any(axis=(1, 2)))):
        raise Refusal("the mask is empty")
    footprint = np.asarray(stored[flat[0] : flat[-1] + 1].any(axis=0))
    used = flat, np.flatnonzero(footprint.any(axis=1)), np.flatnonzero(footprint.any(axis=0))
    box = [slice(used[axis][0], used[axis][-1] + 1) for axis in np.argsort(order)]
    mask = mask.sliced(*box).upright()
    mask = mask.sliced(*(slice(None, None, int(np.ceil(FINEST_MM / side - 0.01))) for side in mask.spacing_mm))
    placement = mask.lps_from_voxel.copy()
    placement[:3, 3] = mask.points_mm(-np.ones(3))
    order = np.argsort(np.abs(mask.values.strides))[::-1]
    stored = mask.values.transpose(order)
    filled = np.unravel_index(np.flatnonzero(stored), stored.shape)
    values = np.zeros(np.add(mask.values.shape, 2), bool)
    values[1:, 1:, 1:].transpose(order)[filled] = True  # the voxels are few, and turning a whole volume is slow
    return replace(mask, values=values, lps_from_voxel=placement)


def _without_chambers(mask: Volume, report: Callable[[str], None]) -> Volume:
    """Many segmentations include the aortic root, which would join the two trees."""
    strides = np.maximum(np.rint(1.2 / mask.spacing_mm), 1).astype(int)
    coarse = np.pad(mask.values[:: strides[0], :: strides[1], :: strides[2]], 1)
    spacing_mm = mask.spacing_mm * strides
    if not ndimage.minimum_filter(coarse, np.maximum(CHAMBER_RADIUS_MM // spacing_mm, 1).astype(int)).any():
        return mask
    core = ndimage.distance_transform_edt(coarse, spacing_mm) > CHAMBER_RADIUS_MM
    if not core.any():
        return mask
    # The reach takes in the rim that is left where the aorta was cut off flat.
    near = ndimage.distance_transform_edt(~core, spacing_mm)[1:-1, 1:-1, 1:-1] < 1.45 * CHAMBER_RADIUS_MM
    values = mask.values & ~near[np.ix_(*(np.arange(n) // s for n, s in zip(mask.values.shape, strides, strict=True)))]
    if np.count_nonzero(values) < 0.01 * np.count_nonzero(mask.values):
        raise Refusal("the label is a solid body, not a vessel tree")
    report(f"leaving out what is more than {2 * CHAMBER_RADIUS_MM:.0f} mm across, such as the aorta")
    return replace(mask, values=values)


def _centred(branch: Branch, mask: Volume, parent: Branch | None) -> Branch:
    """Off the grid of voxels and onto the middle of the lumen, with its radius measured there."""
    for _ in range(2):
        branch = branch.resampled(STEP_MM)
        assert branch.radius_mm is not None and branch.inferred is not None
        points, axes = branch.points_mm, section_axes(branch.points_mm)
        reach_mm = np.arange(0, 1.5 * np.percentile(branch.radius_mm, 90) + 1.5, 0.25)
        excess = mask.sample(ray_points(points, axes, reach_mm)) - 0.5
        shift, radius_mm, support = fit_circles(wall_distance(excess, reach_mm))
        # Within its parent a branch has no section of its own.
        trust = (support > 0.3) * ~branch.inferred * (1.0 if parent is None else _clear_of(parent, points))
        centres = points + np.einsum("n,ni,nij->nj", trust, shift, axes)
        weight = np.where(branch.inferred, 0.0, 0.3 + 0.7 * trust)
        if parent is not None:
            centres[0] = parent.points_mm[np.linalg.norm(parent.points_mm - points[0], axis=1).argmin()]
            weight[0] = 10.0
        moved = _kept_inside(smooth_line(centres, weight, branch.inferred), points, mask, branch.inferred)
        moved[0] = moved[0] if parent is None else centres[0]
        radius_mm = smooth_values(radius_mm, trust) if trust.any() else branch.radius_mm
        branch = replace(branch, points_mm=moved, radius_mm=radius_mm)
    assert branch.inferred is not None
    return replace(branch, inferred=branch.inferred & (mask.sample(branch.points_mm) < 0.5))


def _clear_of(parent: Branch, points_mm: Floats) -> Floats:
    clearance_mm = (np.linalg.norm(points_mm[:, None] - parent.points_mm, axis=-1) - parent.radius_mm).min(axis=1)
    return np.clip(clearance_mm, 0, 1)


def _kept_inside(smooth: Floats, rough: Floats, mask: Volume, inferred: np.ndarray) -> Floats:
    """Smoothing can carry a line out of a vessel that is one voxel wide. Such points go back part of the way."""
    for _ in range(3):
        outside = (mask.sample(smooth, order=0) == 0) & ~ndimage.binary_dilation(inferred, iterations=2)
        smooth = np.where(outside[:, None], (smooth + rough) / 2, smooth)
    return smooth

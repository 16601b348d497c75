"""Coronary trees from a label mask."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.geometry.curves import distances, nearest_point
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.planning.grafts import grafts_apart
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
from guidance.planning.preparation.skeleton import clearance_mm, skeleton

FINEST_MM = 0.2  # finer voxels add time, and nothing that a centreline needs
CHAMBER_RADIUS_MM = 6.0  # what is thicker than this is aorta or heart
MAX_VESSEL_ML = 100.0  # whole coronary trees hold 3 to 15
MIN_TREE_MM = 15.0
RIM_MM = 6.5
THREAD_MM = 6.0
RAY_STEP_MM = 0.25


def tree_from_mask(mask: Volume, report: Callable[[str], None]) -> Tree:
    """From booleans that have been `cropped`. Only the grafts are named."""
    mask = _without_chambers(mask, report)
    volume_ml = np.count_nonzero(mask.values) * mask.spacing_mm.prod() / 1000
    if volume_ml > MAX_VESSEL_ML:
        raise Refusal(f"the label fills {volume_ml:.0f} mL; the limit for vessels is {MAX_VESSEL_ML:.0f}")
    rough = bridged(skeleton(mask)).tree()
    if not rough.branches:
        raise Refusal("the label has no part that is long and thin, as a vessel is")
    roots, lengths_mm = rough.roots, {root: own.length_mm for root, own in rough.connected.items()}
    loose = [root for root, mm in lengths_mm.items() if mm < min(MIN_TREE_MM, max(lengths_mm.values()))]
    if loose:
        report(f"leaving out {len(loose)} loose pieces that are shorter than {MIN_TREE_MM:.0f} mm")
    kept = [index for index, root in enumerate(roots) if root not in loose and not _is_rim(rough, index)]

    solid = replace(mask, values=mask.values.view(np.uint8))
    branches: list[Branch] = []
    for branch in rough.only(kept).branches:
        branches.append(_centred(branch, solid, None if branch.parent < 0 else branches[branch.parent]))
    return grafts_apart(Tree(tuple(branches), mask.patient_hash))


def _is_rim(tree: Tree, index: int) -> bool:
    """Whether a branch is no more than the flared edge of an ostium."""
    branch = tree.branches[index]
    if branch.parent < 0 or tree.branches[branch.parent].parent >= 0 or any(b.parent == index for b in tree.branches):
        return False
    return bool(distances(branch.points_mm, tree.branches[branch.parent].points_mm[0]).max() < RIM_MM)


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
    voxel_mm = mask.spacing_mm.max()
    for _ in range(2):
        branch = branch.resampled(STEP_MM)
        assert branch.radius_mm is not None and branch.inferred is not None
        points, axes = branch.points_mm, section_axes(branch.points_mm)
        reach_mm = np.arange(0, 1.5 * np.percentile(branch.radius_mm, 90) + 1.5, RAY_STEP_MM)
        filled = mask.sample(ray_points(points, axes, reach_mm))
        shift, radius_mm, support = fit_circles(wall_distance(filled - 0.5, reach_mm))
        # Within its parent a branch has no section of its own.
        clear = 1.0 if parent is None else clearance_mm(points, parent.points_mm, parent.radius_mm).clip(0, 1)
        own = ~branch.inferred * clear
        trust = (support > 0.3) * own
        centres = points + np.einsum("n,ni,nij->nj", trust, shift, axes)
        weight = np.where(branch.inferred, 0.0, 0.3 + 0.7 * trust)
        if parent is not None:
            centres[0] = parent.points_mm[nearest_point(parent.points_mm, points[0])]
            weight[0] = 10.0
        moved = _kept_inside(smooth_line(centres, weight, branch.inferred), points, mask, branch.inferred)
        moved[0] = moved[0] if parent is None else centres[0]
        # A vessel that is a voxel or two across has no wall to fit, but its voxels still add up to its area.
        limit_mm = np.where(support > 0.3, 1.2 * radius_mm + np.linalg.norm(shift, axis=1), 0) + 1.3 * voxel_mm
        area_mm2 = 2 * np.pi * ((filled * (reach_mm < limit_mm[:, None, None])).mean(axis=1) @ reach_mm) * RAY_STEP_MM
        own *= (support > 0.3) | (filled[:, :, -1].max(axis=1) == 0)
        radius_mm = np.sqrt(smooth_values(area_mm2, own) / np.pi).clip(0.1) if own.any() else branch.radius_mm
        branch = replace(branch, points_mm=moved, radius_mm=radius_mm)
    assert branch.inferred is not None
    # Where a vessel thins to a voxel and is then missing for a moment, it is too tight for the grid, not occluded.
    gaps, count = ndimage.label(branch.inferred)
    flanks_mm = ndimage.mean(radius_mm, gaps, np.arange(1, count + 1))
    thread = (np.r_[np.inf, flanks_mm] < voxel_mm)[gaps] & (np.bincount(gaps) * STEP_MM < THREAD_MM)[gaps]
    inferred = branch.inferred & ~thread & (mask.sample(branch.points_mm) < 0.5)
    return replace(branch, radius_mm=np.where(thread, mask.spacing_mm.min() / 2, radius_mm), inferred=inferred)


def _kept_inside(smooth: Floats, rough: Floats, mask: Volume, inferred: np.ndarray) -> Floats:
    """Smoothing can carry a line out of a vessel that is one voxel wide. Such points go back part of the way."""
    for _ in range(3):
        outside = (mask.sample(smooth, order=0) == 0) & ~ndimage.binary_dilation(inferred, iterations=2)
        smooth = np.where(outside[:, None], (smooth + rough) / 2, smooth)
    return smooth

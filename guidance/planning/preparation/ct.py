"""Coronary trees from a contrast CT and a few points clicked along each vessel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from guidance.arrays import Floats, Mask
from guidance.errors import Refusal
from guidance.geometry.curves import angle_deg, arc_length, distances, line_length, unit
from guidance.geometry.merging import merge_lines
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.planning.grafts import grafts_apart
from guidance.planning.preparation.paths import PathFinder
from guidance.planning.preparation.sections import (
    STEP_MM,
    fit_circles,
    ray_points,
    section_axes,
    smooth_line,
    smooth_values,
    wall_distance,
)

MAX_CLICKS = 500
MAX_SPAN_MM = 250.0
MIN_CONTRAST_HU = 100.0
OPEN_SHARE = 0.4  # of the lumen's contrast: a vessel that is dimmer than this is occluded
CALCIUM_SHARE = 1.4  # and what is brighter than this is calcium
CLICK_MM = 1.5  # how far from the centreline a click may be
BLUR_MM = 0.45  # a scanner's usual point spread, as a standard deviation
THREAD_MM = 0.95  # in radius at half height: little more than the blur
KINK_DEG = 55.0  # in 2 mm
REACH_MM = np.arange(0, 4.6, 0.25)


@dataclass(frozen=True)
class _Levels:
    background: float
    lumen: float
    noise: float = 0.0

    def at(self, share: float) -> float:
        return self.background + share * (self.lumen - self.background)


def tree_from_ct(ct: Volume, clicks: Sequence[Branch], report: Callable[[str], None]) -> Tree:
    """Each of `clicks` is one vessel's points in order, from the ostium or its parent to its tip."""
    names = [f"vessel {vessel.name or number}" for number, vessel in enumerate(clicks, 1)]
    _check(ct, clicks, names)
    longest_leg_mm = max(np.diff(arc_length(vessel.points_mm)).max() for vessel in clicks)
    points = Tree(tuple(clicks)).points_mm
    ct = ct.upright().around(points, float(np.clip(0.6 * longest_leg_mm, 15, 50)))
    ct = replace(ct, values=np.ascontiguousarray(ct.values))
    levels = _levels_near(ct, points)
    finder = PathFinder(ct, levels.background, levels.lumen)
    lines = []
    for name, vessel in zip(names, clicks, strict=True):
        path = finder.through(vessel.points_mm)
        if line_length(path) < 3:
            raise Refusal(f"the points of {name} are all at one place")
        line = _centred(Branch(vessel.name, path), ct, vessel.points_mm)
        assert line.inferred is not None
        if line.inferred.mean() > 0.5:
            report(f"most of {name} shows no contrast; check it, and click more points on it")
        if (along_mm := _kink_mm(line)) is not None:
            report(
                f"{name} turns sharply {along_mm:.0f} mm along it, where it may have crossed "
                "into a neighbour; check it, and click more points there"
            )
        lines.append(line)
    return replace(grafts_apart(merge_lines(lines)), patient_hash=ct.patient_hash)


def _check(ct: Volume, clicks: Sequence[Branch], names: list[str]) -> None:
    points = Tree(tuple(clicks)).points_mm
    if len(points) > MAX_CLICKS or np.ptp(points, axis=0).max() > MAX_SPAN_MM:
        raise Refusal(f"the limit is {MAX_CLICKS} points, within {MAX_SPAN_MM:.0f} mm of each other")
    for name, vessel in zip(names, clicks, strict=True):
        if len(vessel.points_mm) < 2:
            raise Refusal(f"{name} has one point; it needs its start and its end")
        if (outside := _outside(ct, vessel.points_mm)).any():
            raise Refusal(
                f"point {outside.argmax() + 1} of {name} is outside the CT; "
                "points are LPS millimetres, unless --axes or --units says otherwise"
            )


def _outside(ct: Volume, points_mm: Floats) -> Mask:
    voxels = ct.voxels(points_mm)
    return np.asarray(((voxels < -1) | (voxels > ct.values.shape)).any(axis=1))


def _levels_near(ct: Volume, points_mm: Floats) -> _Levels:
    """A first guess, from the clicks alone. Some may be in an occlusion, in calcium, or a little off the vessel."""
    cube = np.argwhere(np.ones((9, 9, 9))) / 4 - 1
    brightest = np.percentile(ct.sample(points_mm[:, None] + 1.5 * cube), 95, axis=1)
    background = float(np.median(np.percentile(ct.sample(points_mm[:, None] + 7 * cube), 30, axis=1)))
    enhanced = brightest[brightest > background + MIN_CONTRAST_HU]
    if len(enhanced) < max(len(points_mm) / 2, 1):
        raise Refusal("most of the points are not on vessels with contrast; if they are RAS, give --axes ras")
    return _Levels(background, min(float(np.median(enhanced)), background + 700))


def _levels_along(profiles: Floats) -> _Levels:
    centre = ndimage.gaussian_filter1d(profiles[:, :, :2].mean(axis=(1, 2)), 2)
    outer = profiles[:, :, -3:]
    background = float(np.percentile(outer, 40))
    lumen = centre[centre > (background + np.percentile(centre, 80)) / 2]
    noise = 1.05 * float(np.median(np.abs(outer[2:] - outer[:-2]))) if len(outer) > 2 else 0.0
    return _Levels(background, float(np.percentile(lumen, 70)) if len(lumen) else background + 1, noise)


def _centred(line: Branch, ct: Volume, clicks_mm: Floats) -> Branch:
    """Onto the middle of the lumen. Through an occlusion it follows the plaque, where that stands out from the fat."""
    line = line.resampled(STEP_MM)
    count = len(line.points_mm)
    line = replace(line, points_mm=smooth_line(line.points_mm, np.ones(count), np.zeros(count, bool)))
    for _ in range(4):
        line = line.resampled(STEP_MM)
        axes = section_axes(line.points_mm)
        profiles = ct.sample(ray_points(line.points_mm, axes, REACH_MM))
        levels = _levels_along(profiles)
        calcified = _calcified(profiles, levels)

        centre = ndimage.median_filter(np.median(profiles[:, :, :3], axis=(1, 2)), 3, mode="nearest")
        around = ndimage.gaussian_filter1d(np.percentile(profiles[:, :, -5:], 40, axis=(1, 2)), 2)
        blocked = _long_stretches((centre < levels.at(OPEN_SHARE)) | (calcified[:, :, 1].mean(axis=1) > 0.5))
        half = (np.minimum(centre, levels.lumen) + around) / 2
        wall_mm = wall_distance(ndimage.gaussian_filter1d(profiles, 0.7, axis=2) - half[:, None, None], REACH_MM)
        # Calcium blooms, and would pull the centre towards itself and its neighbouring rays.
        hits = (calcified & (np.nan_to_num(wall_mm, nan=3.0)[..., None] + 1 > REACH_MM)).any(axis=2)
        wall_mm[ndimage.maximum_filter(hits, (3, 3), mode=("nearest", "wrap"))] = np.nan
        shift, radius_mm, support = fit_circles(wall_mm)

        visible = ndimage.median_filter(centre - around, 5, mode="nearest") > max(1.5 * levels.noise, 30)
        weight = np.clip(2 * support - 0.4, 0, 1) * np.where(blocked, 0.2 * visible, 1)
        centres = line.points_mm + np.einsum("ni,nij->nj", shift * (weight > 0)[:, None], axes)
        unseen = _long_stretches(blocked & ~visible)
        weight = np.where(ndimage.binary_dilation(unseen, iterations=2), 0, np.maximum(weight, 0.02))
        weight[[0, -1]] = np.maximum(weight[[0, -1]], 0.2)
        for click in clicks_mm[1:-1]:  # a click outranks a bright neighbour that has drawn the line away from it
            gaps_mm = distances(centres, click)
            at = int(gaps_mm.argmin())
            if gaps_mm[at] > max(CLICK_MM, radius_mm[at] * ~blocked[at]):
                weight[max(at - 5, 1) : min(at + 6, len(weight) - 1)] = 0
                centres[at], weight[at] = click, 5
        measured = (support > 0.4) & visible
        occluded = _occluded(blocked, np.where(measured, radius_mm, np.inf))
        contrast = profiles[:, :, :2].mean(axis=(1, 2)) - around
        blur_mm = np.hypot(BLUR_MM, 0.7 * ct.spacing_mm.mean())
        radius_mm = _unblurred(radius_mm, contrast, measured & ~occluded, blur_mm)
        line = Branch(line.name, smooth_line(centres, weight, unseen), -1, radius_mm, occluded, hits.mean(axis=1))
    return line


def _calcified(profiles: Floats, levels: _Levels) -> Mask:
    return ndimage.gaussian_filter1d(profiles, 1.0, axis=2) > levels.at(CALCIUM_SHARE) + levels.noise


def _occluded(dim: Mask, radius_mm: Floats) -> Mask:
    """A tight stenosis is dim too, but it shows as a thread, where an occlusion is as wide as its vessel or unseen."""
    labels, count = ndimage.label(dim)
    threads = ndimage.mean(radius_mm < THREAD_MM, labels, np.arange(1, count + 1)) > 0.7
    return dim & ~np.r_[False, threads][labels]


def _unblurred(radius_mm: Floats, contrast_hu: Floats, measured: Mask, blur_mm: float) -> Floats:
    """The true radius, from that at half height. Blur stops a thin lumen from looking thinner, and dims it instead."""
    if not measured.any():
        return radius_mm
    spread_mm2 = radius_mm**2 + blur_mm**2 / 2
    wide = measured & (radius_mm >= np.percentile(radius_mm[measured], 70))
    shown = 1.0  # the share of the blood's contrast that the widest stretches show
    for _ in range(3):
        shown = 1 - np.exp(-shown * np.median(spread_mm2[wide]) / (2 * blur_mm**2))
    share = (shown * contrast_hu / np.median(contrast_hu[wide])).clip(0.02, 1)
    # Where the lumen is too wide to be dimmed, its brightness says nothing of its size.
    share = np.maximum(share, np.interp(radius_mm, [2 * blur_mm, 3 * blur_mm], [0, 1]))
    radius_mm = np.sqrt(smooth_values(share * spread_mm2, measured, blur_mm))
    # The blur also fills in a short waist from either side, by about as much as blurring it again would.
    return np.maximum(2 * radius_mm - smooth_values(radius_mm, np.ones(len(radius_mm)), 1.6 * blur_mm), 0.1)


def with_calcium(tree: Tree, ct: Volume) -> Tree:
    """A tree that was made from this CT in some other way, with the share of its wall that is calcified."""
    if _outside(ct, tree.points_mm).mean() > 0.2:
        raise Refusal("the tree lies outside it, so it is not the scan that the tree came from")
    lines = [branch.resampled(STEP_MM) for branch in tree.branches]
    radii_mm = [np.full(len(line.points_mm), 1.5) if line.radius_mm is None else line.radius_mm for line in lines]
    profiles = [ct.sample(ray_points(line.points_mm, section_axes(line.points_mm), REACH_MM)) for line in lines]
    wide = np.vstack(profiles)[(every := np.concatenate(radii_mm)) >= np.median(every)]
    levels = _levels_along(wide)
    if np.median(np.median(wide[:, :, 0], axis=1) - np.median(wide[:, :, -1], axis=1)) < MIN_CONTRAST_HU:
        raise Refusal("it shows no contrast along the tree, so it is not the scan that the tree came from")
    branches = []
    for branch, radius_mm, profile in zip(tree.branches, radii_mm, profiles, strict=True):
        share = (_calcified(profile, levels) & (radius_mm[:, None, None] + 1 > REACH_MM)).any(axis=2).mean(axis=1)
        along_mm = arc_length(branch.points_mm)
        branches.append(replace(branch, calcium=np.interp(along_mm, np.linspace(0, along_mm[-1], len(share)), share)))
    return replace(tree, branches=tuple(branches), patient_hash=tree.patient_hash or ct.patient_hash)


def _kink_mm(line: Branch) -> float | None:
    """Where it first turns faster than an artery of its width can."""
    reach = round(2.0 / STEP_MM)
    chords = line.points_mm[reach:] - line.points_mm[:-reach]
    assert line.radius_mm is not None
    sharp = angle_deg(chords[reach:], unit(chords[:-reach])) > KINK_DEG
    found = np.flatnonzero(sharp & (line.radius_mm[reach:-reach] > 1.0))
    return float(found[0] + reach) * STEP_MM if len(found) else None


def _long_stretches(marked: np.ndarray) -> np.ndarray:
    """Without breaks or stretches of less than 2 mm, which noise can make."""
    closed = ndimage.minimum_filter1d(ndimage.maximum_filter1d(marked, 5), 5)
    return ndimage.maximum_filter1d(ndimage.minimum_filter1d(closed, 5), 5)

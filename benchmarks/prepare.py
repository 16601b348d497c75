"""How well and how fast `guidance prepare` finds centrelines, in real masks and in simulated CT scans."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from benchmarks.common import main, table
from guidance.arrays import Floats
from guidance.coronary.preparation.ct import tree_from_ct
from guidance.coronary.preparation.mask import cropped, tree_from_mask
from guidance.formats.volumes import read_volume
from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.pipeline.preparing import prepare
from simulators.coronary import scenario
from simulators.ct import Scanner, Stretch, contrast_ct

SCANNERS = {
    "30 HU of noise": Scanner(),
    "60 HU of noise, weak contrast": Scanner(noise=60, lumen=300),
    "0.5 by 1 mm voxels": Scanner(spacing_mm=(0.5, 0.5, 1.0), blur_mm=0.6),
    "plaque invisible": Scanner(plaque=40, surroundings=40),
}


def distance_mm(points_mm: Floats, tree: Tree) -> Floats:
    return KDTree(tree.resampled(0.05).points_mm).query(points_mm)[0]


def masks(paths: list[Path]) -> None:
    rows = []
    prepare(paths[0], report=len)
    for path in paths:
        volume = read_volume(path)
        mask = replace(volume, values=volume.values == 1)
        times = [time.perf_counter()]
        thinned = skeletonize(mask.values)
        times.append(time.perf_counter())
        tree = prepare(path, report=len).tree
        times.append(time.perf_counter())
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "guidance", "prepare", str(path), "--out", f"{folder}/patient.vtp"]
            subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter())
        inside = mask.sample(tree.resampled(0.25).points_mm, order=0).mean()
        covered = (distance_mm(mask.points_mm(np.argwhere(thinned)), tree) < 1.5).mean()
        peer_s, own_s, command_s = np.diff(times).tolist()
        rows.append((path.name, 100.0 * float(inside), 100 * covered, peer_s, own_s, command_s, command_s / peer_s))
    header = (
        "mask",
        "inside, %",
        "skeleton covered, %",
        "skeletonize, s",
        "prepare(), s",
        "command, s",
        "command / peer",
    )
    table("Masks", header, rows)


def cut(mask: Volume, whole: Tree, root: int, start_mm: float, length_mm: float) -> tuple[Volume, Floats]:
    """The mask without a stretch of a main vessel, and that stretch's centreline."""
    voxels = np.argwhere(mask.values)
    nodes = Nodes.of(whole)
    branch = np.repeat(np.arange(len(whole.branches)), [len(b.points_mm) for b in whole.branches])
    gone = (branch == root) & (nodes.depth_mm > start_mm) & (nodes.depth_mm < start_mm + length_mm)
    distance, nearest = KDTree(nodes.points_mm[branch == root]).query(mask.points_mm(voxels))
    assert nodes.radius_mm is not None
    removed = gone[branch == root][nearest] & (distance < nodes.radius_mm[branch == root][nearest] + 1.5)
    values = mask.values.copy()
    values[tuple(voxels[removed].T)] = False
    return replace(mask, values=values), nodes.points_mm[gone]


def gaps(paths: list[Path], starts_mm: tuple[float, ...] = (10, 25, 50)) -> None:
    errors: dict[float, list[float]] = {10: [], 30: []}
    for path in paths:
        volume = read_volume(path)
        mask = cropped(replace(volume, values=volume.values == 1))
        whole = tree_from_mask(mask, len)
        ostia = np.array([whole.branches[root].points_mm[0] for root in set(whole.roots)])
        for root, start_mm, length_mm in ((r, s, n) for r in set(whole.roots) for s in starts_mm for n in errors):
            broken, truth = cut(mask, whole, root, start_mm, length_mm)
            tree = tree_from_mask(cropped(broken), len)
            # Right means that the vessel's tip is reached from the same ostium as before.
            tip_mm = whole.branches[root].points_mm[-1]
            reaching = int(np.argmin([np.linalg.norm(b.points_mm - tip_mm, axis=1).min() for b in tree.branches]))
            starts = np.linalg.norm(ostia - tree.branches[tree.roots[reaching]].points_mm[0], axis=1)
            right = starts[list(set(whole.roots)).index(root)] < 6
            errors[length_mm].append(float(np.sqrt((distance_mm(truth, tree) ** 2).mean())) if right else np.nan)
    rows = [
        (length, f"{np.isfinite(found).sum()} of {len(found)}", np.nanmedian(found), np.nanmax(found))
        for length, found in errors.items()
    ]
    table("Gaps cut from the masks' main vessels", ("gap, mm", "bridged", "median RMS, mm", "worst RMS, mm"), rows)


def scans(seeds: range = range(4)) -> None:
    rows = []
    for name, scanner in SCANNERS.items():
        open_mm, hidden_mm, worst_mm, seconds = [], [], [], []
        for seed in seeds:
            whole = Nodes.of(scenario(seed).ct).tree()
            root = sorted(set(whole.roots))[seed % 2]
            truth = Tree(tuple(b for b, own in zip(whole.branches, whole.roots, strict=True) if own == root))
            gap = Stretch(0, 40, 15)
            ct = contrast_ct(truth, scanner, (gap,), (Stretch(0, 15, 6), Stretch(0, 36, 6), Stretch(0, 70, 4)), seed)
            vessel = truth.branches[0].resampled(0.5)
            vessel = Branch("", vessel.points_mm[:220])
            clicks = vessel.points_mm[[0, -1]] + np.random.default_rng(seed).normal(0, 0.4, (2, 3))
            start_s = time.perf_counter()
            found = tree_from_ct(ct, [Branch("", clicks)], len)
            seconds.append(time.perf_counter() - start_s)
            error, hidden = distance_mm(vessel.points_mm, found), gap.covers(0, vessel)
            open_mm += error[~hidden].tolist()
            hidden_mm += error[hidden].tolist()
            worst_mm.append(np.sqrt((error**2).mean()))
        means = (float(np.mean(values)) for values in (open_mm, hidden_mm))
        rows.append((name, *means, max(worst_mm), float(np.median(seconds))))
    header = "scan", "open vessel, mean mm", "15 mm gap, mean mm", "worst path, RMS mm", "a path, s"
    table("Simulated CT, two clicks 110 mm apart along the vessel", header, rows)


def run(shared: Path | None) -> None:
    if shared:
        paths = sorted((shared / "data/coronary/masks").glob("*.nii.gz"))
        masks(paths)
        gaps(paths)
    scans()


if __name__ == "__main__":
    main(run)

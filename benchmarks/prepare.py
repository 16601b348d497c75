"""How well and how fast `guidance prepare` finds centrelines, and `guidance measure` lesions."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from skimage.morphology import skeletonize

from benchmarks.common import command_cost, main, table
from benchmarks.scoring import overgrown
from guidance.arrays import Floats
from guidance.formats.centrelines import write_centrelines
from guidance.formats.volumes import read_volume
from guidance.geometry.nodes import Nodes
from guidance.geometry.tree import Branch, Tree
from guidance.geometry.volume import Volume
from guidance.pipeline.preparing import prepare
from guidance.planning.measuring import measure
from guidance.planning.preparation.ct import tree_from_ct
from guidance.planning.preparation.mask import cropped, tree_from_mask
from simulators.coronary import scenario
from simulators.ct import Scanner, Stretch, contrast_ct, label_mask, narrowed

SCANNERS = {"30 HU of noise": Scanner(), "plaque invisible": Scanner(plaque=40, surroundings=40)}


def distance_mm(points_mm: Floats, tree: Tree) -> Floats:
    return KDTree(tree.resampled(0.05).points_mm).query(points_mm)[0]


def _real_masks(shared: Path) -> Iterator[tuple[Path, Volume]]:
    for path in sorted(shared.glob("data/coronary/masks/refine*.nii.gz")):
        volume = read_volume(path)
        yield path, replace(volume, values=volume.values == 1)


def masks(shared: Path) -> None:
    rows = []
    for path, mask in _real_masks(shared):
        tree = prepare(path, report=len).tree
        inside = mask.sample(tree.resampled(0.25).points_mm, order=0).mean()
        covered = (distance_mm(mask.points_mm(np.argwhere(skeletonize(mask.values))), tree) < 1.5).mean()
        rows.append((path.name, 100.0 * float(inside), 100 * covered))
    table("Real masks", ("mask", "centreline inside, %", "skimage's skeleton covered, %"), rows)


def gaps(shared: Path) -> None:
    errors: dict[float, list[float]] = {10: [], 30: []}
    for _, uncropped in _real_masks(shared):
        mask = cropped(uncropped)
        whole = tree_from_mask(mask, len)
        ostia = np.array([whole.branches[root].points_mm[0] for root in set(whole.roots)])
        for root, start_mm, length_mm in product(set(whole.roots), (10, 25, 50), errors):
            broken, truth = _cut(mask, whole, root, start_mm, length_mm)
            tree = tree_from_mask(cropped(broken), len)
            # Right means that the vessel's tip is reached from the same ostium as before.
            tip_mm = whole.branches[root].points_mm[-1]
            reaching = int(np.argmin([np.linalg.norm(b.points_mm - tip_mm, axis=1).min() for b in tree.branches]))
            starts = np.linalg.norm(ostia - tree.branches[tree.roots[reaching]].points_mm[0], axis=1)
            right = starts[list(set(whole.roots)).index(root)] < 6
            errors[length_mm].append(float(np.sqrt((distance_mm(truth, tree) ** 2).mean())) if right else np.nan)
    rows = [
        (length, f"{np.isfinite(found).sum()} of {len(found)}", np.nanmedian(found)) for length, found in errors.items()
    ]
    table("Gaps cut from the masks' main vessels", ("gap, mm", "bridged", "median RMS, mm"), rows)


def _cut(mask: Volume, whole: Tree, root: int, start_mm: float, length_mm: float) -> tuple[Volume, Floats]:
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


def scans() -> None:
    rows = []
    for name, scanner in SCANNERS.items():
        open_mm, hidden_mm = [], []
        for seed in range(4):
            whole = Nodes.of(scenario(seed).ct).tree()
            root = sorted(set(whole.roots))[seed % 2]
            truth = whole.connected[root]
            gap = Stretch(0, 40, 15)
            ct = contrast_ct(truth, scanner, (gap,), (Stretch(0, 15, 6), Stretch(0, 36, 6), Stretch(0, 70, 4)), seed)
            vessel = truth.branches[0].resampled(0.5)
            vessel = Branch("", vessel.points_mm[:220])
            clicks = vessel.points_mm[[0, -1]] + np.random.default_rng(seed).normal(0, 0.4, (2, 3))
            found = tree_from_ct(ct, [Branch("", clicks)], len)
            error, hidden = distance_mm(vessel.points_mm, found), gap.covers(0, vessel)
            open_mm += error[~hidden].tolist()
            hidden_mm += error[hidden].tolist()
        rows.append((name, np.mean(open_mm), np.mean(hidden_mm)))
    header = "scan", "open vessel, mean mm", "15 mm gap, mean mm"
    table("Simulated CT, two clicks 110 mm apart along the vessel", header, rows)


def lesions() -> None:
    errors: dict[str, list[tuple[float, float]]] = {"centrelines": [], "mask": [], "CT": []}
    random = np.random.default_rng(0)
    for diameter_mm, share, length_mm in product((1.5, 2, 3, 4), (0.3, 0.5, 0.65, 0.8), (6, 10, 15)):
        along = np.arange(0, 56, 0.25)
        points_mm = Rotation.random(rng=random).apply(np.c_[along, (along - 28) ** 2 / 200, 0 * along])
        healthy = Tree((Branch("", points_mm, -1, np.full(len(along), diameter_mm / 2)),))
        truth = narrowed(healthy, Stretch(0, 28 - length_mm / 2, length_mm), share)
        mask = label_mask(truth)
        trees = (
            truth.resampled(0.5),
            tree_from_mask(cropped(replace(mask, values=mask.values > 0)), len),
            tree_from_ct(contrast_ct(truth, seed=int(random.integers(999))), [Branch("", points_mm[[0, -1]])], len),
        )
        for found, tree in zip(errors.values(), trees, strict=True):
            worst = min(measure(tree)[1], key=lambda lesion: lesion.minimum_mm, default=None)
            sizes_mm = (worst.minimum_mm, worst.length_mm) if worst else (np.inf, np.inf)
            found.append(tuple(np.abs(np.subtract(sizes_mm, (diameter_mm * (1 - share), length_mm)))))
    rows = [
        (name, len(found), int(np.isfinite(found)[:, 0].sum()), *(np.array(found) <= (0.2, 2)).sum(axis=0).tolist())
        for name, found in errors.items()
    ]
    table("Simulated stenoses", ("from", "made", "found", "diameter within 0.2 mm", "length within 2 mm"), rows)


def commands() -> None:
    """Ten times the vessels are ten trees side by side in a mask, and twigs on the one heart in centrelines."""
    usual, rows = Nodes.of(scenario(7).ct).tree(), []
    vessel = usual.only([0])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ends_mm = vessel.points_mm[np.linspace(0, 0.7 * len(vessel.points_mm), 3).astype(int)]
        np.savetxt("clicks.csv", ends_mm, delimiter=",", header="x,y,z", comments="")
        for size, side_mm in (("usual", 0.45), ("ten times the voxels", 0.2)):
            rows.append(_prepared(f"a mask, {size}", label_mask(usual, (side_mm,) * 3)))
            ct = contrast_ct(vessel, Scanner(spacing_mm=(side_mm,) * 3))
            rows.append(_prepared(f"a CT, {size}", ct, "--points", "clicks.csv"))
        rows.append(_prepared("a mask, ten times the vessels", label_mask(_repeated(usual), (0.45,) * 3)))
        for size, tree in (("usual", usual), ("ten times the vessels", overgrown(usual))):
            write_centrelines(tree.with_names([""] * len(tree.branches)), "lines.vtp")
            for words in (
                "prepare lines.vtp --out patient.vtp",
                "measure patient.vtp --plot diameters.png",
                "views patient.vtp --branch LAD",
                "views patient.vtp --bifurcation LM",
            ):
                rows.append((words, size, *command_cost(*words.split())[:2]))
    table("Each command, with its start", ("command", "input", "CPU s", "peak MB"), rows)


def _prepared(name: str, volume: Volume, *options: str) -> tuple[object, ...]:
    nibabel.Nifti1Image(volume.values, np.diag([-1, -1, 1, 1]) @ volume.lps_from_voxel).to_filename("scan.nii.gz")
    spent = command_cost("prepare", "scan.nii.gz", "--out", "patient.vtp", *options)
    return "prepare", f"{name}: {volume.values.size / 1e6:.0f} million voxels", *spent[:2]


def _repeated(tree: Tree) -> Tree:
    branches, step_mm = [], np.ptp(tree.points_mm, axis=0) + 10
    for place in list(product(range(3), range(2), range(2)))[:10]:
        first = len(branches)
        for branch in tree.branches:
            parent = branch.parent + first if branch.parent >= 0 else -1
            branches.append(replace(branch, points_mm=branch.points_mm + step_mm * place, parent=parent))
    return Tree(tuple(branches))


if __name__ == "__main__":
    main(masks, gaps, scans, lesions, commands)

"""Simulated hearts as the files that a hospital would have."""

from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np

from guidance.arrays import Floats
from guidance.formats.centrelines import write_centrelines
from guidance.formats.meshes import write_mesh
from guidance.geometry.mesh import Mesh
from guidance.geometry.tree import Tree
from simulators.hearts.beating import BeatingHeart
from simulators.hearts.scan import scan

PHASES = 10
RAS_FROM_LPS = np.diag([-1, -1, 1, 1])


def write_heart(heart: BeatingHeart, folder: Path, name: str, with_scan: bool) -> None:
    """hearts/NAME/, coronaries/NAME.vtp, those coronaries in each phase as beats/NAME/, and perhaps scans/NAME/."""
    cycle_mm, faces = heart.meshes(PHASES)
    for phase, points_mm in enumerate(cycle_mm):
        write_mesh(folder / "hearts" / name / f"{_label(phase)}.ply", Mesh(points_mm, faces))
    write_centrelines(tree := heart.coronaries(), folder / "coronaries" / f"{name}.vtp")
    moves_mm = heart.beat_mm(tree.points_mm, heart.scanned_phases(PHASES))
    for phase, move_mm in enumerate(moves_mm):
        parts = np.split(tree.points_mm + move_mm, np.cumsum([len(branch.points_mm) for branch in tree.branches]))
        moved = tuple(replace(branch, points_mm=part) for branch, part in zip(tree.branches, parts, strict=False))
        write_centrelines(Tree(moved), folder / "beats" / name / f"{_label(phase)}.vtp")
    if with_scan:
        volumes, lps_from_voxel = scan(heart, PHASES)
        for phase, values in enumerate(volumes):
            write_volume(folder / "scans" / name / f"{_label(phase)}.nii.gz", values, lps_from_voxel)


def write_atlas(heart: BeatingHeart, folder: Path, name: str) -> None:
    volumes, lps_from_voxel = scan(heart, phases=1)
    write_volume(folder / "atlases" / f"{name}.nii.gz", volumes[0], lps_from_voxel)
    cycle_mm, faces = heart.meshes(phases=1)
    write_mesh(folder / "atlases" / f"{name}.ply", Mesh(cycle_mm[0], faces))


def _label(phase: int) -> str:
    return f"phase-{100 * phase // PHASES:02}"


def write_volume(path: Path, values: Floats, lps_from_voxel: Floats) -> None:
    image = nibabel.Nifti1Image(values.round().astype(np.int16), RAS_FROM_LPS @ lps_from_voxel)
    image.header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)

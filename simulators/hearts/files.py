"""Simulated hearts as the files that a hospital would have."""

from pathlib import Path

import nibabel
import numpy as np

from guidance.arrays import Floats
from guidance.formats.centrelines import write_centrelines
from guidance.formats.meshes import write_mesh
from guidance.geometry.mesh import Mesh
from simulators.hearts.beating import BeatingHeart
from simulators.hearts.scan import scan

PHASES = 10
RAS_FROM_LPS = np.diag([-1, -1, 1, 1])


def write_heart(heart: BeatingHeart, folder: Path, name: str, with_scan: bool) -> None:
    """hearts/NAME/, coronaries/NAME.vtp and, with a scan, scans/NAME/."""
    cycle_mm, faces = heart.meshes(PHASES)
    for phase, points_mm in enumerate(cycle_mm):
        write_mesh(folder / "hearts" / name / f"{_label(phase)}.ply", Mesh(points_mm, faces))
    write_centrelines(heart.coronaries(), folder / "coronaries" / f"{name}.vtp")
    if with_scan:
        volumes, lps_from_voxel = scan(heart, PHASES)
        for phase, values in enumerate(volumes):
            _write_volume(folder / "scans" / name / f"{_label(phase)}.nii.gz", values, lps_from_voxel)


def write_atlas(heart: BeatingHeart, folder: Path, name: str) -> None:
    volumes, lps_from_voxel = scan(heart, phases=1)
    _write_volume(folder / "atlases" / f"{name}.nii.gz", volumes[0], lps_from_voxel)
    cycle_mm, faces = heart.meshes(phases=1)
    write_mesh(folder / "atlases" / f"{name}.ply", Mesh(cycle_mm[0], faces))


def _label(phase: int) -> str:
    return f"phase-{100 * phase // PHASES:02}"


def _write_volume(path: Path, values: Floats, lps_from_voxel: Floats) -> None:
    image = nibabel.Nifti1Image(values.round().astype(np.int16), RAS_FROM_LPS @ lps_from_voxel)
    image.header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)

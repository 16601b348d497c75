"""CT scans and label masks of every supported kind, as a `Volume` in LPS millimetres."""

from pathlib import Path

import numpy as np

from guidance.errors import Refusal
from guidance.formats.rasters import RASTER_SUFFIXES
from guidance.formats.reading import refusing
from guidance.formats.volumes.research import read_nifti, read_raster
from guidance.geometry.volume import Volume

NIFTI_SUFFIXES = (".nii", ".nii.gz")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *RASTER_SUFFIXES)


def read_volume(path: Path | str, *, labels: tuple[int, ...] = (1,)) -> Volume:
    """From NIfTI, NRRD, MetaImage or DICOM: a segmentation, a series' folder, or any one file of a series.

    Where a segmentation's segments overlap, `labels` are the ones that win.
    """
    path = Path(path)
    with refusing(path, "a volume"):
        if path.is_file() and not path.stat().st_size:
            raise Refusal("the file is empty")
        if path.name.lower().endswith(NIFTI_SUFFIXES):
            volume = read_nifti(path)
        elif path.suffix.lower() in RASTER_SUFFIXES:
            volume = read_raster(path, labels)
        else:
            from guidance.formats.volumes.series import read_dicom_volume

            volume = read_dicom_volume(path, labels)
        if volume.values.ndim != 3 or min(volume.values.shape) < 2 or volume.values.dtype.kind not in "biuf":
            size = " by ".join(map(str, volume.values.shape))
            raise Refusal(f"it holds {size} values of {volume.values.dtype.name}, which is not one 3D volume")
        spacing_mm = volume.spacing_mm
        if not np.isfinite(volume.lps_from_voxel).all() or not 0.02 <= spacing_mm.min() <= spacing_mm.max() <= 20:
            raise Refusal(
                f"its voxels are {' by '.join(f'{side:.3g}' for side in spacing_mm)} mm, which cannot be right"
            )
        if abs(np.linalg.det(volume.lps_from_voxel[:3, :3] / spacing_mm)) < 0.5:
            raise Refusal("the directions of its axes are not independent")
    return volume

"""Volumes in the formats of research tools: NIfTI, NRRD and MetaImage."""

import re
from pathlib import Path

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.rasters import Raster, check_size
from guidance.formats.reading import Report
from guidance.geometry.volume import Volume

LPS_FROM_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_IN = {"meter": 1000.0, "m": 1000.0, "cm": 10.0, "micron": 0.001, "um": 0.001}


def read_nifti(path: Path) -> Volume:
    import nibabel

    path.stat()
    image = nibabel.load(path, mmap=False)
    assert isinstance(image, nibabel.Nifti1Image)
    check_size(image.shape)
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise Refusal("it does not say how it lies in the patient (its qform and sform codes are both 0)")
    scale = MM_IN.get(image.header.get_xyzt_units()[0], 1.0)
    scaled = image.dataobj.slope != 1 or image.dataobj.inter != 0  # type: ignore[attr-defined]
    values = image.get_fdata(dtype=np.float32) if scaled else np.asanyarray(image.dataobj)
    if set(values.shape[3:]) == {1}:
        values = values.reshape(values.shape[:3])
    return Volume(_native(values), np.diag([scale] * 3 + [1]) @ LPS_FROM_RAS @ image.affine)


def read_raster(path: Path, labels: tuple[int, ...], report: Report) -> Volume:
    raster = Raster.open(path)
    check_size(raster.shape)
    if not raster.is_nrrd:
        return Volume(_native(raster.array()), _meta_placement(raster))
    placement = _nrrd_placement(raster, report)
    values, fields = _native(raster.array()), raster.fields
    segments = [found[1] for key in fields if (found := re.fullmatch(r"(Segment\d+)_Name", key))]
    stored = [int(fields.get(f"{segment}_LabelValue", 1)) for segment in segments]
    if values.ndim == 4 and segments:  # Slicer keeps overlapping segments in layers, each with its own labels
        layers, values = values, np.zeros(values.shape[1:], np.uint8)
        for index in sorted(range(len(segments)), key=lambda index: index + 1 in labels):
            values[layers[int(fields.get(f"{segments[index]}_Layer", index))] == stored[index]] = index + 1
        stored = list(range(1, len(segments) + 1))
    elif values.ndim == 4 and 1 in (values.shape[0], values.shape[3]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    names = {label: fields[f"{segment}_Name"] for label, segment in zip(stored, segments, strict=True)}
    return Volume(values, placement, label_names=names)


def _native(values: np.ndarray) -> np.ndarray:
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _placement(directions: Floats, origin: Floats) -> Floats:
    """From a row for each axis."""
    if directions.shape != (3, 3):
        raise Refusal(f"it has {len(directions)} axes in space, so is not one 3D volume")
    return np.r_[np.c_[directions.T, origin], [[0, 0, 0, 1]]]


def _meta_placement(raster: Raster) -> Floats:
    """MetaImage is LPS. As in ITK, AnatomicalOrientation only repeats what the matrix says."""

    def stated(*keys: str, default: str) -> Floats:
        return np.array(next((raster.fields[key] for key in keys if key in raster.fields), default).split(), float)

    spacing = stated("ElementSpacing", "ElementSize", default="")
    if not len(spacing):
        raise Refusal("it does not give the size of its voxels (ElementSpacing)")
    if len(raster.shape) != 3:
        raise Refusal(f"its size is {' by '.join(map(str, raster.shape))}, which is not one 3D volume")
    directions = stated("TransformMatrix", "Rotation", "Orientation", default="1 0 0 0 1 0 0 0 1").reshape(3, 3)
    return _placement(directions * spacing[:, None], stated("Offset", "Position", "Origin", default="0 0 0"))


def _nrrd_placement(raster: Raster, report: Report) -> Floats:
    fields = raster.fields
    if "space directions" in fields:
        rows = [row for row in fields["space directions"] if row is not None and np.isfinite(row).all()]
    elif "spacings" in fields:
        rows = list(np.diag(fields["spacings"][np.isfinite(fields["spacings"])]))
    else:
        raise Refusal("it does not give the size of its voxels (space directions)")
    space = fields.get("space", "").lower()
    letters = "".join(word[0] for word in space.split("-")) if "-" in space else space
    if letters[:3] not in ("lps", "ras", "las"):
        report("it does not name its axes, so they are taken as LPS")
        letters = "lps"
    scale = MM_IN.get(next(iter(fields.get("space units", [])), "mm"), 1.0)
    signs = [-scale if letter in "ra" else scale for letter in letters[:3]]
    return np.diag([*signs, 1]) @ _placement(np.array(rows, float), fields.get("space origin", np.zeros(3)))

"""Volumes in the formats of research tools: NIfTI, NRRD and MetaImage."""

import re
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.expansion import inflating
from guidance.formats.rasters import NRRD_SUFFIXES, Raster, check_size
from guidance.formats.space import MM_IN, length_unit, lps_signs, voxel_placement
from guidance.geometry.volume import Volume

SAME_PLACE_MM = 1.0  # a qform's rotation is rounded, which moves a corner by some tenths
# MetaImage names the side from which each axis starts.
STARTS = {"R": (1, 0, 0), "L": (-1, 0, 0), "A": (0, 1, 0), "P": (0, -1, 0), "I": (0, 0, 1), "S": (0, 0, -1)}


def read_nifti(path: Path) -> Volume:
    """nibabel is given the header alone: it would take memory for whatever that claims."""
    from nibabel import Nifti1Header, Nifti2Header

    with path.open("rb") as file:
        packed = file.peek(1).startswith(b"\x1f")
        start = (inflating(file) if packed else file).read(Nifti2Header.sizeof_hdr)
    kind = Nifti2Header if start[4:7] == b"n+2" else Nifti1Header
    header: Any = kind(start[: kind.sizeof_hdr])
    if header["magic"] != kind.single_magic:
        raise Refusal("it is the header of a NIfTI pair; save it as one .nii")
    shape, offset = header.get_data_shape(), max(header.get_data_offset(), kind.single_vox_offset)
    check_size(shape)
    shape = shape[:3] if set(shape[3:]) == {1} else shape
    if (dtype := header.get_data_dtype()).kind not in "iuf":
        raise Refusal(f"its values are {header.get_value_label('datatype')}, not plain numbers")
    scale = MM_IN[length_unit(header.get_xyzt_units()[0].replace("unknown", "mm"))]
    placement = np.diag([*scale * lps_signs("ras"), 1]) @ _nifti_affine(header, SAME_PLACE_MM / scale)
    if packed:
        raster = Raster({}, shape, dtype, path, 0, "deflate", unpacked_offset=offset)
    else:
        raster = Raster({}, shape, dtype, path, offset, "raw")
    return Volume(_scaled(raster, *header.get_slope_inter()), placement)


def _nifti_affine(header: Any, tolerance: float) -> Floats:
    if not (header["sform_code"] or header["qform_code"]):
        raise Refusal("it does not say how it lies in the patient (its qform and sform codes are both 0)")
    if header["sform_code"] and header["qform_code"] and np.linalg.det(header.get_sform()):
        squared = header.copy()
        squared.set_qform(header.get_sform())  # a qform cannot hold the shear of a tilted gantry
        corners = np.array(list(product(*((0, side - 1) for side in (*header.get_data_shape(), 1, 1)[:3]), [1])))
        if (gap := np.linalg.norm(corners @ (squared.get_qform() - header.get_qform()).T, axis=1).max()) > tolerance:
            mirrored = np.linalg.det(header.get_sform()) * np.linalg.det(header.get_qform()) < 0
            raise Refusal(
                f"its qform and sform disagree by {gap * SAME_PLACE_MM / tolerance:.0f} mm"
                f"{', and one is the mirror image of the other' * bool(mirrored)}; set the wrong one's code to 0"
            )
    return header.get_best_affine()


def _scaled(raster: Raster, slope: float | None, intercept: float | None) -> np.ndarray:
    if slope in (None, 1) and not intercept:
        return raster.array()
    values = raster.array(np.dtype(np.float32))
    values *= slope or 1
    values += intercept or 0
    return values


def read_raster(path: Path, labels: tuple[int, ...]) -> Volume:
    raster = Raster.open(path)
    check_size(raster.shape)
    fields = raster.fields
    if path.suffix.lower() not in NRRD_SUFFIXES:
        placement = _meta_placement(raster)
        slope, offset = (float(fields.get(f"ElementToIntensityFunction{key}", 0)) for key in ("Slope", "Offset"))
        return Volume(_scaled(raster, slope or 1, offset), placement)
    placement, values = _nrrd_placement(raster), raster.array()
    segments = [found[1] for key in fields if (found := re.fullmatch(r"(Segment\d+)_Name", key))]
    stored = [int(fields.get(f"{segment}_LabelValue", 1)) for segment in segments]
    if values.ndim == 4 and segments:  # Slicer keeps overlapping segments in layers, each with its own labels
        layers, values = values, np.zeros(values.shape[1:], np.min_scalar_type(len(segments)))
        for index in sorted(range(len(segments)), key=lambda index: index + 1 in labels):
            values[layers[int(fields.get(f"{segments[index]}_Layer", index))] == stored[index]] = index + 1
        stored = list(range(1, len(segments) + 1))
    elif values.ndim == 4 and 1 in (values.shape[0], values.shape[3]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    names = {label: fields[f"{segment}_Name"] for label, segment in zip(stored, segments, strict=True)}
    return Volume(values, placement, label_names=names)


def _meta_placement(raster: Raster) -> Floats:
    """MetaImage is LPS."""

    def stated(*keys: str, default: str) -> Floats:
        return np.array(next((raster.fields[key] for key in keys if key in raster.fields), default).split(), float)

    spacing = stated("ElementSpacing", "ElementSize", default="")
    if not len(spacing):
        raise Refusal("it does not give the size of its voxels (ElementSpacing)")
    if len(raster.shape) != 3:
        raise Refusal(f"its size is {' by '.join(map(str, raster.shape))}, which is not one 3D volume")
    directions = stated("TransformMatrix", "Rotation", "Orientation", default="1 0 0 0 1 0 0 0 1").reshape(3, 3)
    letters = raster.fields.get("AnatomicalOrientation", "").upper()
    if (
        re.fullmatch("[RLAPIS]{3}", letters)
        and (directions * [STARTS[letter] for letter in letters]).sum(1).min() < 0.3
    ):
        raise Refusal(
            f"its AnatomicalOrientation of {letters} and its TransformMatrix disagree, where RAI is the identity; "
            "remove the wrong one"
        )
    units = raster.fields.get("DistanceUnits", "?")
    scale = 1.0 if units == "?" else MM_IN[length_unit(units)]
    origin = stated("Offset", "Position", "Origin", default="0 0 0")
    return voxel_placement(scale * directions * spacing[:, None], scale * origin)


def _nrrd_placement(raster: Raster) -> Floats:
    fields = raster.fields
    if "space directions" not in fields:
        raise Refusal("it does not say how its voxels lie in the patient (space directions)")
    rows = [row for row in fields["space directions"] if row is not None and np.isfinite(row).all()]
    space = fields.get("space", "").lower()
    letters = ("".join(word[:1] for word in space.split("-")) if "-" in space else space)[:3]
    if letters not in ("lps", "ras", "las"):
        raise Refusal(
            f"it does not name the patient's axes (its space is {space or 'missing'}); "
            "if they are LPS, its header needs the line `space: left-posterior-superior`"
        )
    scales = [MM_IN[length_unit(units or "mm")] for units in fields.get("space units", ["mm"] * 3)]
    signs = [-scale if letter in "ra" else scale for letter, scale in zip(letters, scales, strict=False)]
    return np.diag([*signs, 1]) @ voxel_placement(np.array(rows, float), fields.get("space origin", np.zeros(3)))

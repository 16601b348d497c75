"""Volumes in DICOM: a series of CT slices, an enhanced CT, or a segmentation."""

from collections import defaultdict
from math import prod
from pathlib import Path

import numpy as np
from pydicom.pixels import apply_modality_lut

from guidance.arrays import Floats, Ints, Pixels
from guidance.errors import Refusal
from guidance.formats.dicom import VOLUME_MODALITIES, DicomFile, is_dicom, listed_files, number, words
from guidance.formats.expansion import check_unpacked
from guidance.formats.patient_id import hash_id, normal_id
from guidance.formats.rasters import check_size
from guidance.formats.reading import refusing, visible_files
from guidance.formats.space import voxel_placement
from guidance.geometry.volume import Volume

MIN_SLICES = 4
AIR_HU = -1024


def read_dicom_volume(path: Path, labels: tuple[int, ...]) -> Volume:
    files = _series(path)
    first = files[0]
    if len(ids := {normal_id(file.value("PatientID")) for file in files}) > 1:
        raise Refusal("its slices have different patient IDs")
    segmentation = first.modality == "SEG"
    check_size((first.header.Columns, first.header.Rows, 1 if segmentation else sum(file.count for file in files)))
    for file in files:
        file.check_whole()
    placement, slices = _stacked(files, sparse=segmentation)
    shape = first.header.Columns, first.header.Rows, int(slices.max()) + 1
    check_size(shape)
    check_unpacked(2 * prod(shape), sum(file.path.stat().st_size for file in files))
    values = _segments(first, shape, slices, labels) if segmentation else _intensities(files, shape, slices)
    names = {
        int(item.SegmentNumber): str(item.get("SegmentLabel", "")) for item in first.value("SegmentSequence") or []
    }
    patient_id = ids.pop()
    return Volume(values, placement, hash_id(patient_id) if patient_id else None, names)


def _series(path: Path) -> list[DicomFile]:
    """The files of the one volume that `path` names."""
    chosen = None
    if path.is_dir():
        paths = visible_files(path, "**/*")
    elif not is_dicom(path):
        raise Refusal("it is not NIfTI, NRRD, MetaImage or DICOM")
    elif (chosen := DicomFile.open(path)).is_directory:
        paths, chosen = listed_files(chosen), None
    elif chosen.modality not in VOLUME_MODALITIES:
        raise Refusal(f"it is DICOM {chosen.modality or 'with no modality'}, not a CT or a segmentation")
    elif chosen.count > 1 or chosen.modality == "SEG":
        return [chosen]
    else:
        paths = visible_files(path.parent)

    series: dict[object, dict[object, DicomFile]] = defaultdict(dict)
    for file in map(DicomFile.open, filter(is_dicom, paths)):
        if file.modality in VOLUME_MODALITIES and "LOCALIZER" not in file.words("ImageType"):
            series[_series_key(file)][file.value("SOPInstanceUID") or file.path] = file  # a copied file counts once
    found = [
        list(files.values())
        for key, files in series.items()
        if sum(file.count for file in files.values()) >= MIN_SLICES and (not chosen or key == _series_key(chosen))
    ]
    if not found:
        raise Refusal(f"there is no CT series of {MIN_SLICES} or more slices here")
    if len(found) > 1:
        listed = "; ".join(
            f"{files[0].path} ({files[0].value('SeriesDescription') or 'unnamed'})" for files in found[:6]
        )
        raise Refusal(f"it holds {len(found)} volumes; name any file of the one you want: {listed}")
    return found[0]


def _series_key(file: DicomFile) -> object:
    return file.value("SeriesInstanceUID"), file.number("NominalPercentageOfCardiacPhase")


def _stacked(files: list[DicomFile], sparse: bool) -> tuple[Floats, Ints]:
    """Where the volume lies, and which slice each frame is. A segmentation may repeat slices, and omit empty ones."""
    frames = [(file, frame) for file in files for frame in range(file.count)]

    def stated(keyword: str, group: str, size: int) -> Floats:
        values = [file.numbers(keyword, group, frame) for file, frame in frames]
        if any(len(value) != size for value in values):
            raise Refusal(f"a slice has no {keyword}, so cannot be placed in the patient")
        return np.array(values)

    positions = stated("ImagePositionPatient", "PlanePositionSequence", 3)
    planes = stated("ImageOrientationPatient", "PlaneOrientationSequence", 6)
    pitches = stated("PixelSpacing", "PixelMeasuresSequence", 2)
    sizes = {(file.header.Rows, file.header.Columns) for file in files}
    if len(sizes) > 1 or np.ptp(np.c_[planes, pitches], axis=0).max() > 1e-3:
        raise Refusal("its slices differ in orientation, size or pixel size")
    across, down = axes = planes[0].reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=0.01) or pitches.min() <= 0:
        raise Refusal("its ImageOrientationPatient is not two square unit vectors, or its PixelSpacing is not positive")
    heights = positions @ np.cross(across, down)
    steps = np.diff(np.sort(heights))
    if not sparse and (steps < 0.01).any():
        raise Refusal("it has several slices at one position, as a series of many phases does; export one phase")
    if not (steps >= 0.01).any():
        raise Refusal("it has only one slice")
    usual_mm = float(np.median(steps[steps >= 0.01]))
    if sparse:
        usual_mm = steps[steps >= 0.01].min()
        between_mm = abs(files[0].number("SpacingBetweenSlices", "PixelMeasuresSequence") or usual_mm)
        usual_mm = between_mm if between_mm < 0.6 * usual_mm else usual_mm
    counts = np.rint(steps / usual_mm).astype(int)  # step by step, because positions are rounded
    slices = np.r_[0, np.cumsum(counts)][np.argsort(np.argsort(heights))]
    low = positions[heights.argmin()]
    step = (positions[heights.argmax()] - low) / slices.max()  # not along the normal if the gantry was tilted
    if (not sparse and (counts != 1).any()) or np.abs(low + slices[:, None] * step - positions).max() > 0.2 * usual_mm:
        raise Refusal(
            f"its slices are {usual_mm:.3g} mm apart but have a gap of {steps.max():.3g} mm; some are missing"
        )
    return voxel_placement(np.array([across * pitches[0, 1], down * pitches[0, 0], step]), low), slices


def _intensities(files: list[DicomFile], shape: tuple[int, int, int], slices: Ints) -> np.ndarray:
    values, order = np.empty(shape, np.int16, order="F"), iter(slices)
    for file in files:
        with refusing(file.path, "DICOM"):
            for frame, pixels in zip(range(file.count), file.frames(), strict=True):
                values[..., next(order)] = _hounsfield(file, frame, pixels).T
    return values


def _hounsfield(file: DicomFile, frame: int, pixels: Pixels) -> Floats:
    slope, intercept, units = (
        file.value(f"Rescale{name}", "PixelValueTransformationSequence", frame)
        for name in ("Slope", "Intercept", "Type")
    )
    if file.modality == "CT" and words(units)[:1] not in ([], ["HU"], ["US"]):  # US is "unspecified"
        raise Refusal(f"its RescaleType is {units}; its values must be Hounsfield units")
    if file.value("ModalityLUTSequence"):
        values = apply_modality_lut(pixels, file.header).astype(np.float32)
    elif intercept is None and file.modality == "CT" and pixels.dtype.kind == "u":
        raise Refusal("it has no RescaleIntercept, so its values are not Hounsfield units")
    else:
        values = pixels * np.float32(number(slope) or 1) + np.float32(number(intercept) or 0)
    # What lies outside the scanner's circle may be filled with any value, even a bright one.
    if len(padding := np.r_[file.numbers("PixelPaddingValue"), file.numbers("PixelPaddingRangeLimit")]):
        values[(padding.min() <= pixels) & (pixels <= padding.max())] = AIR_HU
    return np.rint(values).clip(-32768, 32767)


def _segments(file: DicomFile, shape: tuple[int, int, int], slices: Ints, labels: tuple[int, ...]) -> np.ndarray:
    values = np.zeros(shape, np.uint16, order="F")
    kind = file.value("SegmentationType")
    least = (file.value("MaximumFractionalValue") or 255) / 2 if kind == "FRACTIONAL" else 1
    for frame, pixels in zip(range(file.count), file.frames(), strict=True):
        plane = values[..., slices[frame]]
        if kind == "LABELMAP":
            plane[:] = pixels.T
            continue
        segment = int(file.value("ReferencedSegmentNumber", "SegmentIdentificationSequence", frame) or 1)
        plane[(least <= pixels.T) & ((plane == 0) | (segment in labels))] = segment
    return values

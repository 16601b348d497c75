"""C-arm geometry from the header of an XA, Enhanced XA or RF file."""

from typing import Any

import numpy as np
from pydantic import ValidationError

from guidance.errors import first_fault
from guidance.formats.dicom import DicomFile, numbers
from guidance.formats.runs.run import UnsureLayout
from guidance.formats.runs.xa_layout import FIELD, Layouts, patient_position
from guidance.geometry.carm import Geometry

ANGLES = {"primary_deg": "PositionerPrimaryAngle", "secondary_deg": "PositionerSecondaryAngle"}
PIXELS = "FramePixelDataPropertiesSequence"
MOST_TILT_DEG = 5.0  # which foreshortens the picture by 0.4%


def read_geometries(file: DicomFile, notes: list[str]) -> tuple[list[Geometry], UnsureLayout | None]:
    """One for each frame, or one for all. What the user should know is added to `notes`."""
    enhanced = "PerFrameFunctionalGroupsSequence" in file.header
    frames = [_stated(file, frame, notes) for frame in range(file.count if enhanced else 1)]
    if not enhanced:
        frames = _rotating(file, frames[0], notes)
    layouts = Layouts(file, notes)
    geometries = [_believable(values | layouts.of(frame, values), notes) for frame, values in enumerate(frames)]

    if file.words("TableMotion") == ["DYNAMIC"]:
        notes.append("the table moves during the run; that is followed from the images, not taken from the header")
    spacing = file.numbers("PixelSpacing", "PixelMeasuresSequence")
    if (used := geometries[0].pixel_mm) and len(spacing) and not np.allclose(spacing[::-1], used):
        notes.append(
            f"using ImagerPixelSpacing ({used[0]:g} mm, at the detector), not the calibrated PixelSpacing "
            f"({spacing[-1]:g} mm)"
        )
    geometries = geometries if len(set(geometries)) > 1 else geometries[:1]
    if not layouts.doubt:
        return geometries, None
    withheld = [geometry.model_copy(update=dict.fromkeys(ANGLES)) for geometry in geometries]
    return withheld, UnsureLayout(layouts.doubt, geometries)


def geometry_hints(file: DicomFile, geometry: Geometry) -> list[str]:
    """Estimates of missing values. They are too often wrong to use unasked, but help a user who has nothing else."""
    hints = []
    if geometry.pixel_mm is None:
        if spacing := file.number("PixelSpacing", "PixelMeasuresSequence"):
            hints.append(f"its PixelSpacing of {spacing:g} mm may be calibrated to the patient, not the detector")
        for keyword in ("FieldOfViewDimensions", "IntensifierSize"):
            if size_mm := file.number(keyword):
                hints.append(f"its {keyword} of {size_mm:g} mm suggests pixel_mm near {size_mm / file.header.Rows:.3f}")
                break
        if len(aspect := file.numbers("PixelAspectRatio")) == 2 and aspect[0] != aspect[1]:
            hints.append(f"its PixelAspectRatio makes pixels {aspect[0]:g} high to {aspect[1]:g} wide")
    factor = file.number("EstimatedRadiographicMagnificationFactor")
    if geometry.source_isocentre_mm is None and geometry.source_detector_mm and factor:
        hints.append(f"its magnification suggests source_isocentre_mm near {geometry.source_detector_mm / factor:.0f}")
    return hints


def _stated(file: DicomFile, frame: int, notes: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {
        key: file.number(keyword, "PositionerPositionSequence", frame) for key, keyword in ANGLES.items()
    }
    for keyword in ("DetectorPrimaryAngle", "DetectorSecondaryAngle"):
        if abs(tilt_deg := file.number(keyword) or 0) > MOST_TILT_DEG:
            _note(notes, f"ignoring its angles: its {keyword} of {tilt_deg:g}° means a tilted detector")
            values = dict.fromkeys(ANGLES)
    for key, keyword in (
        ("source_detector_mm", "DistanceSourceToDetector"),
        ("source_isocentre_mm", "DistanceSourceToPatient"),
        ("source_isocentre_mm", "DistanceSourceToIsocenter"),
    ):
        values[key] = file.number(keyword, "XRayGeometrySequence", frame) or values.get(key)  # 0 is "unknown"
    spacing = file.numbers("ImagerPixelSpacing", PIXELS, frame).tolist()
    if spacing and all(spacing) and (factor := _resampling(file, frame, spacing)):
        _note(notes, f"ignoring its ImagerPixelSpacing, since its FieldOfViewDimensions need {factor:g} times that")
    elif spacing and all(spacing):
        values["pixel_mm"] = spacing[-1], spacing[0]  # DICOM gives the rows' pitch first
    values["patient_position"] = patient_position(file)
    return values


def _resampling(file: DicomFile, frame: int, spacing_mm: list[float]) -> float | None:
    """An export that halves the pictures may leave their spacing as it was. Other ratios are crops or diagonals."""
    field_mm = numbers(file.value("FieldOfViewDimensionsInFloat", FIELD, frame) or file.value("FieldOfViewDimensions"))
    if len(field_mm) != 2 or len(spacing_mm) != 2:
        return None
    ratios = field_mm / spacing_mm / [file.header.Rows, file.header.Columns]
    return next((factor for factor in (0.5, 2, 4) if np.allclose(ratios, factor, rtol=0.02)), None)


def _rotating(file: DicomFile, first: dict[str, Any], notes: list[str]) -> list[dict[str, Any]]:
    """An increment is the mean change a frame, or each frame's offset from the stated angle (PS3.3 C.8.7.5.1.3)."""
    increments = {key: file.numbers(f"{keyword}Increment") for key, keyword in ANGLES.items()}
    motion = file.words("PositionerMotion")
    if motion != ["DYNAMIC"] and not any(offsets.any() for offsets in increments.values()):
        return [first]
    if motion == ["STATIC"] and any(map(first.get, ANGLES)) and all(len(set(own)) < 2 for own in increments.values()):
        return [first]  # some systems repeat the angles there
    frames = [dict(first) for _ in range(file.count)]
    for key, stated in increments.items():
        offsets = stated if len(stated) > 1 or file.count == 1 else stated.sum() * np.arange(file.count)
        offsets = offsets if len(offsets) else np.zeros(1)
        if first[key] is None:
            continue
        if len(offsets) != file.count or not any(map(len, increments.values())):
            cause = "does not have a value for each frame, and the C-arm moves"
        elif motion == ["STATIC"] and np.ptp(offsets) > 1:
            cause = "varies, and its PositionerMotion is STATIC"
        elif min(abs(first[key]), abs(offsets[0])) > 1 > abs(first[key] - offsets[0]):
            cause = "starts at that angle, so may hold angles and not offsets"
        else:
            for values, offset in zip(frames, offsets.tolist(), strict=True):
                values[key] += offset
            continue
        notes.append(f"ignoring its {key}: {ANGLES[key]}Increment {cause}")
        for values in frames:
            values[key] = None
    return frames


def _believable(values: dict[str, Any], notes: list[str]) -> Geometry:
    """A value that no C-arm could have counts as missing, so that `--geometry` can supply it."""
    if values["primary_deg"] is not None and 180 < abs(values["primary_deg"]) <= 360:
        values["primary_deg"] = (values["primary_deg"] + 180) % 360 - 180
    while True:
        try:
            geometry = Geometry.model_validate(values)
            break
        except ValidationError as error:
            key = str(first_fault(error)[0][0])
            _note(notes, f"ignoring its {key} of {values.pop(key)}, which is out of range")
    if (geometry.source_isocentre_mm or 0) >= (geometry.source_detector_mm or np.inf):
        _note(notes, "ignoring its source_isocentre_mm, which is not less than source_detector_mm")
        return geometry.model_copy(update={"source_isocentre_mm": None})
    return geometry


def _note(notes: list[str], note: str) -> None:
    if not any(other.split(" of ")[0] == note.split(" of ")[0] for other in notes):
        notes.append(note)

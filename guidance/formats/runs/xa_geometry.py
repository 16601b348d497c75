"""C-arm geometry from the header of an XA, Enhanced XA or RF file."""

from itertools import product
from typing import Any

import numpy as np
from pydantic import ValidationError

from guidance.arrays import Floats
from guidance.errors import first_fault
from guidance.formats.dicom import DicomFile, number, numbers, words
from guidance.geometry.carm import Geometry

LETTERS = {"L": (1, 0, 0), "R": (-1, 0, 0), "P": (0, 1, 0), "A": (0, -1, 0), "H": (0, 0, 1), "F": (0, 0, -1)}
ANGLES = {"primary_deg": "PositionerPrimaryAngle", "secondary_deg": "PositionerSecondaryAngle"}
PIXELS = "FramePixelDataPropertiesSequence"


def read_geometries(file: DicomFile, notes: list[str]) -> list[Geometry]:
    """One for each frame, or one for all. What the user should know is added to `notes`."""
    enhanced = "PerFrameFunctionalGroupsSequence" in file.header
    frames = [_stated(file, frame) for frame in range(file.count if enhanced else 1)]
    layout = _layout(file, frames[0], notes)
    if not enhanced and words(file.value("PositionerMotion")) == ["DYNAMIC"]:
        frames = _rotating(file, frames[0], notes)
    geometries = [_believable(values | layout, notes) for values in frames]

    if words(file.value("TableMotion")) == ["DYNAMIC"]:
        notes.append("the table moves during the run; that is followed from the images, not taken from the header")
    spacing = numbers(file.value("PixelSpacing", "PixelMeasuresSequence"))
    if (used := geometries[0].pixel_mm) and len(spacing) and not np.allclose(spacing[::-1], used):
        notes.append(
            f"using ImagerPixelSpacing ({used[0]:g} mm, at the detector), not the calibrated PixelSpacing "
            f"({spacing[-1]:g} mm)"
        )
    return geometries if len(set(geometries)) > 1 else geometries[:1]


def geometry_hints(file: DicomFile, geometry: Geometry) -> list[str]:
    """Estimates of missing values. They are too often wrong to use unasked, but help a user who has nothing else."""
    hints = []
    if geometry.pixel_mm is None:
        if spacing := number(file.value("PixelSpacing", "PixelMeasuresSequence")):
            hints.append(f"its PixelSpacing of {spacing:g} mm may be calibrated to the patient, not the detector")
        for keyword in ("FieldOfViewDimensions", "IntensifierSize"):
            if size_mm := number(file.value(keyword)):
                hints.append(f"its {keyword} of {size_mm:g} mm suggests pixel_mm near {size_mm / file.header.Rows:.3f}")
                break
    factor = number(file.value("EstimatedRadiographicMagnificationFactor"))
    if geometry.source_isocentre_mm is None and geometry.source_detector_mm and factor:
        hints.append(f"its magnification suggests source_isocentre_mm near {geometry.source_detector_mm / factor:.0f}")
    return hints


def _stated(file: DicomFile, frame: int) -> dict[str, Any]:
    values: dict[str, Any] = {
        key: number(file.value(keyword, "PositionerPositionSequence", frame)) for key, keyword in ANGLES.items()
    }
    for key, keyword in (
        ("source_detector_mm", "DistanceSourceToDetector"),
        ("source_isocentre_mm", "DistanceSourceToPatient"),
        ("source_isocentre_mm", "DistanceSourceToIsocenter"),
    ):
        values[key] = number(file.value(keyword, "XRayGeometrySequence", frame)) or values.get(key)  # 0 is "unknown"
    spacing = numbers(file.value("ImagerPixelSpacing", PIXELS, frame)).tolist()
    if spacing and all(spacing):
        values["pixel_mm"] = spacing[-1], spacing[0]  # DICOM gives the rows' pitch first
    values["patient_position"] = next(iter(words(file.value("PatientPosition"))), None)
    return values


def _rotating(file: DicomFile, first: dict[str, Any], notes: list[str]) -> list[dict[str, Any]]:
    """An increment is either the mean change a frame, or each frame's offset from the first angle."""
    frames = [dict(first) for _ in range(file.count)]
    increments = {key: numbers(file.value(f"{keyword}Increment")) for key, keyword in ANGLES.items()}
    unknown = not any(map(len, increments.values()))
    for key, offsets in increments.items():
        if len(offsets) <= 1:
            offsets = offsets.sum() * np.arange(file.count)
        if first[key] is not None and (unknown or len(offsets) < file.count):
            notes.append(f"the C-arm moves during the run, but {ANGLES[key]}Increment does not cover every frame")
            first[key] = None
        for frame, values in enumerate(frames):
            values[key] = None if first[key] is None else first[key] + float(offsets[frame])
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


def _layout(file: DicomFile, first: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """How the stored picture is turned and flipped from the usual one, in which the head is up."""
    stated = words(file.value("PatientOrientation", "PatientOrientationInFrameSequence"))
    if len(stated) == 2 and all(word and set(word) <= set(LETTERS) for word in stated):
        source = f"PatientOrientation is {'/'.join(stated)}"
        turn_deg, flip = _best_layout(stated, first["primary_deg"] or 0, first["secondary_deg"] or 0)
    else:
        source = "its field of view is rotated or flipped"
        turn_deg = number(file.value("FieldOfViewRotation", "FieldOfViewSequence")) or 0
        flip = words(file.value("FieldOfViewHorizontalFlip", "FieldOfViewSequence")) == ["YES"]
        if not turn_deg and not flip and first["patient_position"] not in (None, "HFS"):
            notes.append(
                f"the patient lies {first['patient_position']} and PatientOrientation is not given: taking the picture "
                "as shown head up; if it is not, give rotation_deg or flip_columns in --geometry"
            )
    if not turn_deg and not flip:
        return {}
    notes.append(f"{source}: taking the picture as turned {turn_deg:g}° clockwise{' and mirrored' * flip}")
    return {"rotation_deg": turn_deg, "flip_columns": flip}


def _best_layout(stated: list[str], primary_deg: float, secondary_deg: float) -> tuple[float, bool]:
    """The quarter turn and flip under which columns and rows advance as the letters say."""
    wanted = np.array([sum(np.array(LETTERS[letter]) / 2**i for i, letter in enumerate(word)) for word in stated])
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)

    def agreement(layout: tuple[float, bool]) -> float:
        view = Geometry.model_construct(
            primary_deg=primary_deg,
            secondary_deg=secondary_deg,
            source_detector_mm=1000,
            source_isocentre_mm=750,
            pixel_mm=(1, 1),
            rotation_deg=layout[0],
            flip_columns=layout[1],
        )
        axes: Floats = view.camera(1, 1).jacobian(np.zeros((1, 3)))[0]
        # Some systems write L/F at any angle, which says nothing near lateral: the usual layout wins a near tie.
        return float((axes * wanted).sum() * 0.75 + (0.6 if layout == (0, False) else 0))

    return max(product((0.0, 90.0, 180.0, 270.0), (False, True)), key=agreement)

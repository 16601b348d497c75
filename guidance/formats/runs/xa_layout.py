"""How a stored X-ray picture is turned, flipped and cut from the usual one, in which the head is up."""

from itertools import product
from typing import Any

import numpy as np

from guidance.arrays import Floats
from guidance.formats.dicom import DicomFile, words
from guidance.geometry.carm import Geometry

LETTERS = {"L": (1, 0, 0), "R": (-1, 0, 0), "P": (0, 1, 0), "A": (0, -1, 0), "H": (0, 0, 1), "F": (0, 0, -1)}
FIELD = "FieldOfViewSequence"
# SNOMED's codes, new and old, for the two halves of a PatientPosition.
POSITION_CODES = {"102540008": "HF", "F-10470": "HF", "102541007": "FF", "F-10480": "FF"}
POSITION_CODES |= {"40199007": "S", "F-10340": "S", "1240000": "P", "F-10310": "P"}
POSITION_CODES |= {"102535000": "DR", "F-10317": "DR", "102536004": "DL", "F-10319": "DL"}

Layout = tuple[float, bool]  # a clockwise turn, and then whether the columns are flipped
USUAL: Layout = (0.0, False)


def patient_position(file: DicomFile) -> str | None:
    """Such as HFS. An enhanced file gives it as codes."""
    if stated := file.words("PatientPosition"):
        return stated[0]
    lying = file.value("PatientOrientationCodeSequence") or [{}]
    halves = file.value("PatientGantryRelationshipCodeSequence"), lying[0].get("PatientOrientationModifierCodeSequence")
    letters = [POSITION_CODES.get(items[0].get("CodeValue"), "") if items else "" for items in halves]
    return "".join(letters) if all(letters) else None


class Layouts:
    """The geometry keys for each frame in turn. `doubt` says why, if the file leaves a layout open."""

    def __init__(self, file: DicomFile, notes: list[str]) -> None:
        self._file, self._notes = file, notes
        self._said: object = None
        self._layout = USUAL
        self.doubt: str | None = None

    def of(self, frame: int, values: dict[str, Any]) -> dict[str, Any]:
        """`values` are the frame's other keys, with its own angles."""
        file = self._file
        letters = file.words("PatientOrientation", "PatientOrientationInFrameSequence", frame)
        turn_deg = file.number("FieldOfViewRotation", FIELD, frame)
        flip = file.words("FieldOfViewHorizontalFlip", FIELD, frame)
        field = None if turn_deg is None and not flip else ((turn_deg or 0) % 360, flip == ["YES"])
        # Letters that stay the same while the C-arm turns describe the frame at which they were first given.
        if (letters, field) != self._said:
            self._said, self._layout = (letters, field), self._judged(letters, field, values)
        spin_deg = file.number("PositionerIsocenterDetectorRotationAngle", "IsocenterReferenceSystemSequence", frame)
        if spin_deg and 2 < spin_deg % (step_deg := 90 if _are_directions(letters) else 360) < step_deg - 2:
            self.doubt = f"its PositionerIsocenterDetectorRotationAngle is {spin_deg:g}°"
        found = {} if self._layout == USUAL else {"rotation_deg": self._layout[0], "flip_columns": self._layout[1]}
        return found | {"centre_px": _centre_px(file, frame, field or USUAL, values.get("pixel_mm"))}

    def _judged(self, letters: list[str], field: Layout | None, values: dict[str, Any]) -> Layout:
        position = values["patient_position"]
        if letters and words(self._file.value("AnatomicalOrientationType")) == ["QUADRUPED"]:
            self.doubt = "its PatientOrientation is that of a QUADRUPED"
        elif _are_directions(letters):
            layout = _best_layout(letters, values["primary_deg"] or 0, values["secondary_deg"] or 0)
            return self._noted(layout, f"PatientOrientation is {'/'.join(letters)}")
        # The field of view is turned against the detector (PS3.3 C.8.19.6.2), which is mounted to show a patient who
        # lies head first and supine in the usual way. For one who lies otherwise, systems differ in what they turn.
        elif field and position == "HFS":
            return self._noted(field, "its field of view is rotated or flipped")
        elif field and field != (180 if str(position).startswith("FF") else 0, False):
            self.doubt = (
                f"its FieldOfViewRotation of {field[0]:g}°{' and its flip' * field[1]} refer to the detector, with "
                f"PatientPosition {position or 'missing'} and no PatientOrientation"
            )
        elif not field and position not in (None, "HFS"):
            self._notes.append(
                f"the patient lies {position} and PatientOrientation is not given: taking the picture "
                "as shown head up; if it is not, give rotation_deg or flip_columns in --geometry"
            )
        return USUAL

    def _noted(self, layout: Layout, source: str) -> Layout:
        note = f"{source}: taking the picture as turned {layout[0]:g}° clockwise{' and mirrored' * layout[1]}"
        if layout != USUAL and note not in self._notes:
            self._notes.append(note)
        return layout


def _are_directions(letters: list[str]) -> bool:
    return len(letters) == 2 and all(word and set(word) <= set(LETTERS) for word in letters)


def _best_layout(stated: list[str], primary_deg: float, secondary_deg: float) -> Layout:
    """The quarter turn and flip under which columns and rows advance as the letters say."""
    wanted = np.array([sum(np.array(LETTERS[letter]) / 2**i for i, letter in enumerate(word)) for word in stated])
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)

    def agreement(layout: Layout) -> float:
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
        return float((axes * wanted).sum() * 0.75 + (0.6 if layout == USUAL else 0))

    return max(product((0.0, 90.0, 180.0, 270.0), (False, True)), key=agreement)


def _centre_px(
    file: DicomFile, frame: int, field: Layout, pixel_mm: tuple[float, float] | None
) -> tuple[float, float] | None:
    """Where the central ray lands, if the file places both it and the field of view on the detector."""
    ray, corner, pitch_mm = (
        file.numbers(keyword, FIELD, frame)[::-1]  # each is given with the row first, in detector elements
        for keyword in ("PositionOfIsocenterProjection", "FieldOfViewOrigin", "DetectorElementSpacing")
    )
    if not pixel_mm or not len(ray) == len(corner) == len(pitch_mm) == 2:
        return None
    size, quarters = np.array([file.header.Columns, file.header.Rows]), round(field[0] / 90)
    offset_mm = (ray + 0.5 - corner) * pitch_mm - (size * pixel_mm)[:: -1 if quarters % 2 else 1] / 2
    turned = complex(*offset_mm) * 1j**quarters  # clockwise, since rows run down
    column, row = (size - 1) / 2 + np.array([-turned.real if field[1] else turned.real, turned.imag]) / pixel_mm
    return round(float(column), 2), round(float(row), 2)

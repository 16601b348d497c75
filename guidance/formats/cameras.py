"""Calibrated cameras as JSON, MayaCam 2, JTML or DICOM, and tables that undo an image intensifier's distortion."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.dicom import is_dicom
from guidance.formats.reading import check_file_size, read_json, read_text, refusing, text_numbers
from guidance.formats.runs import open_run
from guidance.formats.runs.run import DEFAULT_FPS
from guidance.formats.space import MM_IN, length_unit
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.geometry.pose import compose, invert
from guidance.messages import MAX_SIDE_PX, MIN_SIDE_PX

MAX_TABLE_BYTES = 600 << 20
MAYACAM_BLOCKS = {"image size": 2, "camera matrix": 9, "rotation": 9, "translation": 3}


@dataclass(frozen=True, eq=False)
class Calibration:
    camera: Camera
    maps: tuple[Floats, ...] = ()  # each (rows, columns, 2): where in its input each pixel of its output lies
    world_from_jtml: Floats | None = None  # if JTML reads this kind of file

    def undistorted(self, pixels: Pixels) -> Pixels:
        for table in self.maps:
            pixels = cv2.remap(pixels, table, None, cv2.INTER_LINEAR)
        return pixels


def read_calibration(
    path: Path, table: Path | None = None, unit_mm: float = 1.0, size: tuple[int, int] | None = None, turn: int = 0
) -> Calibration:
    """`unit_mm` is the length of the file's world unit, which is 10 for a calibration in centimetres.

    JTML's needs the frames' `size` in columns and rows, and if it holds two cameras, which `turn` this is to name it.
    """
    with refusing(path, "a camera"):
        if is_dicom(path):
            found = Calibration(open_run(path, DEFAULT_FPS).camera())  # its timing is of no account
        elif (text := read_text(path)).lstrip().startswith("{"):
            found = Calibration(_from_json(read_json(path), unit_mm))
        elif heading := re.search(r"(?im)^\W*JTA?_INTCALIB(_BIPLANE)?\b", text):
            found = _from_jtml(text_numbers(text[heading.end() :]), bool(heading[1]), size, turn)
        else:
            found = _from_mayacam(text, unit_mm)
    return replace(found, maps=(_read_table(table, found.camera), *found.maps)) if table else found


def _from_jtml(values: Floats, biplane: bool, size: tuple[int, int] | None, turn: int) -> Calibration:
    """Each camera has its distance, the central ray's offset to the right and up, and its pixel's size, in millimetres.

    The world has the first one's source at its origin, with x to the right, y up and z away from the detector.
    """
    if len(values) != (20 if biplane else 4):
        raise Refusal(f"this kind of JTML calibration has {20 if biplane else 4} numbers, and this has {len(values)}")
    if size is None:
        raise Refusal("JTML's calibration has no image size, so it serves only `bone track`; give a camera in JSON")
    if turn > biplane:
        raise Refusal(f"it holds {'two cameras' if biplane else 'one camera'}, and is given for more views")
    distance_mm, right_mm, up_mm, pixel_mm = values[4 * turn :][:4]
    if min(distance_mm, pixel_mm) <= 0:
        raise Refusal("its distance and its pixel's size must be above 0")
    column, row = (np.array(size) - 1) / 2 + np.array([right_mm, -up_mm]) / pixel_mm
    inner = np.array([[distance_mm / pixel_mm, 0, -column], [0, -distance_mm / pixel_mm, -row], [0, 0, -1]])
    world_from_camera = compose(values[11:].reshape(3, 3), values[8:11]) if turn else np.eye(4)
    _check_rotation(world_from_camera[:3, :3], "its last nine numbers")
    return Calibration(
        normalised_camera(inner @ invert(world_from_camera)[:3], np.array(size, float), 1.0), (), np.eye(4)
    )


def _check_rotation(rotation: Floats, name: str) -> None:
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02):
        raise Refusal(f"{name} are not a rotation")


def _from_json(values: dict, unit_mm: float) -> Camera:
    if "size" not in values:
        raise Refusal('it lacks "size", which is [columns, rows]')
    size = np.array(values.pop("size"), float)
    if "projection" in values:
        _refuse_unread(values, unit_mm)
        return normalised_camera(np.array(values["projection"], float), size, unit_mm)
    if "primary_deg" not in values:
        raise Refusal('it has neither a "projection" nor the angles of a C-arm')
    return normalised_camera(Geometry.parse(values).camera(int(size[1]), int(size[0])).projection, size, 1.0)


def _refuse_unread(values: dict, unit_mm: float) -> None:
    """A projection is the whole camera, so whatever else would move its pixels must not be passed over."""
    for key, value in values.items():
        if re.fullmatch(r"(world_?)?units?", key.lower()) and MM_IN[length_unit(str(value))] != unit_mm:
            raise Refusal(f'its "{key}" is {value}; give the same with --world-units')
        if re.search(r"dist(or|_?coe|$)|flip|mirror|rotation_deg", key.lower()) and np.any(np.array(value, object)):
            raise Refusal(f'its "{key}" would not be applied; fold it into the projection, or give --undistort a table')


def _from_mayacam(text: str, unit_mm: float) -> Calibration:
    parts = re.split(r"(?im)^[ \t]*(image size|camera matrix|rotation|translation|undistortion)[ \t:,;\r]*$", text)
    blocks = {heading.lower(): text_numbers(body) for heading, body in zip(parts[1::2], parts[2::2], strict=True)}
    if not blocks:
        raise Refusal("it is not a camera in JSON, MayaCam 2, JTML or DICOM")
    for heading, count in MAYACAM_BLOCKS.items():
        if len(blocks.get(heading, ())) != count:
            raise Refusal(
                f'MayaCam 2 has {count} numbers under "{heading}", and this has {len(blocks.get(heading, ()))}'
            )
    _check_rotation(rotation := blocks["rotation"].reshape(3, 3), 'the numbers under "rotation"')
    inner = blocks["camera matrix"].reshape(3, 3)
    camera = normalised_camera(inner @ np.c_[rotation, blocks["translation"]], blocks["image size"], unit_mm)
    # JTML reads only the inner matrix, so its world is this camera's own, unless that is a mirror image.
    own = invert(compose(rotation, unit_mm * blocks["translation"])) if np.linalg.det(rotation) > 0 else None
    if not (lens := blocks.get("undistortion", np.zeros(1))).any():
        return Calibration(camera, (), own)
    table = cv2.initUndistortRectifyMap(inner, lens, np.eye(3), inner, (camera.columns, camera.rows), cv2.CV_32FC2)[0]
    return Calibration(camera, (table,), own)


def normalised_camera(projection: Floats, size: Floats, unit_mm: float) -> Camera:
    """Its sign is left as given: only a point known to be in front of the source can settle that."""
    if size.shape != (2,) or not all(side.is_integer() and MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in size):
        raise Refusal(f"its image size must be two whole numbers from {MIN_SIDE_PX} to {MAX_SIDE_PX}")
    if projection.shape != (3, 4) or not np.isfinite(projection).all() or np.linalg.cond(projection[:, :3]) > 1e9:
        raise Refusal("its projection must be a 3x4 matrix of a camera with a source at a finite distance")
    return Camera(projection * [1, 1, 1, unit_mm] / np.linalg.norm(projection[2, :3]), int(size[1]), int(size[0]))


def _read_table(path: Path, camera: Camera) -> Floats:
    """XMALab's look-up table: the distorted column of every pixel, a line for each row, and then the distorted row."""
    with refusing(path, "an undistortion table"):
        check_file_size(path, MAX_TABLE_BYTES)
        values = np.loadtxt(path, np.float32, delimiter=",", encoding="utf-8-sig", ndmin=2)
    if values.shape != (2 * camera.rows, camera.columns):
        raise Refusal(
            f"{path}: it has {len(values)} lines of {values.shape[1]} values, "
            f"and its camera needs {2 * camera.rows} lines of {camera.columns}"
        )
    return np.dstack(np.split(np.nan_to_num(values, nan=-1), 2))

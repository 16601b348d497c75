"""Calibrated cameras as JSON, MayaCam 2 text or DICOM, and tables that undo an image intensifier's distortion."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.dicom import is_dicom
from guidance.formats.reading import MM_IN, is_number, length_unit, read_json, read_text, refusing
from guidance.formats.runs import open_run
from guidance.formats.runs.run import DEFAULT_FPS
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.geometry.pose import compose
from guidance.messages import MAX_SIDE_PX, MIN_SIDE_PX

MAX_TABLE_BYTES = 600 << 20
MAYACAM_BLOCKS = {"image size": 2, "camera matrix": 9, "rotation": 9, "translation": 3}


@dataclass(frozen=True, eq=False)
class Calibration:
    camera: Camera
    maps: tuple[Floats, ...] = ()  # each (rows, columns, 2): where in its input each pixel of its output lies

    def undistorted(self, pixels: Pixels) -> Pixels:
        for table in self.maps:
            pixels = cv2.remap(pixels, table, None, cv2.INTER_LINEAR)
        return pixels


def read_calibration(path: Path, table: Path | None = None, unit_mm: float = 1.0) -> Calibration:
    """`unit_mm` is the length of the file's world unit, which is 10 for a calibration in centimetres."""
    with refusing(path, "a camera"):
        if is_dicom(path):
            found = Calibration(open_run(path, DEFAULT_FPS).camera())  # its timing is of no account
        elif (text := read_text(path)).lstrip().startswith("{"):
            found = Calibration(_from_json(read_json(path), unit_mm))
        else:
            found = _from_mayacam(text, unit_mm)
    return Calibration(found.camera, (_read_table(table, found.camera), *found.maps)) if table else found


def read_pose(path: Path, unit_mm: float = 1.0) -> Floats:
    """A rigid world_from_bone: 16 or 12 numbers, row by row, or 16 column by column as Autoscoper writes them."""
    with refusing(path, "a pose"):
        values = _numbers(read_text(path))
    if len(values) not in (12, 16):
        raise Refusal(f"{path}: it holds {len(values)} numbers, and a pose is a 4x4 matrix")
    matrix = np.r_[values, 0, 0, 0, 1][:16].reshape(4, 4)
    matrix = matrix.T if matrix[3, :3].any() and not matrix[:3, 3].any() else matrix
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    if np.abs(stretch - 1).max() > 0.02 or np.linalg.det(left @ right) < 0 or not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise Refusal(f"{path}: the matrix is not a rotation and a translation")
    return compose(left @ right, unit_mm * matrix[:3, 3])


def _numbers(text: str) -> Floats:
    """A title or a comment is passed over. A row with one bad value is refused, or the others would take its place."""
    words: list[str] = []
    for line in text.replace("\N{MINUS SIGN}", "-").splitlines():
        cells = re.findall(r'[^\s;"\[\]]+', line)
        if len(cells) < 2 or not all(map(is_number, cells)):  # then its commas are not decimal marks
            cells = re.findall(r'[^\s,;"\[\]]+', line)
        strays = [cell for cell in cells if not is_number(cell)]
        if not strays:
            words += cells
        elif len(strays) == 1 < len(cells) - 1 and strays[0] != "#":
            raise Refusal(f"{strays[0][:20]!r} is not a number, in the row {line.strip()[:40]!r}")
    values = np.array([word.replace(",", ".") for word in words], float)
    if not np.isfinite(values).all():
        raise Refusal("it holds a number that is not finite")
    return values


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
    blocks = {heading.lower(): _numbers(body) for heading, body in zip(parts[1::2], parts[2::2], strict=True)}
    if not blocks:
        raise Refusal("it is not a camera in JSON, MayaCam 2 or DICOM")
    for heading, count in MAYACAM_BLOCKS.items():
        if len(blocks.get(heading, ())) != count:
            raise Refusal(
                f'MayaCam 2 has {count} numbers under "{heading}", and this has {len(blocks.get(heading, ()))}'
            )
    if not np.allclose((rotation := blocks["rotation"].reshape(3, 3)) @ rotation.T, np.eye(3), atol=0.02):
        raise Refusal('the numbers under "rotation" are not a rotation')
    inner = blocks["camera matrix"].reshape(3, 3)
    camera = normalised_camera(inner @ np.c_[rotation, blocks["translation"]], blocks["image size"], unit_mm)
    if not (lens := blocks.get("undistortion", np.zeros(1))).any():
        return Calibration(camera)
    table = cv2.initUndistortRectifyMap(inner, lens, np.eye(3), inner, (camera.columns, camera.rows), cv2.CV_32FC2)[0]
    return Calibration(camera, (table,))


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
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise Refusal(f"it is larger than {MAX_TABLE_BYTES >> 20} MB")
        values = np.loadtxt(path, np.float32, delimiter=",", encoding="utf-8-sig", ndmin=2)
    if values.shape != (2 * camera.rows, camera.columns):
        raise Refusal(
            f"{path}: it has {len(values)} lines of {values.shape[1]} values, "
            f"and its camera needs {2 * camera.rows} lines of {camera.columns}"
        )
    return np.dstack(np.split(np.nan_to_num(values, nan=-1), 2))

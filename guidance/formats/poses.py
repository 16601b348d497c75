"""A bone's poses: a matrix, this product's table, JTML's .jts and Autoscoper's .tra."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.formats.reading import read_text, refusing, text_numbers
from guidance.geometry.pose import compose, invert

JTML_HEADING = re.compile(r"^\W*JT(_EULER_312|A_EULER_KINEMATICS|A_EULER_POSE)\b.*\W*", re.IGNORECASE | re.MULTILINE)
NO_POSE = re.compile(r"(\W*(nan|ind|#N/A))*\W*|\W*NOT_OPTIMIZED.*", re.IGNORECASE)
JTML_TURNS, AUTOSCOPER_TURNS = "ZXY", "ZYX"  # about the bone's own axes, in the order of the columns
MATRIX_COLUMNS = [f"m{row}{column}" for row in range(3) for column in range(4)]


@dataclass(frozen=True, eq=False)
class LabAxes:
    """JTML and Autoscoper pose a mesh as its file has it, and JTML does so about the first view's source."""

    unit_mm: float = 1.0  # of a matrix or a .tra; the others are always in millimetres
    bone_from_file: Floats = field(default_factory=lambda: np.eye(4))
    world_from_jtml: Floats = field(default_factory=lambda: np.eye(4))


def read_poses(path: Path, axes: LabAxes | None = None) -> dict[int, Floats]:
    """`world_from_bone` for each frame that has one, counted from 0. A lone matrix is for the first."""
    axes = axes or LabAxes()
    with refusing(path, "poses"):
        jtml = JTML_HEADING.search(text := read_text(path))
        lines = [line for line in text[jtml.end() if jtml else 0 :].splitlines() if line.strip(" ")] or [""]
        heading = re.findall(r"\w+", lines[0])
        if jtml:
            axes_named = "".join(re.findall("[XYZ]", lines[0].upper()))
            if re.search(r"\d|NOT_OPT", lines[0].upper()) or not f"XYZ{JTML_TURNS}".startswith(axes_named):
                raise Refusal("its second line must name the columns x_tran, y_tran, z_tran, z_rot, x_rot, y_rot")
            found = {frame: _turned(row, JTML_TURNS) for frame, row in _rows(lines[1:], (6,)).items()}
            poses = {frame: axes.world_from_jtml @ pose @ axes.bone_from_file for frame, pose in found.items()}
        elif path.suffix.lower() in (".jts", ".jtak"):
            raise Refusal("it lacks JTML's first line, such as JT_EULER_312")
        elif path.suffix.lower() == ".tra":
            poses = {frame: pose @ axes.bone_from_file for frame, pose in _autoscoper(lines, axes.unit_mm).items()}
        elif heading[:1] == ["frame"] and heading[-12:] == MATRIX_COLUMNS:
            rows = _rows(lines[1:], (len(heading),)).values()
            if not all(row[0] >= 0 and row[0].is_integer() for row in rows):
                raise Refusal("its frames must be whole numbers, from 0")
            poses = {int(row[0]): _matrix(row[-12:], 1.0) for row in rows}
        else:
            poses = {0: _matrix(text_numbers("\n".join(lines)), axes.unit_mm)}
        if not poses:
            raise Refusal("it holds no pose")
    return dict(sorted(poses.items()))


def write_jts(path: Path, poses: Iterable[Floats | None], axes: LabAxes) -> None:
    """None is a frame with no pose, here and in a .tra."""
    lines = ["JT_EULER_312", "x_tran, y_tran, z_tran, z_rot, x_rot, y_rot"]
    for pose in poses:
        if pose is None:
            lines.append(", ".join(["NOT_OPTIMIZED"] * 6))
        else:
            own = invert(axes.world_from_jtml) @ pose @ axes.bone_from_file
            turns_deg = Rotation.from_matrix(own[:3, :3]).as_euler(JTML_TURNS, degrees=True)
            lines.append(", ".join(f"{value:.6f}" for value in (*own[:3, 3], *turns_deg)))
    path.write_text("\n".join(lines) + "\n")


def write_tra(path: Path, poses: Iterable[Floats | None], axes: LabAxes) -> None:
    """Matrices row by row, with commas, in the cameras' unit."""
    rows = []
    for pose in poses:
        own = np.full((4, 4), np.nan) if pose is None else pose @ axes.bone_from_file
        own[:3, 3] /= axes.unit_mm
        rows.append(",".join(f"{value:.9f}" for value in own.ravel()).replace("nan", "NaN"))
    path.write_text("\n".join(rows) + "\n")


def _rows(lines: list[str], counts: tuple[int, ...]) -> dict[int, Floats]:
    """A row of empty cells, as a spreadsheet leaves, is a frame with no pose."""
    rows = {}
    for frame, line in enumerate(lines):
        if NO_POSE.fullmatch(line):
            continue
        rows[frame] = text_numbers(line)
        if len(rows[frame]) not in counts:
            raise Refusal(f"row {frame + 1} is not one bone's pose, of {' or '.join(map(str, counts))} numbers")
    return rows


def _autoscoper(lines: list[str], unit_mm: float) -> dict[int, Floats]:
    titles = list(takewhile(lambda line: re.match(r"\W*(?!nan\b|n/a)[a-z]", line, re.IGNORECASE), lines))
    rows = _rows(lines[len(titles) :], (16, 6))
    turns = [row[3:] for row in rows.values() if len(row) == 6]
    if turns and titles and not re.search("yaw.*pitch.*roll", titles[-1], re.IGNORECASE):
        raise Refusal("under a title, its columns must be named x, y, z, yaw, pitch, roll")
    if turns and 0 < np.abs(turns).max() <= np.pi + 1e-6:
        raise Refusal("its angles may be degrees or radians; export it as matrices")
    return {
        frame: _matrix(row, unit_mm) if len(row) == 16 else _turned(row, AUTOSCOPER_TURNS, unit_mm)
        for frame, row in rows.items()
    }


def _turned(row: Floats, order: str, unit_mm: float = 1.0) -> Floats:
    return compose(Rotation.from_euler(order, row[3:], degrees=True).as_matrix(), unit_mm * row[:3])


def _matrix(values: Floats, unit_mm: float) -> Floats:
    """From 16 or 12 numbers row by row, or 16 column by column."""
    if len(values) not in (12, 16):
        raise Refusal(f"it holds {len(values)} numbers, and is neither a 4x4 matrix, a .jts nor a .tra")
    matrix = np.r_[values, 0, 0, 0, 1][:16].reshape(4, 4)
    matrix = matrix.T if matrix[3, :3].any() and not matrix[:3, 3].any() else matrix
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    if np.abs(stretch - 1).max() > 0.02 or np.linalg.det(left @ right) < 0 or not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise Refusal("the matrix is not a rotation and a translation")
    return compose(left @ right, unit_mm * matrix[:3, 3])

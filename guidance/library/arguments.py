"""A caller's arrays and maps, checked and made into what the tracker takes. Each refusal names its argument."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.cameras import normalised_camera
from guidance.formats.geometry import typed_geometry
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.messages import MAX_SIDE_PX, MIN_SIDE_PX
from guidance.wire.pixels import Levels

DEPTHS_MM = (200.0, 3000.0)  # of a heart, from the source
PEDESTAL = 8  # times their own range: greys so far from zero cannot be brightness, whose ratios the tracker reads
LARGEST_PIXEL_MM = 3.5
MOST_SKEW = 0.02  # the tracker takes up so little as a change of the tree's shape


@contextmanager
def naming(argument: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{argument}: {without_options(str(refusal))}") from None


def without_options(message: str) -> str:
    """Advice about the command line is of no use in Python."""
    return re.sub(r";[^;]* --\w[^;]*", "", message)


def numbers(value: Any, *shape: int | str, kinds: str = "iuf") -> Floats:
    """As an array, which is not copied. A word in `shape` stands for any length above 0."""
    expected = f"it must be numbers of shape ({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"
    expected = expected if shape else "it must be one number"
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise Refusal(f"{expected}, and its parts differ in shape") from None
    if array.dtype.kind not in kinds:
        raise Refusal(f"{expected}, not {array.dtype if array.ndim else type(value).__name__}")
    sides = zip(array.shape, shape, strict=False)
    if array.ndim != len(shape) or not all(side == own or (side and isinstance(own, str)) for side, own in sides):
        raise Refusal(f"{expected}, not {array.shape}")
    return array


def points(value: Any, *shape: int | str) -> Floats:
    array = numbers(value, *shape).astype(float)
    if not np.isfinite(array).all():
        raise Refusal("it holds NaN or infinity")
    return array


def path_of(value: Any, argument: str) -> Path:
    if not isinstance(value, str | PathLike):
        raise Refusal(f"{argument}: it must be a path, not {type(value).__name__}")
    return Path(value)


def listed(value: Any, each: str) -> list[Any]:
    if isinstance(value, str | Mapping) or not np.iterable(value) or not (items := list(value)):
        raise Refusal(f"it must be a list with {each}")
    return items


def dimensions(value: Any) -> int:
    """Of nested lists and arrays, going by the first of each."""
    if isinstance(value, list | tuple):
        return 1 + dimensions(value[0]) if value else 1
    return np.ndim(value)


def is_pair(geometry: Any) -> bool:
    """Whether it is a list of views, and not one map or one matrix."""
    return dimensions(geometry) > 2 or (dimensions(geometry) > 0 and len(geometry) > 0 and _is_map(geometry[0]))


def stacks(value: Any, views: int | None, kinds: str = "iuf") -> list[Pixels]:
    """A (T, rows, columns) for each view, from frames or maps. `views` is None where they are not in a list."""
    if isinstance(value, str | PathLike):
        raise Refusal("it must be an array, not a path; guidance.read_run reads a file")
    if views and not (dimensions(value) > 2 and len(value) == views):
        raise Refusal(f"geometry has {views} views, so it must be a list of {views} arrays")
    found = [
        numbers([each] if dimensions(each) == 2 else each, "T", "rows", "columns", kinds=kinds)
        for each in (value if views else [value])
    ]
    for stack in found:
        if not MIN_SIDE_PX <= min(stack.shape[1:]) <= max(stack.shape[1:]) <= MAX_SIDE_PX:
            sides = f"with sides of {MIN_SIDE_PX} to {MAX_SIDE_PX}"
            raise Refusal(f"it must be (T, rows, columns) in grey, {sides}, not {stack.shape}")
        if len(stack) != len(found[0]):
            raise Refusal(f"its views must have as many frames as each other, not {len(found[0])} and {len(stack)}")
    return found


def grey_levels(stack: Pixels) -> Callable[[Pixels], Pixels]:
    """What turns each frame into uint8 or uint16. A copy of such frames in another type gives the very same ones."""
    levels, sparse = Levels(), stack[:, ::16, ::16].astype(float)
    if (stack.dtype.kind == "u" and stack.itemsize <= 2) or not np.isfinite(sparse).any():
        return levels.grey
    low, high = np.percentile(sparse[np.isfinite(sparse)], [1, 99])
    if max(low, -high) > PEDESTAL * (high - low):
        return lambda frame: levels.grey(frame - (low - (high - low) / 2))
    for scale, kind in ((1, "u1"), (1, "u2"), (255, "u1")):

        def whole(frame: Pixels, scale: int = scale, kind: str = kind) -> Pixels:
            return np.rint(np.nan_to_num(frame * np.float32(scale)).clip(0, np.iinfo(kind).max)).astype(kind)

        if high * scale > 1 and all(np.abs(frame * np.float32(scale) - whole(frame)).max() < 0.01 for frame in stack):
            return whole
    return levels.grey


def placed_view(given: Any, size: Sequence[int], tree_mm: Floats) -> tuple[Geometry, Camera]:
    """A map or a matrix as the tracker's geometry, and as the camera of the world that results are given in."""
    if _is_map(given):
        geometry = given if isinstance(given, Geometry) else typed_geometry(_plain(given))
        geometry.check()
        return geometry, geometry.model_copy(update={"table_mm": None}).camera(*size)
    if dimensions(given) != 2:
        raise Refusal(f"it must be a map of C-arm values or a 3x4 matrix, not {type(given).__name__}")
    camera = normalised_camera(points(given, 3, 4), np.array(size[::-1], float), 1.0)
    for heart_mm in (np.zeros(3), tree_mm.mean(axis=0)):
        depth_mm = float(camera.depth_mm(heart_mm))
        if (
            DEPTHS_MM[0] < abs(depth_mm) < min(DEPTHS_MM[1], LARGEST_PIXEL_MM * camera.focal_px)
            and np.abs(camera.project(heart_mm) / size[::-1] - 0.5).max() < 1
        ):
            camera = Camera(np.sign(depth_mm) * camera.projection, *size)
            across, down = np.cross(camera.projection[:2, :3], camera.beam)
            if abs(across @ down) > MOST_SKEW * camera.focal_px**2:
                raise Refusal("the matrix has skewed pixels, as no detector does")
            return Geometry.of_camera(camera, abs(depth_mm)), camera
    raise Refusal(
        "the matrix sees neither the origin nor the tree; it must take LPS millimetres about the isocentre to "
        "(column, row)"
    )


def _is_map(value: Any) -> bool:
    return isinstance(value, Mapping | Geometry)


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each.tolist() if isinstance(each, np.ndarray | np.generic) else each for key, each in values.items()}

"""Sequences recorded by PLUS (.igs.mha, .igs.nrrd) or saved by 3D Slicer (.seq.nrrd)."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from guidance.arrays import Floats, Mask, Pixels
from guidance.errors import Refusal, check_limit
from guidance.formats.rasters import Raster
from guidance.formats.runs.greys import Greys
from guidance.formats.runs.run import MAX_FRAMES, Run, check_sides
from guidance.formats.runs.timing import STEPS_S, in_seconds

FRAME_FIELD = re.compile(r"Seq_Frame(\d+)_(\w+)")
COLOUR_KINDS = ("vector", "rgb-color", "rgba-color", "3-color", "4-color", "3-vector", "4-vector")


def open_sequence(path: Path) -> Run:
    raster = Raster.open(path)
    time_axis, sides = _axes(raster)
    count = 1 if time_axis is None else raster.shape[time_axis]
    check_sides(sides[-1], sides[-2])
    check_limit(count, MAX_FRAMES, "frames")
    raster.check_whole()
    stamps, valid = _frame_fields(raster, count)
    times_s = stamps if np.isfinite(stamps).any() else None if time_axis is None else _index_s(raster, time_axis)
    shown = valid.copy()
    if isinstance(times_s, np.ndarray):
        shown[np.flatnonzero(valid)[1:]] = np.diff(times_s[valid]) != 0
        times_s = times_s[shown]

    # PLUS sends every image as MF, whichever way round it was stored.
    layout = raster.fields.get("UltrasoundImageOrientation") or raster.fields.get("ultrasound image orientation") or ""
    if layout[:1] in ("F", "N"):
        raise Refusal(f"its image orientation is {layout}, which is that of ultrasound's raw lines")
    flips = tuple(axis for axis, flipped in enumerate((layout[1:2] == "N", layout[:1] == "U")) if flipped)

    def decode() -> Iterator[Pixels]:
        greys = Greys()
        in_order = time_axis is None or set(raster.shape[time_axis + 1 :]) <= {1}
        slabs = raster.slabs(sides) if in_order else np.moveaxis(raster.array(), time_axis or 0, 0)
        for slab, use in zip(slabs, shown, strict=True):
            if use:
                yield np.flip(greys(slab.squeeze().T), flips)

    run = Run(path, "a PLUS or Slicer sequence", int(shown.sum()), sides[-1], sides[-2], decode, times_s)
    if not shown.all():
        run.notes.append(f"leaving out {count - len(run)} frames that are marked invalid or repeated")
    if not valid.all():
        run.places = np.flatnonzero(shown).astype(float) - shown.argmax()
    return run


def _axes(raster: Raster) -> tuple[int | None, tuple[int, ...]]:
    """The axis of time, unless there is only one picture; and a picture's colours, if any, columns and rows."""
    shape, kinds = raster.shape, [str(kind).lower() for kind in raster.fields.get("kinds", [])]
    if odd := [kind for kind in kinds if "color" in kind and kind not in COLOUR_KINDS]:
        raise Refusal(f"its colours are {odd[0]}; they must be grey or RGB")
    long = [axis for axis, size in enumerate(shape) if size > 1]
    listed = [axis for axis, kind in enumerate(kinds) if kind in ("list", "time")]
    # No picture is so narrow, so a short first axis holds colours even where no kind says so.
    coloured = len(long) > 2 and shape[long[0]] <= 4 and long[0] not in listed[-1:]
    time_axis = listed[-1] if listed else long[-1] if len(long) > 2 + coloured else None
    sides = tuple(shape[axis] for axis in long if axis != time_axis)
    if len(sides) != 2 + coloured or any(kinds[axis] in COLOUR_KINDS for axis in long[1:] if axis < len(kinds)):
        raise Refusal(f"its size is {' by '.join(map(str, shape))}, which is not a sequence of 2D frames")
    return time_axis, sides


def _frame_fields(raster: Raster, count: int) -> tuple[Floats, Mask]:
    """PLUS's timestamp for each frame, and whether its image is valid."""
    stamps, valid = np.full(count, np.nan), np.ones(count, bool)
    fields = [(found, value) for key, value in raster.fields.items() if (found := FRAME_FIELD.fullmatch(key))]
    if (described := max((int(found[1]) + 1 for found, _ in fields), default=0)) > count:
        raise Refusal(f"it declares {count} frames but describes {described}")
    for found, value in fields:
        if found[2] == "Timestamp":
            stamps[int(found[1])] = float(value)
        elif found[2] in ("ImageStatus", "Status"):
            valid[int(found[1])] = value.strip().upper() == "OK"
    return stamps, valid


def _index_s(raster: Raster, axis: int) -> Floats | str | None:
    """Slicer's index, or the axis's own spacing. Slicer calls the axis 0 or 3 even where colours come before it."""
    fields, count = raster.fields, raster.shape[axis]
    label, unit, spacing = (
        values[axis] if axis < len(values := fields.get(key, ())) else "" for key in ("labels", "units", "spacings")
    )
    key = next((f"axis {n} index" for n in (axis, 3, 0) if f"axis {n} index values" in fields), "")
    if "frame" in (label.lower(), unit.lower().rstrip("s")) or fields.get(f"{key} type") == "text":
        return None
    if key:
        values = np.array(fields[f"{key} values"].split(), float)
    elif spacing and np.isfinite(spacing):
        values = spacing * np.arange(count)
    else:
        return None
    if len(values) != count:
        raise Refusal(f"it declares {count} frames but has {len(values)} index values")
    if not unit and count > 1 and 1 <= np.median(np.diff(values)) <= STEPS_S[1]:
        return None  # frame numbers, not seconds
    return in_seconds(values, unit)

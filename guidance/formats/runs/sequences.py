"""Sequences recorded by PLUS (.igs.mha, .igs.nrrd) or saved by 3D Slicer (.seq.nrrd)."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from guidance.arrays import Pixels
from guidance.errors import Refusal
from guidance.formats.rasters import Raster
from guidance.formats.runs.run import Run, grey, increasing

FRAME_FIELD = re.compile(r"Seq_Frame(\d+)_(\w+)")


def open_sequence(path: Path) -> Run:
    raster = Raster.open(path)
    kinds = list(raster.fields.get("kinds", []))
    listed = [axis for axis, kind in enumerate(kinds) if kind in ("list", "time")]
    time_axis = listed[-1] if listed else len(raster.shape) - 1
    sides = [size for axis, size in enumerate(raster.shape) if axis != time_axis and size > 1]
    if len(sides) != 2 and not (len(sides) == 3 and sides[0] <= 4):
        raise Refusal(f"its size is {' by '.join(map(str, raster.shape))}, which is not a sequence of 2D frames")
    count = raster.shape[time_axis]

    stamps, valid = np.full(count, np.nan), np.ones(count, bool)
    indices = str(raster.fields.get(f"axis {time_axis} index values", "")).split()
    index_name = [*raster.fields.get("labels", []), *[""] * len(raster.shape)][time_axis]
    if len(indices) == count and raster.fields.get(f"axis {time_axis} index type") != "text" and index_name != "frame":
        stamps[:] = indices
    for key, value in raster.fields.items():
        if (field := FRAME_FIELD.fullmatch(key)) and int(field[1]) < count:
            if field[2] == "Timestamp":
                stamps[int(field[1])] = float(value)
            elif field[2] in ("ImageStatus", "Status"):
                valid[int(field[1])] = value.strip() == "OK"
    valid[1:] &= ~(np.diff(stamps) == 0)
    times_s = increasing(stamps[valid]) if valid.any() else None
    if times_s is not None and len(times_s) > 1 and np.median(np.diff(times_s)) >= 1:
        times_s = None  # frame numbers, not seconds

    # PLUS sends every image as MF, whichever way round it was stored.
    layout = raster.fields.get("UltrasoundImageOrientation") or raster.fields.get("ultrasound image orientation") or ""
    flips = tuple(axis for axis, flipped in enumerate((layout[1:2] == "N", layout[:1] == "U")) if flipped)

    def decode() -> Iterator[Pixels]:
        slabs = raster.slabs() if time_axis == len(raster.shape) - 1 else np.moveaxis(raster.array(), time_axis, 0)
        for slab, use in zip(slabs, valid, strict=True):
            if use:
                pixels = slab.squeeze().T
                yield np.flip(grey(pixels), flips)

    notes = [] if valid.all() else [f"leaving out {count - valid.sum()} frames that are marked invalid or repeated"]
    return Run(path, "a PLUS or Slicer sequence", int(valid.sum()), sides[-1], sides[-2], decode, times_s, notes=notes)

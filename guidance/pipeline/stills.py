"""Single frames in, and their arteries as the map that `guidance vessels` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.runs import open_run
from guidance.vessels.channels import ARTERIES
from guidance.vessels.stenoses import Stenosis
from guidance.vessels.tracing import Vessel
from guidance.wire.pixels import without_wild_pixels


def read_still(path: Path, probabilities: Path | None = None) -> tuple[Pixels, float | None, Floats | None]:
    """Its pixels, their size at the isocentre if the file says, and its map in the folder `probabilities`."""
    run = open_run(path)
    if len(run) > 1:
        raise Refusal(f"{path}: it holds {len(run)} frames, not one; `guidance track` follows a whole run")
    frame = next(run.frames())
    try:
        frame.check()
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None
    geometry, probability, pixel_mm = frame.geometry, None, None
    if geometry.pixel_mm and geometry.source_detector_mm and geometry.source_isocentre_mm:
        pixel_mm = float(np.mean(geometry.pixel_mm)) * geometry.source_isocentre_mm / geometry.source_detector_mm
    if probabilities:
        levels = next(open_run(own := probabilities / f"{path.stem}.png").frames()).pixels
        if levels.shape != frame.pixels.shape:
            raise Refusal(f"{own}: its shape is {levels.shape}, but that of {path} is {frame.pixels.shape}")
        probability = levels / (1 if levels.max() <= 1 else np.iinfo(levels.dtype).max)  # a mask may be of 0 and 1
    return without_wild_pixels(frame.pixels), pixel_mm, probability


def described(
    vessels: Sequence[Vessel], stenoses: Sequence[Stenosis], pixel_mm: float, assumed: bool
) -> dict[str, Any]:
    branches = [
        {
            "parent": vessel.parent if vessel.parent >= 0 else None,
            "points_px": vessel.points_px.round(2),
            "radius_px": vessel.radius_px.round(2),
            "artery": [ARTERIES[index] for index in vessel.artery],
        }
        for vessel in vessels
    ]
    lesions = [
        {
            "branch": each.vessel,
            "point_px": each.point_px.round(2),
            "stenosis_percent": round(each.lesion.stenosis_percent, 1),
            **{name: round(getattr(each.lesion, name), 2) for name in ("minimum_mm", "reference_mm", "length_mm")},
        }
        for each in stenoses
    ]
    return {"branches": branches, "lesions": lesions, "pixel_mm": pixel_mm, "scale_assumed": assumed}

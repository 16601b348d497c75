"""The units and axes in which files give positions, against this product's LPS millimetres."""

import re

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal

MM_IN = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}
AXES = ("lps", "ras")
ABBREVIATIONS = {"microns?$": "um", "met(er|re)s?$": "m", "^milli": "m", "^centi": "c", "^(micro|μ)": "u"}


def length_unit(name: str) -> str:
    """Its key in MM_IN, however it is spelt."""
    short = name.strip().casefold()
    for spelt, brief in ABBREVIATIONS.items():
        short = re.sub(spelt, brief, short)
    if short not in MM_IN:
        raise Refusal(f"its unit of length is {name[:20]!r}; it must be one of {', '.join(MM_IN)}")
    return short


def marked_axes(header: str) -> str | None:
    """From the comment that 3D Slicer writes, such as SPACE=RAS."""
    return found[1] if (found := re.search("space ?= ?(lps|ras)", header.lower())) else None


def lps_signs(axes: str | None) -> Ints:
    """What to multiply points by."""
    return np.array([-1, -1, 1] if axes == "ras" else [1, 1, 1])


def voxel_placement(steps: Floats, origin: Floats) -> Floats:
    """A 4x4 matrix, from a row for the step along each axis of a volume."""
    if steps.shape != (3, 3):
        raise Refusal(f"it has {len(steps)} axes in space, so is not one 3D volume")
    return np.r_[np.c_[steps.T, origin], [[0, 0, 0, 1]]]

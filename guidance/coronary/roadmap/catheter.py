"""Finds catheters by their shape: even, smooth lines about 2 mm wide that come in from the edge of the field."""

from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Mask
from guidance.coronary.roadmap.strokes import Strokes
from guidance.imaging.ridges import Level

RADIUS_MM = (0.55, 1.6)  # 4 to 8 French
SHORTEST, SAMPLE, FREE_LENGTH = 10, 25, 45  # nodes
MIN_SALIENCE = 6.5
MAX_WIGGLE = 0.022  # the median change of curvature, in radians per square millimetre
COLLIMATOR_STEP = 0.25


class Catheters(NamedTuple):
    nodes: Mask
    tips_mm: Floats  # (catheters, 2): where each stops, or turns into something else


def find_catheters(strokes: Strokes, radius_mm: Floats, familiar: Floats | None, coarse: Level) -> Catheters:
    """`familiar` is how like each node is to the frame before the contrast, where there is one."""
    nodes, tips_mm = np.zeros(len(radius_mm), bool), []
    height = strokes.smoothed(strokes.height, 2)
    bounds = strokes.bounds[np.diff(strokes.bounds)[:, 0] >= SHORTEST]
    ends, ways = np.r_[bounds[:, 0], bounds[:, 1] - 1], np.repeat([1, -1], len(bounds))
    inward = strokes.tangent[ends] * ways[:, None]
    for index in np.flatnonzero(_at_edge(strokes.position_mm[ends], inward, coarse)):
        line = np.arange(*bounds[index % len(bounds)])[:: ways[index]]
        start = line[2:SAMPLE]
        usual_mm, usual_height = np.median(radius_mm[start]), np.median(height[start])
        if not RADIUS_MM[0] < usual_mm < RADIUS_MM[1] or np.median(strokes.salience[start]) < MIN_SALIENCE:
            continue
        odd = (np.abs(radius_mm[line] / usual_mm - 1) > 0.28) | (np.abs(np.log(height[line] / usual_height)) > 0.6)
        changed = np.convolve(odd, np.ones(7))[6:] >= np.minimum(6, np.arange(len(line), 0, -1) + 2)
        changed[:4] = False
        line = line[: changed.argmax() + 1] if changed.any() else line
        heading = np.unwrap(np.arctan2(*strokes.tangent[line].T))
        if len(line) < SHORTEST or np.median(np.abs(np.diff(heading[::3], 2))) / 9 > MAX_WIGGLE:
            continue
        # A vessel that leaves the field can look the same, but seldom at the top or the patient's right.
        from_aorta = inward[index] @ (0.45, 0.9) > 0 or len(line) >= FREE_LENGTH
        if from_aorta if familiar is None else familiar[line].mean() > 0.3 or (from_aorta and len(line) >= SAMPLE):
            nodes[line] = True
            tips_mm.append(strokes.position_mm[line[-1]])
    return Catheters(nodes, np.reshape(tips_mm, (-1, 2)))


def _at_edge(ends_mm: Floats, inward: Floats, coarse: Level) -> Mask:
    """Whether a little beyond each end lies the edge of the image, or the collimator's shadow."""
    cells = np.round((ends_mm + np.array([4, -4, -8, -14])[:, None, None] * inward) / coarse.pixel_mm).astype(int)
    inside = np.clip(cells, 0, np.array(coarse.smooth.shape[::-1]) - 1)
    values = coarse.smooth[inside[..., 1], inside[..., 0]]
    near_edge = (np.abs(cells[0] / coarse.smooth.shape[::-1] - 0.5) > 0.3).any(1)
    shaded = near_edge & (values[2:].min(0) - values[0] > COLLIMATOR_STEP)
    return (cells != inside)[1:3].any((0, 2)) | shaded

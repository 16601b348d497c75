"""Finds catheters by their shape: even, smooth lines about 2 mm wide that come in from the edge of the field."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.coronary.roadmap.strokes import Strokes

RADIUS_MM = (0.6, 1.7)  # 4 to 8 French
SHORTEST, SAMPLE = 10, 25  # nodes
STRAIGHT_LENGTH = ((1.2, 1.5), (45, 80))  # in nodes, by radius: the middle of a right coronary is straight, but wide
MIN_SALIENCE = 6.5
MAX_WIGGLE = 0.022  # the median change of curvature, in radians per square millimetre
EDGE_MM, GRAZING_MM = 7.0, 3.0
DARK_SHARE = 0.33  # full of contrast, it is among the darkest lines
STRAIGHTNESS = 0.99  # the distance between its ends over its length
FROM_AORTA = (0.45, 0.9)  # catheters come in at the top or the patient's right, where vessels seldom leave


class Catheters(NamedTuple):
    certain: Mask  # by node: shaped like a catheter, and there before the contrast
    likely: Mask  # only shaped like one, as a vessel that leaves the field can be
    tips_mm: Floats  # (catheters, 2): where each stops, or turns into something else


def find_catheters(strokes: Strokes, radius_mm: Floats, familiar: Floats, clearance_mm: Floats) -> Catheters:
    """`familiar` is how like each node is to the frame before the contrast; zero if there is none."""
    certain = np.zeros(len(radius_mm), bool)
    likely = strokes.smoothed(clearance_mm, 10) < GRAZING_MM  # too little shows of a line along the edge to judge it
    dark_height = DARK_SHARE * np.quantile(strokes.height, 0.97)
    tips, guesses = [], []
    for line in _smooth_lines_from_edge(strokes, radius_mm, familiar, clearance_mm):
        dark = np.median(strokes.height[line]) > dark_height
        ends_inside = clearance_mm[line[-1]] > EDGE_MM
        if familiar[line].mean() > 0.3:
            certain[line] = True
            tips += [line[-1]] if dark and ends_inside else []
            continue
        likely[line] |= _long_and_straight(strokes.tangent[line], radius_mm[line])
        edge, further = line[0], line[SHORTEST - 1]
        enters = clearance_mm[further] > clearance_mm[edge] + 2
        if (
            dark
            and enters
            and ends_inside
            and (strokes.position_mm[further] - strokes.position_mm[edge]) @ FROM_AORTA > 0
        ):
            guesses.append(line)
    if guesses and not tips:
        line = min(guesses, key=lambda line: strokes.position_mm[line[0]].sum() - len(line))
        likely[line] = True
        tips.append(line[-1])
    return Catheters(certain, likely, strokes.position_mm[tips])


def _smooth_lines_from_edge(
    strokes: Strokes, radius_mm: Floats, familiar: Floats, clearance_mm: Floats
) -> Iterator[Ints]:
    """The nodes of each, from the edge until it changes."""
    height = strokes.smoothed(strokes.height, 2)
    bounds = strokes.bounds[np.diff(strokes.bounds)[:, 0] >= SHORTEST]
    for stroke, end in np.argwhere(clearance_mm[bounds - np.arange(2)] < EDGE_MM):
        line = np.arange(*bounds[stroke])[:: -1 if end else 1]
        start = line[2:SAMPLE]
        usual_mm, usual_height, salience = np.median([radius_mm[start], height[start], strokes.salience[start]], axis=1)
        if not RADIUS_MM[0] < usual_mm < RADIUS_MM[1] or salience < MIN_SALIENCE:
            continue
        unlike = (radius_mm[line] < 0.7 * usual_mm) | (np.abs(np.log(height[line] / usual_height)) > 0.6)
        odd = (radius_mm[line] > 1.3 * usual_mm) | (unlike & (familiar[line] < 0.5))
        changed = np.convolve(odd, np.ones(7))[6:] >= 6  # a crossing is over sooner
        changed[:4] = False
        if changed.any() and not _long_and_straight(strokes.tangent[line], radius_mm[line]):
            line = line[: changed.argmax() + 1]
        heading = np.unwrap(np.arctan2(*strokes.tangent[line].T))
        if len(line) >= SHORTEST and np.median(np.abs(np.diff(heading[::3], 2))) / 9 <= MAX_WIGGLE:
            yield line


def _long_and_straight(tangent: Floats, radius_mm: Floats) -> bool:
    """As in the descending aorta."""
    long = len(tangent) >= np.interp(radius_mm.mean(), *STRAIGHT_LENGTH)
    return bool(long and np.linalg.norm(tangent.mean(0)) > STRAIGHTNESS)

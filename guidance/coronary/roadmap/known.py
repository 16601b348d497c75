"""Carries the vessels of an earlier roadmap into a new one: each frame hides some that another shows."""

import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats
from guidance.coronary.roadmap.strokes import FEWEST_NODES, Strokes

SAME_MM, APART_MM = 1.0, 2.0  # between the lines of two roadmaps
KNOWN_PRIZE = 0.45


def with_known(
    strokes: Strokes, radius_mm: Floats, prize: Floats, lines_mm: list[Floats]
) -> tuple[Strokes, Floats, Floats]:
    """Vouches for the strokes on known lines, and adds the lines that no stroke covers.

    A line's rows are position and radius, about a millimetre apart.
    """
    known_mm = np.vstack(lines_mm)
    vouched = np.isfinite(KDTree(known_mm[:, :2]).query(strokes.position_mm, distance_upper_bound=SAME_MM)[0])
    if not vouched.any():
        return strokes, radius_mm, prize
    bare = np.isinf(KDTree(strokes.position_mm[vouched]).query(known_mm[:, :2], distance_upper_bound=APART_MM)[0])
    steps = np.vstack([np.gradient(line[:, :2], axis=0) for line in lines_mm])
    typical = np.full(len(known_mm), np.median(strokes.height[vouched]))
    known = Strokes(
        stroke=np.repeat(np.arange(len(lines_mm)), [len(line) for line in lines_mm]),
        position_mm=known_mm[:, :2],
        tangent=steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-9),
        height=typical,
        salience=0 * typical,
        scale_mm=known_mm[:, 2],
    ).only(bare)
    known = known.only(np.bincount(known.stroke)[known.stroke] >= FEWEST_NODES)
    known = known._replace(stroke=known.stroke + strokes.stroke[-1])
    return (
        Strokes._make(map(np.concatenate, zip(strokes, known, strict=True))),
        np.r_[radius_mm, known.scale_mm],
        np.r_[np.where(vouched, np.maximum(prize, KNOWN_PRIZE), prize), np.full(len(known.stroke), KNOWN_PRIZE)],
    )

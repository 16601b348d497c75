"""How a heart and its arteries usually lie, and how one patient's does."""

from collections.abc import Mapping

import numpy as np

from guidance.arrays import Floats
from guidance.geometry.tree import Side

# Rows, in LPS: towards the left ventricle's free wall, up towards the anterior groove, and from base to apex.
HEART_AXES = np.array([[0.664, 0.748, 0.0], [0.412, -0.366, 0.835], [0.624, -0.554, -0.551]])
LATERAL, UP, APICAL = range(3)
# Along those axes, from the middle of the base, which the septum passes through.
OSTIUM_MM: dict[Side, Floats] = {"left": np.array([3.0, 33, -15]), "right": np.array([-27.0, 25, -3])}
# The direction in LPS in which each trunk lies from its ostium, when it first gets this far from it.
COURSES = {
    "LAD": {20: (0.9, -0.4, -0.15), 50: (0.7, -0.6, -0.35), 85: (0.45, -0.65, -0.6)},
    "LCX": {20: (0.85, 0.35, -0.4), 50: (0.5, 0.5, -0.7)},
    "RCA": {20: (-0.65, -0.55, -0.5), 50: (-0.5, -0.15, -0.85)},
}
SAME_SINUS_MM = 12.0  # between two ostia on one side
USUAL_FLOW = np.array([0.3, -0.5, -0.8])  # in LPS, down and towards the apex; an inlet faces against it
USUAL_WEIGHT_MM = 28.0  # how much the usual lie counts, as a length of vessel along each axis


def when_away(path_mm: Floats, distance_mm: float) -> Floats:
    """Where a path is from its start when it first gets this far from it, however it winds, or else at its end."""
    offsets = path_mm - path_mm[0]
    return offsets[np.r_[np.linalg.norm(offsets[:-1], axis=1) > distance_mm, True].argmax()]


def on_the_heart(points_mm: Floats, ostia_mm: Mapping[Side, Floats], lad_mm: Floats) -> Floats:
    """Points as (lateral, up, apical) millimetres, on a heart that is turned as its ostia and its LAD show.

    `lad_mm` runs from the ostium, and may be empty. The other trunks vary too much to tell how a heart lies.
    """
    moment = USUAL_WEIGHT_MM**2 * HEART_AXES
    for away_mm, usual in COURSES["LAD"].items():
        if len(lad_mm) and np.linalg.norm(found_mm := when_away(lad_mm, away_mm)) > away_mm:
            moment += np.outer(away_mm * HEART_AXES @ usual, found_mm)
    if len(ostia_mm) == 2:
        moment += 3 * np.outer(OSTIUM_MM["right"] - OSTIUM_MM["left"], ostia_mm["right"] - ostia_mm["left"])
    before, _, after = np.linalg.svd(moment)
    axes = before @ after
    return points_mm @ axes.T - np.mean([axes @ ostia_mm[side] - OSTIUM_MM[side] for side in ostia_mm], axis=0)

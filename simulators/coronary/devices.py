"""Catheters, wires and implants: the sharp dark lines that are not arteries."""

import numpy as np
from numpy.random import Generator

from guidance.arrays import Floats
from guidance.geometry.curves import arc_length, unit
from guidance.geometry.tree import Side
from simulators.coronary.chest import MIDLINE_MM
from simulators.coronary.heart import Heart
from simulators.coronary.shadows import Tubes
from simulators.coronary.shapes import evenly, meander, smoothstep, spline_through

SEATED_MM = 2.0
OPAQUE_TIP_MM = 30.0


class Catheter:
    """A guiding catheter that comes down the aorta, backs against its far wall and sits in an ostium."""

    def __init__(self, rng: Generator, side: Side, ostium_mm: Floats, into_artery: Floats) -> None:
        if side == "left":
            root = np.array([[-19, -5, rng.uniform(-14, 0)], [-31, -10, rng.uniform(6, 16)], [-30, -12, 55]])
        else:
            root = np.array([[11, 9, rng.uniform(-7, 0)], [15, 14, 20], [3, 12, 65]])
        femoral = [[-10, 20, 95], [10, 62, 70], [14, 70, 0], [5, 68, -120], [0, 62, -260]]
        radial = [[-32, 0, 110], [-60, 5, 150], [-150, 10, 170]]
        beyond = np.array(femoral if rng.random() < 0.5 else radial) + ([0, 0, 0] if side == "left" else [21, 20, 9])
        knots_mm = np.vstack([SEATED_MM * into_artery, -5 * into_artery, rng.normal(root, 2), rng.normal(beyond, 5)])
        self._line_mm = evenly(spline_through(ostium_mm + knots_mm, 400), 2.0)
        self._ostium_mm = ostium_mm
        self._follows = 0.08 + 0.92 * np.exp(-((arc_length(self._line_mm) / 75) ** 2))[:, None]
        self._radius_mm, self._density = rng.uniform(0.85, 1.15), rng.uniform(0.08, 0.22)

    def tubes(self, ostium_mm: Floats, contrast_per_mm: float) -> Tubes:
        line_mm = self._line_mm + self._follows * (ostium_mm - self._ostium_mm)
        wall = Tubes.along(line_mm, self._radius_mm, self._density)
        return Tubes.joined([wall, Tubes.along(line_mm, 0.7 * self._radius_mm, contrast_per_mm - 0.6 * self._density)])


def guide_wire(path_mm: Floats) -> Tubes:
    """A 0.014 inch wire with an opaque tip. It cuts the corners of the vessel a little."""
    line_mm = path_mm.copy()
    line_mm[3:-3] = (path_mm[:-6] + path_mm[3:-3] + path_mm[6:]) / 3
    along_mm = arc_length(line_mm)
    return Tubes.along(line_mm, 0.18, 0.3 + 1.3 * smoothstep(along_mm - along_mm[-1] + OPAQUE_TIP_MM))


def pacing_lead_course(rng: Generator, heart: Heart) -> Floats:
    """From the right ventricle's apex back through the atrium and up the vena cava, in the heart's coordinates."""
    apex_mm, valve_mm = heart.surface(np.array([[200, 55], [215, -5]])) * [[0.85], [0.6]]
    knots_mm = np.vstack([apex_mm, valve_mm, valve_mm + np.array([[-28, 12, 12], [-26, 25, 75], [-18, 25, 190]])])
    return evenly(spline_through(rng.normal(knots_mm, 3)), 2.0)


def pacing_lead(course_mm: Floats) -> Tubes:
    electrodes = np.isin(np.arange(len(course_mm)), [1, 2, 7, 8])
    return Tubes.along(course_mm, np.where(electrodes, 1.1, 0.7), np.where(electrodes, 0.6, 0.3))


def sternal_wires(rng: Generator) -> Tubes:
    """Loops round the breastbone, each closed with a twist."""
    angles = np.linspace(0, 2.15 * np.pi, 28)
    parts = []
    for height_mm in np.arange(-60, 100, rng.uniform(20, 28)):
        loop_mm = np.c_[rng.uniform(9, 14) * np.sin(angles), -6 * np.cos(angles), rng.normal(0, 3) * np.sin(angles + 1)]
        twist_mm = loop_mm[-1] + np.outer(np.arange(1, 9), unit(rng.normal(size=3))) + rng.normal(0, 0.35, (8, 3))
        line_mm = np.vstack([loop_mm + 0.5 * meander(rng, 10 * angles, 20), twist_mm])
        parts.append(Tubes.along(line_mm + rng.normal([MIDLINE_MM, -68, height_mm], 2), 0.38, 0.75))
    return Tubes.joined(parts)


def ecg_cable(rng: Generator) -> Tubes:
    """An electrode's stud on the skin, and its cable trailing across the chest."""
    stud_mm = rng.normal([30, -85, 0], [40, 3, 40])
    along_mm = np.arange(0, 300, 3.0)
    heading = unit(rng.normal(size=3) * [1, 0, 1])
    line_mm = stud_mm + np.outer(along_mm, heading) + meander(rng, along_mm, 220) * [9, 2, 9]
    stud = along_mm < 4
    return Tubes.along(line_mm, np.where(stud, 2.5, 0.55), np.where(stud, 0.2, 0.12))

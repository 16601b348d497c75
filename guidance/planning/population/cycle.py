"""One heart's surfaces through a beat, and their alignment in time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.geometry.mesh import Mesh

PHASES = 20
END_SYSTOLE = 0.4  # as in TreeMotion
SYSTOLE_RANGE = (0.15, 0.65)
LEAST_EJECTION = 0.03


@dataclass(frozen=True, eq=False)
class HeartCycle:
    """Landmarks at evenly spaced times, from the R wave up to but not including the next."""

    name: str  # where it came from, for messages
    points_mm: Floats  # (phases, landmarks, 3), LPS
    faces: Ints  # a piece for each chamber or wall

    def ventricle_ml(self) -> Floats:
        """The volume at each phase of the piece that loses the largest share of it: a ventricle's cavity."""
        piece = Mesh(self.points_mm[0], self.faces).pieces
        volumes = np.array([self._volumes_ml(piece[self.faces[:, 0]] == label) for label in range(piece.max() + 1)])
        chambers = volumes[volumes[:, 0] >= 0.1 * volumes[:, 0].max()]
        return chambers[(chambers.min(axis=1) / chambers[:, 0]).argmin()]

    @cached_property
    def systole(self) -> float:
        """The share of the beat from the R wave to the ventricle's smallest volume."""
        times = np.arange(500) / 500
        volumes = periodic(self.ventricle_ml(), times)
        if not volumes.min() < (1 - LEAST_EJECTION) * volumes[0]:
            raise Refusal(f"{self.name}: no chamber shrinks after the first phase, which must be at the R wave")
        systole = float(times[volumes.argmin()])
        if not SYSTOLE_RANGE[0] <= systole <= SYSTOLE_RANGE[1]:
            raise Refusal(f"{self.name}: the ventricle is smallest at {systole:.0%} of the beat; is 0 the R wave?")
        return systole

    def retimed(self) -> "HeartCycle":
        return replace(self, points_mm=retimed(self.points_mm, self.systole))

    def _volumes_ml(self, chosen: Ints) -> Floats:
        """From the piece's own centre, so that an opening at a valve changes little."""
        return np.array([abs(Mesh(points, self.faces[chosen]).volume_mm3) for points in self.points_mm]) / 1000


def periodic(values: Floats, times: Floats | float) -> Floats:
    """Values given along the first axis at even times of a beat, interpolated at other shares of it."""
    identity = np.eye(len(values))
    weights = CubicSpline(np.linspace(0, 1, len(values) + 1), np.r_[identity, identity[:1]], bc_type="periodic")
    return np.tensordot(weights(times), values, 1)


def retimed(values: Floats, systole: float) -> Floats:
    """At the standard phases: systole and diastole are each stretched evenly to put end-systole at 0.4.

    The thesis also warps within them. The tracker does not, so those differences are left for the model to learn.
    """
    return periodic(values, np.interp(np.arange(PHASES) / PHASES, [0, END_SYSTOLE, 1], [0, systole, 1]))


def from_r_wave(values: Floats, start: float) -> Floats:
    """Values at even times that begin at this share of the beat, resampled to begin at 0."""
    return periodic(values, np.arange(len(values)) / len(values) - start)


def standard_phase(time: float, systole: float) -> float:
    """A share of the beat, as scanners give it, on the scale where end-systole is at 0.4."""
    return float(np.interp(time, [0, systole, 1], [0, END_SYSTOLE, 1]))

"""One heart of the population. Three diseases change both its shape and its motion; the rest of each is its own.

Sizes follow published figures: the base descends 7 to 16 mm (Carlsson 2007), the outside shortens by about 15% round
its girth (Nagata 2017), and the ventricle twists about 8° (Takeuchi 2006). The links to shape are invented.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator

from guidance.arrays import Floats, Ints
from guidance.geometry.tree import Tree
from simulators.coronary.heart import Heart
from simulators.coronary.motion import CONTRACTION
from simulators.coronary.patient import Patient, Traits
from simulators.coronary.shapes import smoothstep
from simulators.hearts.anatomy import RADII, Anatomy, Waves

END_SYSTOLE = 0.4
USUAL_SIZE_MM = np.array([48, 37, 78])
CAVITY_MM = 28.0


@dataclass(frozen=True, eq=False)
class BeatingHeart:
    """Coordinates are LPS millimetres about the middle of the base, at the R wave."""

    seed: int
    anatomy: Anatomy
    systole: float  # the share of the beat that it takes
    descent_mm: float
    tricuspid_mm: float  # how much further the right side descends
    squeeze: float
    twist_rad: float
    swing_mm: Floats
    own: tuple[Waves, ...]  # the last two run out of step with the contraction
    courses: tuple[PchipInterpolator, ...]  # how each part of the motion rises and falls with phase

    @classmethod
    def random(cls, seed: int) -> "BeatingHeart":
        rng = np.random.default_rng([seed, 4])
        dilation, thickening, right_load = rng.normal(size=3).clip(-2.2, 2.2)
        growth = 1 + dilation * np.array([0.05, 0.07, 0.01]) + right_load * np.array([0.04, -0.01, 0])
        size_mm = USUAL_SIZE_MM * growth * rng.normal(1, 0.04) * rng.normal(1, 0.015, 3)
        heart = replace(Heart.random(rng), size_mm=size_mm, fullness=rng.normal(0.92 + 0.08 * thickening, 0.02))
        radii = RADII * rng.uniform(0.96, 1.04, RADII.shape)
        radii[0] *= 1 + 0.02 * dilation - 0.035 * thickening
        radii[1] *= 1 + 0.04 * right_load
        vigour = (1 - 0.2 * dilation) * rng.uniform(0.85, 1.1)
        return cls(
            seed,
            Anatomy(heart, radii, Waves.random(rng, 1.8, 90)),
            systole=rng.uniform(0.3, 0.46),
            descent_mm=vigour * rng.normal(9.5 - 1.2 * thickening, 1.3),
            tricuspid_mm=rng.normal(6 - 2 * right_load, 1.5),
            squeeze=vigour * rng.normal(0.24, 0.025),
            twist_rad=vigour * np.radians(rng.normal(8 + 2 * thickening, 2)),
            swing_mm=rng.normal(0, 1.1, 3),
            own=tuple(Waves.random(rng, *wave) for wave in ((1.8, 160), (0.7, 65), (1.2, 170), (0.5, 70))),
            courses=(*(_contraction(rng) for _ in range(6)), _loop(rng), _loop(rng)),
        )

    @property
    def heart(self) -> Heart:
        return self.anatomy.heart

    def coronaries(self) -> Tree:
        """The tree that `simulators.coronary.scenario(self.seed, heart=self.heart)` grows."""
        return Patient(self.seed, Traits(), self.heart).ct

    def beat_mm(self, points_mm: Floats, phase: float | Floats) -> Floats:
        """(..., n, 3): how far (n, 3) points have moved since the R wave, at phases where end-systole is 0.4."""
        weights = np.stack([course(np.mod(phase, 1)) for course in self.courses], axis=-1)
        return np.tensordot(weights, self._fields_mm(points_mm), 1)

    def scanned_phases(self, count: int) -> Floats:
        """The phases that a scanner meets at even times of the beat."""
        return np.interp(np.arange(count) / count, [0, self.systole, 1], [0, END_SYSTOLE, 1])

    def meshes(self, phases: int = 10, landmarks: int = 2000) -> tuple[Floats, Ints]:
        """(phases, landmarks, 3) at even times, and the triangles."""
        points_mm, faces = self.anatomy.surfaces(landmarks)
        return points_mm + self.beat_mm(points_mm, self.scanned_phases(phases)), faces

    def _fields_mm(self, points_mm: Floats) -> Floats:
        axes, size_mm = self.heart.axes, self.heart.size_mm
        lateral, anterior, along = (points_mm @ axes.T).T
        height = along / size_mm[2]
        # The apex stays, and so do the roofs of the atria, which therefore fill as the ventricles empty.
        carried = (1 - 0.9 * height.clip(0, 1.1)) * (1 - 0.7 * smoothstep(-(height + 0.12) / 0.55))
        descent_mm = carried * (self.descent_mm + self.tricuspid_mm * smoothstep(0.1 - lateral / size_mm[0]))
        radial_mm = np.c_[lateral - 0.28 * size_mm[0], anterior] @ axes[:2]
        # The cavity shrinks evenly, and the muscle round it keeps its area, so the wall thickens.
        squares = (radial_mm**2).sum(axis=1) / CAVITY_MM**2 + 1e-9
        inward = self.squeeze * smoothstep((height + 0.4) / 0.45) * -np.expm1(-squares) / squares
        regular = [
            descent_mm[:, None] * axes[2],
            -inward[:, None] * radial_mm,
            self.twist_rad * (height.clip(0, 1.1) - 0.3)[:, None] * np.cross(axes[2], radial_mm),
            np.broadcast_to(self.swing_mm, points_mm.shape),
        ]
        return np.array(regular + [waves(points_mm) for waves in self.own])


def _contraction(rng: Generator) -> PchipInterpolator:
    knots = CONTRACTION.copy()
    knots[1:-1] += rng.uniform(-1, 1, (len(knots) - 2, 2)) * [0.025, 0.07]
    return _periodic(knots)


def _loop(rng: Generator) -> PchipInterpolator:
    return _periodic(np.c_[np.linspace(0, 1, 6), np.r_[0, rng.normal(0, 0.8, 4), 0]])


def _periodic(knots: Floats) -> PchipInterpolator:
    beat = np.array([1, 0])
    return PchipInterpolator(*np.vstack([knots[:-1] - beat, knots, knots[1:] + beat]).T)

"""How one patient's heart moves with each beat and breath, and how it differs from its CT.

Sizes follow published figures: the base descends 7 to 16 mm (Carlsson 2007), the ventricle twists about 8°
(Takeuchi 2006), and a quiet breath lowers the heart 4.9 ± 1.9 mm and turns it 1.5° (Shechter 2004).
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats
from simulators.coronary.heart import Heart
from simulators.coronary.shapes import random_field, smoothstep

# Ejection, relaxation, quick filling, the rest in mid-diastole, and the atrial kick.
CONTRACTION = np.array([(0, 0), (0.08, 0.1), (0.24, 0.72), (0.4, 1), (0.48, 0.9), (0.63, 0.36), (0.84, 0.22), (1, 0)])
PHASES = np.linspace(0, 1, 201)

# (points, 3) to their (phases, points, 3) displacements from the CT, at even phases with end-systole at 0.4.
Heartbeat = Callable[[Floats], Floats]


class Motion:
    """Moves a fixed set of points, given where they lie in the CT."""

    def __init__(
        self,
        rng: Generator,
        heart: Heart,
        points_mm: Floats,
        mismatch_mm: float,
        tilt_deg: float,
        heartbeat: Heartbeat | None,
    ) -> None:
        if heartbeat:
            self._fields_mm = heartbeat(points_mm)
            count = len(self._fields_mm)
            closed = np.eye(count)[:, np.arange(count + 1) % count]
            self._courses = CubicSpline(np.linspace(0, 1, count + 1), closed, axis=1, bc_type="periodic")(PHASES)
            ct_beat_mm: Floats = np.zeros_like(points_mm)
        else:
            fields_mm = (
                _regular_fields(rng, heart, points_mm)
                + _own_fields(rng, points_mm)
                + [_right_swing(rng, heart, points_mm)]
            )
            self._fields_mm = rng.uniform(0.7, 1.25) * np.array(fields_mm)
            # Each field keeps its own time, so a point goes out and comes back by different ways.
            self._courses = np.array([*(_contraction(rng) for _ in fields_mm[:-3]), *(_loop(rng) for _ in range(3))])
            ct_beat_mm = self._beat_mm(rng.uniform(0.68, 1.0))  # the CT caught some moment of late diastole
        mismatch = 0.92 * random_field(rng, points_mm, 130) + 0.38 * random_field(rng, points_mm, 45)
        self._relaxed_mm = points_mm + mismatch_mm * mismatch - ct_beat_mm - heart.centre_mm
        self._lie = Rotation.from_rotvec(rng.normal(0, tilt_deg, 3), degrees=True).as_matrix()

        self.descent_mm = float(np.clip(rng.normal(4.9, 1.9), 2.4, 8))
        self._breath_mm = np.array([rng.normal(0, 0.6), -rng.normal(1.3, 1.2), -self.descent_mm])
        turn = np.radians(rng.normal([-1.5, 0.8, 0], [0.9, 1, 0.6]))
        self._breath_field_mm = np.cross(turn, self._relaxed_mm) + 0.35 * random_field(rng, points_mm, 150)
        self._breath_loop_mm = rng.normal(0, 0.5, 3)  # per unit of airflow: in and out differ too
        self._unrest_mm = rng.uniform(0.15, 0.4) * np.array([random_field(rng, points_mm, 80) for _ in range(3)])
        self._unrest_hz = rng.uniform(0.07, 1.6, 3)

    def shape_mm(self, time_s: float, phase: float, vigour: float, breath: float, airflow: float) -> Floats:
        """The points in the chest, about the heart's centre at rest."""
        unrest_mm = np.tensordot(np.sin(2 * np.pi * self._unrest_hz * time_s + [0, 2, 4]), self._unrest_mm, 1)
        heart_mm = self._relaxed_mm + vigour * self._beat_mm(phase) + breath * self._breath_field_mm + unrest_mm
        return heart_mm @ self._lie.T + breath * self._breath_mm + airflow * self._breath_loop_mm

    def _beat_mm(self, phase: float) -> Floats:
        return np.tensordot([np.interp(phase, PHASES, course) for course in self._courses], self._fields_mm, 1)


def _regular_fields(rng: Generator, heart: Heart, points_mm: Floats) -> list[Floats]:
    """Shortening, contraction, twist and swing at end-systole."""
    lateral, anterior, along = (points_mm @ heart.axes.T).T
    height = np.clip(along / heart.size_mm[2], -0.1, 1.1)
    rightward = smoothstep(-lateral / 45 + 0.1)  # the tricuspid ring descends much further than the mitral
    near_aorta = np.exp(-(lateral**2 + (anterior - 30) ** 2) / 30**2)
    descent_mm = (rng.uniform(7, 12) + rng.uniform(3, 9) * rightward) * (1 - 0.3 * near_aorta) * (1 - 0.92 * height)
    radial_mm = np.c_[lateral - 8, anterior] @ heart.axes[:2]
    weak = 1 - rng.uniform(0, 0.5) * smoothstep(random_field(rng, points_mm, 140)[:, 0])  # a scarred wall
    twist = np.radians(rng.uniform(4, 13)) * (height - 0.3)
    return [
        descent_mm[:, None] * heart.axes[2],
        -rng.uniform(0.07, 0.14) * weak[:, None] * radial_mm,
        twist[:, None] * np.cross(heart.axes[2], radial_mm),
        np.broadcast_to(rng.normal(0, 1.4, 3), points_mm.shape),
    ]


def _own_fields(rng: Generator, points_mm: Floats) -> list[Floats]:
    """What is particular to the patient. The last two run out of step with the contraction."""
    sizes_mm = rng.uniform(0.7, 1.7, 5) * [2.0, 1.0, 0.35, 1.3, 0.6]
    wavelengths_mm = [160, 65, 28, 170, 70]
    return [size * random_field(rng, points_mm, length) for size, length in zip(sizes_mm, wavelengths_mm, strict=True)]


def _right_swing(rng: Generator, heart: Heart, points_mm: Floats) -> Floats:
    """The right coronary lies in its groove like a skipping rope, and swings out of step with the ventricles."""
    lateral, _, along = (points_mm @ heart.axes.T).T
    in_groove = smoothstep(-lateral / 45 + 0.1) * np.exp(-((along / 35) ** 2))
    return in_groove[:, None] * (rng.normal(0, 1.8, 3) + rng.uniform(0.5, 2) * random_field(rng, points_mm, 90))


def _contraction(rng: Generator) -> Floats:
    knots = CONTRACTION.copy()
    knots[1:-1] += rng.uniform(-1, 1, (len(knots) - 2, 2)) * [0.03, 0.09]
    cycle = np.array([1, 0])
    return PchipInterpolator(*np.vstack([knots[:-1] - cycle, knots, knots[1:] + cycle]).T)(PHASES)


def _loop(rng: Generator) -> Floats:
    harmonics = np.arange(1, 4)
    course = np.sin(2 * np.pi * PHASES[:, None] * harmonics + rng.uniform(0, 2 * np.pi, 3)) @ (0.8 / harmonics**1.5)
    return course - course[0]

"""An average heart's contraction, built from published figures and the tree's own extent; it needs no training."""

import numpy as np

from guidance.arrays import Floats

END_SYSTOLE = 0.4  # phase is warped so that systole always ends here
APEX_DIRECTION = np.array([0.62, -0.57, -0.54])  # left, forward and down, in LPS
HEART_RADIUS_MM = 48.0
HEART_LENGTH_MM = 95.0
# Less than the healthy figures, since these hearts are diseased: epicardial shortening of 17.6% and 15.3%
# (Nagata 2017, doi:10.1371/journal.pone.0180584) and a twist of 7.7° (Takeuchi 2006, J Am Soc Echocardiogr 19:1077).
LONG_AXIS_SHORTENING = 0.13
CIRCUMFERENTIAL_SHORTENING = 0.07
TWIST_RAD = np.radians(6.0)


def waveform(phase: Floats) -> Floats:
    """How far the ventricle has contracted: 0 at the R wave, 1 at end-systole, then rapid filling and a rest."""
    knots, values = (
        (0, 0.06, 0.2, 0.32, 0.4, 0.47, 0.6, 0.7, 0.87, 1),
        (0, 0.06, 0.55, 0.92, 1, 0.9, 0.42, 0.24, 0.15, 0),
    )
    return np.interp(phase, knots, values, period=1)


def beat_weights(phase: Floats) -> Floats:
    """(n, 5): the contraction, then the cosine and sine of the first two harmonics."""
    waves = [wave(2 * np.pi * order * phase) for order in (1, 2) for wave in (np.cos, np.sin)]
    return np.column_stack([waveform(phase), *waves])


def systole_s(beat_s: Floats) -> Floats:
    """From the R wave to end-systole: 541 - 2.2 HR ms from the Q wave (Chest 1981, 80:613), less the QRS's lead."""
    return np.clip(0.51 - 0.0021 * 60 / beat_s, 0.2, 0.58 * beat_s)


def contraction_fields(points_mm: Floats) -> Floats:
    """(3, points, 3): displacement at end-systole by long-axis shortening, by narrowing and by twist."""
    axis = APEX_DIRECTION / np.linalg.norm(APEX_DIRECTION)
    relative = points_mm - _heart_centre(points_mm)
    height = relative @ axis
    radial = relative - height[:, None] * axis
    to_apex = np.clip(max(height.max(), 0.55 * HEART_LENGTH_MM) - height, 0, HEART_LENGTH_MM)
    turn = TWIST_RAD * (to_apex / HEART_LENGTH_MM - 0.65)
    return np.array(
        [
            LONG_AXIS_SHORTENING * to_apex[:, None] * axis,
            -CIRCUMFERENTIAL_SHORTENING * radial,
            turn[:, None] * np.cross(axis, radial),
        ]
    )


def _heart_centre(points_mm: Floats) -> Floats:
    """The centre of a heart-sized sphere through the arteries, which lie on the heart's surface."""
    centre = points_mm.mean(axis=0)
    for _ in range(20):
        outward = points_mm - centre
        distance = np.linalg.norm(outward, axis=1, keepdims=True) + 1e-6
        centre = centre + (outward * (1 - HEART_RADIUS_MM / distance)).mean(axis=0)
    return centre

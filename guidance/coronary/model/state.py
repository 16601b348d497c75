"""What belongs to one frame of the window, and how it leads to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from guidance.arrays import Floats
from guidance.estimation.window import Transition

# The weights of the beat's fields: the contraction, then the cosine and sine of two harmonics of the phase.
BEAT = slice(0, 5)
BREATH, BREATH_RATE = 5, 6
# For each view, in its image plane: the shift across and down in millimetres, and the change of magnification.
# They hold the table, the heart's place on it, and the offset between two isocentres.
TABLE = (slice(7, 10), slice(10, 13))

BREATH_MM, BREATH_RAD_S, BREATH_DAMPING = 3.0, 2 * np.pi / 4.2, 0.45
START_SHIFT_MM, START_ZOOM = 60.0, 0.045
DRIFT_MM, DRIFT_ZOOM = 0.3, 0.001  # in a second


@dataclass(frozen=True, eq=False)
class Beat:
    """What the rhythm expects of a frame's BEAT weights. A vague phase gives a small mean and a wide covariance."""

    mean: Floats
    covariance: Floats
    rates: Floats  # of the mean, in a second


def size(views: int) -> int:
    return TABLE[views - 1].stop


@dataclass(frozen=True, eq=False)
class Start:
    """What is known before a track's first frame; by default, nothing of the table or the breath."""

    tables: Mapping[int, tuple[Floats, float]] = field(default_factory=dict)  # by view: shift and uncertainty
    breath: Floats | None = None  # and its rate

    def transition(self, beat: Beat, views: int) -> Transition:
        offset, spreads = np.zeros((2, size(views)))
        breath = slice(BREATH, BREATH_RATE + 1)
        spreads[breath] = BREATH_MM, BREATH_MM * BREATH_RAD_S
        if self.breath is not None:
            offset[breath], spreads[breath] = self.breath, (0.3, 1.5)
        for view in range(views):
            shift_mm, unsure_mm = self.tables.get(view, (np.zeros(2), START_SHIFT_MM))
            offset[TABLE[view]], spreads[TABLE[view]] = (*shift_mm, 0), (unsure_mm, unsure_mm, START_ZOOM)
        return with_beat(Transition(np.zeros((len(offset),) * 2), offset, np.diag(spreads**2)), beat)


def advance(beat: Beat, step_s: float, pans_mm: Floats, slack_mm: Floats) -> Transition:
    """`pans_mm` (views, 2) is the table's move as the background shows it, and `slack_mm` (views,) its uncertainty."""
    matrix, noise = _ageing(round(step_s, 5), len(slack_mm))
    transition = with_beat(Transition(matrix, np.zeros(len(matrix)), noise), beat)
    for table, pan_mm, slack in zip(TABLE, pans_mm, slack_mm.tolist(), strict=False):
        transition.offset[table][:2], slack = pan_mm, min(slack, START_SHIFT_MM)
        for axis, spread in enumerate((slack, slack, slack / 1500), table.start):
            transition.noise[axis, axis] += spread**2
    return transition


@lru_cache(16)
def _ageing(step_s: float, views: int) -> tuple[Floats, Floats]:
    """The matrix and the noise that time alone accounts for."""
    matrix, noise = np.eye(size(views)), np.zeros((size(views),) * 2)
    matrix[BEAT, BEAT] = 0  # all that one frame's beat tells of the next goes through the rhythm

    # Breathing is a damped oscillator driven by noise, whose steady spread is BREATH_MM.
    decay, swing = BREATH_DAMPING * BREATH_RAD_S, BREATH_RAD_S * np.sqrt(1 - BREATH_DAMPING**2)
    generator = np.array([[decay, 1], [-(BREATH_RAD_S**2), -decay]])
    turn = np.exp(-decay * step_s) * (np.cos(swing * step_s) * np.eye(2) + np.sin(swing * step_s) / swing * generator)
    steady = np.diag([BREATH_MM**2, (BREATH_MM * BREATH_RAD_S) ** 2])
    breath = slice(BREATH, BREATH_RATE + 1)
    matrix[breath, breath], noise[breath, breath] = turn, steady - turn @ steady @ turn.T + 1e-6 * np.eye(2)

    for table in TABLE[:views]:
        noise[table, table] = np.diag([DRIFT_MM**2 * step_s + 1e-8] * 2 + [DRIFT_ZOOM**2 * step_s + 1e-12])
    return matrix, noise


def with_beat(transition: Transition, beat: Beat) -> Transition:
    offset, noise = transition.offset.copy(), transition.noise.copy()
    offset[BEAT], noise[BEAT, BEAT] = beat.mean, beat.covariance
    return Transition(transition.matrix, offset, noise)

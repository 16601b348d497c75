"""What belongs to one frame of the window, and how it leads to the next."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats
from guidance.estimation.window import Transition

PHASE, CONTRACTION, BREATH, BREATH_RATE = range(4)
# For each view, in its image plane: the shift across and down in millimetres, and the change of magnification.
# They hold the table, the heart's place on it, and the offset between two isocentres.
TABLE = (slice(4, 7), slice(7, 10))
SIZE = 10

BREATH_MM = 3.0
BREATH_RAD_S = 2 * np.pi / 4.2
BREATH_DAMPING = 0.45
START_SHIFT_MM, START_ZOOM = 60.0, 0.045
DRIFT_MM, DRIFT_ZOOM = 0.3, 0.001  # in a second


@dataclass(frozen=True, eq=False)
class Beat:
    """What the rhythm expects of a frame."""

    mean: Floats  # phase and contraction
    covariance: Floats
    certainty: Floats  # 0 to 1 for each harmonic weight: how far the phase can be trusted to set it
    rates: Floats  # of phase and contraction, in a second
    novelty: float = 0.0  # from 1 until a beat has been seen, down to 0


def start(beat: Beat) -> Transition:
    """The first frame of a run, or of a new search: nothing is known of the table or the breath."""
    offset = np.zeros(SIZE)
    offset[:BREATH] = beat.mean
    table = [START_SHIFT_MM, START_SHIFT_MM, START_ZOOM]
    noise = np.diag(np.square([0, 0, BREATH_MM, BREATH_MM * BREATH_RAD_S, *table, *table]))
    noise[:BREATH, :BREATH] = beat.covariance
    return Transition(np.zeros((SIZE, SIZE)), offset, noise)


def advance(step_s: float, last: Beat, beat: Beat, pans_mm: Floats, slack_mm: Floats) -> Transition:
    """`pans_mm` (views, 2) is the table's move as the background shows it, and `slack_mm` (views,) its uncertainty."""
    matrix, offset, noise = np.eye(SIZE), np.zeros(SIZE), np.zeros((SIZE, SIZE))

    # A departure from the usual beat fades within a fifth of a second.
    memory = np.exp(-step_s / 0.15)
    matrix[PHASE, PHASE], matrix[CONTRACTION, CONTRACTION] = 0, memory
    offset[:BREATH] = beat.mean[0], beat.mean[1] - memory * last.mean[1]
    noise[:BREATH, :BREATH] = beat.covariance

    # Breathing is a damped oscillator driven by noise, whose steady spread is BREATH_MM.
    decay, swing = BREATH_DAMPING * BREATH_RAD_S, BREATH_RAD_S * np.sqrt(1 - BREATH_DAMPING**2)
    generator = np.array([[decay, 1], [-(BREATH_RAD_S**2), -decay]])
    turn = np.exp(-decay * step_s) * (np.cos(swing * step_s) * np.eye(2) + np.sin(swing * step_s) / swing * generator)
    steady = np.diag([BREATH_MM**2, (BREATH_MM * BREATH_RAD_S) ** 2])
    breath = slice(BREATH, BREATH_RATE + 1)
    matrix[breath, breath], noise[breath, breath] = turn, steady - turn @ steady @ turn.T + 1e-6 * np.eye(2)

    for view, table in enumerate(TABLE):
        slack = slack_mm[view] if view < len(slack_mm) else 0.0
        shift, zoom = DRIFT_MM**2 * step_s + slack**2, DRIFT_ZOOM**2 * step_s + (slack / 750) ** 2
        noise[table, table] = np.diag([shift, shift, zoom])
        offset[table.start : table.start + 2] = pans_mm[view] if view < len(pans_mm) else 0
    return Transition(matrix, offset, noise + 1e-12 * np.eye(SIZE))

"""Where the heart is in its cycle, and how fast it beats.

A hidden Markov model on a grid of phase and rate. Unlike the window, which refines one phase, it holds every
hypothesis at once, so it starts from nothing and survives an irregular beat. It hears the contraction that the
window measures, and R waves when there are any.
"""

import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.model.contraction import END_SYSTOLE, systole_s, waveform
from guidance.coronary.model.state import Beat

PHASES = (np.arange(50) + 0.5) / 50
RATES_BPM = np.geomspace(36, 170, 32)
_BEAT_S = 60 / RATES_BPM
# Phase gained in a second, by rate and phase: systole hardly stretches, and diastole takes up the difference.
SPEED = np.where(
    PHASES < END_SYSTOLE,
    (END_SYSTOLE / systole_s(_BEAT_S))[:, None],
    ((1 - END_SYSTOLE) / (_BEAT_S - systole_s(_BEAT_S)))[:, None],
)
USUAL_RATE = np.exp(-0.5 * (np.log(RATES_BPM / 75) / 0.28) ** 2)
USUAL_RATE /= USUAL_RATE.sum()
IRREGULARITY = np.array([0.03, 0.1, 0.25])  # the rate's change from beat to beat: sinus rhythm to fibrillation
_JUMP = np.exp(-0.5 * (np.log(RATES_BPM[:, None] / RATES_BPM) / IRREGULARITY[:, None, None]) ** 2) * USUAL_RATE**0.5
_JUMP /= _JUMP.sum(axis=2, keepdims=True)
JUMP = 0.93 * _JUMP + 0.07 * _JUMP[-1]  # any heart may throw an ectopic beat
MEMORY_S = 4.0
MOST_SIZE = 0.7  # twice the usual: a larger prediction only shrinks the systolic field, and feeds on itself
ECG_TIMEOUT_S = 2.5
_CIRCLE = np.exp(2j * np.pi * PHASES)
_USUAL = waveform(PHASES)
_NEAR = np.exp(-0.5 * (((PHASES[:, None] - PHASES + 0.5) % 1 - 0.5) / 0.03) ** 2)


class Rhythm:
    def __init__(self) -> None:
        self._sum, self._weight = 1.5 * (_USUAL - _USUAL.mean()) / _USUAL.std(), np.full(len(PHASES), 1.5)
        self.belief = np.ones((len(IRREGULARITY), *SPEED.shape)) * USUAL_RATE[:, None]
        self.belief *= np.array([0.6, 0.25, 0.15])[:, None, None]
        self._last_r_s = -np.inf
        self.forget_size()
        self.restart()

    def forget_size(self) -> None:
        """For a window that starts from the prior again, and will fix its own zero and unit of contraction."""
        self._moments = 0.5 * np.array([1, _USUAL.mean(), np.mean(_USUAL**2)])  # as if from half a second
        self._scatter = 0.55**2  # of the contraction about the learnt waveform, relative to its size
        self._watched_s = 0.0
        self._reshape()

    def _reshape(self) -> None:
        """The window fixes the contraction's zero and unit as it pleases; they are read off without needing a phase."""
        weight, total, squares = self._moments.tolist()
        self._level, self._size = total / weight, max(squares / weight - (total / weight) ** 2, 0.2**2) ** 0.5
        self._size = min(self._size, MOST_SIZE)
        shape = self._sum / self._weight
        shape -= shape.sum() / len(shape)
        self.waveform = self._level + shape * self._size / (np.sqrt(shape @ shape / len(shape)) + 1e-6)

    def restart(self) -> None:
        """After a gap the phase is unknown, and the rate is probably much as it was."""
        rates = self.belief.sum(axis=2)
        rates = 0.8 * rates @ _JUMP[1] + 0.2 * rates.sum(axis=1, keepdims=True) * USUAL_RATE
        self.belief = rates[:, :, None] / (SPEED * _BEAT_S[:, None])
        self.belief /= self.belief.sum()
        self._last_r_s = -np.inf

    def advance(self, time_s: float, step_s: float, r_wave: tuple[float, float] | None) -> None:
        """Move on to a frame. `r_wave` is the time of an R wave just reported, and its uncertainty."""
        # While an ECG is heard, a beat that it has not announced has probably not begun.
        heard = time_s - self._last_r_s < ECG_TIMEOUT_S
        self.belief = _advance(self.belief, SPEED, JUMP, step_s, 0.35 if heard and r_wave is None else 1.0)
        if r_wave is not None:
            self._last_r_s, spread_s = r_wave
            since_s = np.where(PHASES < 0.7, PHASES, PHASES - 1) / SPEED
            late = (since_s - (time_s - self._last_r_s)) / np.hypot(spread_s, 0.012)
            self.belief = (self.belief + 1e-4 * self.belief.mean(axis=2, keepdims=True)) * (
                np.exp(-0.5 * late**2) + 1e-4
            )
        elif heard:
            waited_s = time_s - self._last_r_s
            self.belief *= np.where(waited_s - 0.25 > PHASES / SPEED, np.where(PHASES < END_SYSTOLE, 0.3, 1.0), 1.0)
        self.belief /= self.belief.sum()

    def observe(self, contraction: float, variance: float, learn_s: float) -> None:
        """Take the contraction that one frame showed. `learn_s` is the frame's duration if it may be learnt from."""
        if learn_s:
            self._moments = self._moments * np.exp(-learn_s / MEMORY_S) + learn_s * contraction ** np.arange(3)
            self._watched_s += learn_s
            self._reshape()
        level, size = self._level, self._size
        miss = (contraction - self.waveform) / size
        # Neighbouring frames err alike, so each counts for less than its variance says.
        self.belief *= (1 + miss**2 / (5 * (2 * self._scatter + variance / size**2))) ** -3
        self.belief /= self.belief.sum()
        phases = self.belief.sum(axis=(0, 1))
        if learn_s and abs(_CIRCLE @ phases) > 0.85:
            near, keep = _NEAR @ phases, np.exp(-learn_s / (5 * MEMORY_S))
            self._sum = keep * self._sum + near * (contraction - level) / size
            self._weight = keep * self._weight + near
            self._scatter += min(learn_s, 0.2) * (min(max(phases @ miss**2, 0.15**2), 0.75**2) - self._scatter)

    def expect(self, ahead_s: float = 0.0) -> Beat:
        belief = _advance(self.belief, SPEED, JUMP, ahead_s, 1.0) if ahead_s else self.belief
        return Beat(
            *_summarise(belief, SPEED, self.waveform, self._scatter * self._size**2), np.exp(-self._watched_s / 0.8)
        )

    @property
    def rate_bpm(self) -> float | None:
        rates = self.belief.sum(axis=(0, 2))
        centre = rates @ np.log(RATES_BPM)
        return float(np.exp(centre)) if rates @ (np.log(RATES_BPM) - centre) ** 2 < 0.19**2 else None


@kernel
def _summarise(belief: Floats, speed: Floats, shape: Floats, scatter: float) -> tuple[Floats, Floats, Floats, Floats]:
    phases, flow = np.zeros(len(shape)), np.zeros(len(shape))
    for kind in range(len(belief)):
        for rate in range(len(speed)):
            for phase in range(len(shape)):
                phases[phase] += belief[kind, rate, phase]
                flow[phase] += belief[kind, rate, phase] * speed[rate, phase]
    phases, flow = phases / phases.sum(), flow / phases.sum()
    first, second = np.sum(_CIRCLE * phases), np.sum(_CIRCLE**2 * phases)
    mean = np.array([np.angle(first) / (2 * np.pi), np.sum(phases * shape)])
    lead, depth = (PHASES - mean[0] + 0.5) % 1 - 0.5, shape - mean[1]
    both = np.sum(phases * lead * depth)
    covariance = np.array([[np.sum(phases * lead**2) + 0.01**2, both], [both, np.sum(phases * depth**2) + scatter]])
    certainty = np.clip((np.array([abs(first), abs(first), abs(second), abs(second)]) - 0.4) / 0.45, 0.0, 1.0)
    slope = (np.roll(shape, -1) - np.roll(shape, 1)) * len(shape) / 2
    return mean, covariance, certainty, np.array([flow.sum(), np.sum(flow * slope)])


@kernel
def _advance(belief: Floats, speed: Floats, jump: Floats, step_s: float, may_begin: float) -> Floats:
    """Carry each cell along its phase. What passes the R wave draws a new rate; what may not pass waits before it."""
    kinds, rates, phases = belief.shape
    steps = max(int(np.ceil(step_s / 0.07)), 1)
    for _ in range(steps):
        moved, begun = np.zeros_like(belief), np.zeros((rates, phases))
        for kind in range(kinds):
            begun[:] = 0
            for rate in range(rates):
                for phase in range(phases):
                    to = phase + speed[rate, phase] * step_s / steps * phases
                    border = END_SYSTOLE * phases - 0.5 if phase < END_SYSTOLE * phases else phases - 0.5
                    if to > border:
                        to = border + (to - border) * speed[rate, int(border + 1) % phases] / speed[rate, phase]
                    below, mass = int(to), belief[kind, rate, phase]
                    for cell, share in ((below, 1 - (to - below)), (below + 1, to - below)):
                        if cell < phases:
                            moved[kind, rate, cell] += mass * share
                        else:
                            begun[rate, cell - phases] += mass * share * may_begin
                            moved[kind, rate, phases - 2] += mass * share * (1 - may_begin) * 0.3
            moved[kind] += jump[kind].T @ begun
        belief = 0.9995 * moved + 0.0005 * moved.sum(axis=0) / kinds + 1e-12
    return belief

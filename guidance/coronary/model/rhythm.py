"""Where the heart is in its cycle, and how fast it beats.

A hidden Markov model on a grid of irregularity, rate and phase. It holds every phase at once, so it starts from
nothing and survives an irregular beat. It hears R waves, and the beat's weights as the window measures them, and it
gives the window the mean and covariance of those weights: expectation propagation between the two.
Each phase has fixed weights, which is what keeps the beat from trading places with the shape or the breath.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.coronary.model.contraction import END_SYSTOLE, beat_weights, systole_s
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
USUAL_IRREGULARITY = np.array([0.6, 0.25, 0.15])
_JUMP = np.exp(-0.5 * (np.log(RATES_BPM[:, None] / RATES_BPM) / IRREGULARITY[:, None, None]) ** 2) * USUAL_RATE**0.5
_JUMP /= _JUMP.sum(axis=2, keepdims=True)
JUMP = 0.93 * _JUMP + 0.07 * _JUMP[-1]  # any heart may throw an ectopic beat
ECG_TIMEOUT_S = 2.5
UNANNOUNCED = 0.35  # while an ECG is heard, the chance that a beat begins a frame before it is told of

WEIGHTS = beat_weights(PHASES)
SCATTER = np.diag(np.square([0.13, 0.15, 0.15, 0.2, 0.2]))  # of the weights at one phase, from beat to beat
TEMPERING, TAIL = 0.6, 8.0  # neighbouring frames err alike, and now and then wildly
_SLOPES = (np.roll(WEIGHTS, -1, 0) - np.roll(WEIGHTS, 1, 0)) * len(PHASES) / 2
_CIRCLE = np.exp(2j * np.pi * PHASES)


def _stationary(rates: Floats) -> Floats:
    belief = rates[:, :, None] / (SPEED * _BEAT_S[:, None])
    return belief / belief.sum()


@dataclass(frozen=True, eq=False)
class Rhythm:
    """The belief at one frame. Its methods return new ones."""

    before: Floats = field(default_factory=lambda: _stationary(USUAL_IRREGULARITY[:, None] * USUAL_RATE))
    ecg: Floats | float = 1.0  # the likelihood of what the ECG said at this frame
    image: Floats | float = 1.0  # and of what the image showed, by phase
    step_s: float = 0.0  # since the frame before
    may_begin: float = 1.0
    since_r_s: float = np.inf
    motion: Floats | None = None  # of the tree since the frame before, while the first beats are being read

    @cached_property
    def belief(self) -> Floats:
        belief = self.before * self.ecg * self.image
        return belief / belief.sum()

    @cached_property
    def beat(self) -> Beat:
        return _beat(self.belief)

    def restarted(self) -> "Rhythm":
        """After a gap the phase is unknown, and the rate is probably much as it was."""
        rates = self.belief.sum(axis=2)
        return Rhythm(_stationary(0.8 * rates @ _JUMP[1] + 0.2 * rates.sum(axis=1, keepdims=True) * USUAL_RATE))

    def advanced(self, step_s: float, r_wave: tuple[float, float] | None = None) -> "Rhythm":
        """`r_wave` is how long ago an R wave fell that has just been reported, and that time's uncertainty."""
        since_r_s = self.since_r_s + step_s
        may_begin = UNANNOUNCED if since_r_s < ECG_TIMEOUT_S and not r_wave else 1.0
        ecg: Floats | float = 1.0
        before = _carried(self.belief, SPEED, JUMP, step_s, may_begin, False)
        if r_wave:
            since_r_s, spread_s = r_wave
            late = (np.where(PHASES < 0.7, PHASES, PHASES - 1) / SPEED - since_r_s) / np.hypot(spread_s, 0.012)
            before, ecg = before + 1e-4 * before.mean(axis=2, keepdims=True), np.exp(-0.5 * late**2) + 1e-4
        elif since_r_s < ECG_TIMEOUT_S:
            ecg = np.where((since_r_s - 0.25 > PHASES / SPEED) & (PHASES < END_SYSTOLE), 0.3, 1.0)
        return Rhythm(before, ecg, 1.0, step_s, may_begin, since_r_s)

    def following(self, earlier: "Rhythm", image: Floats) -> "Rhythm":
        """The same frame, after another belief about the one before, and with another reading of its image."""
        before = _carried(earlier.belief, SPEED, JUMP, self.step_s, self.may_begin, False)
        return replace(self, before=before + 1e-4 * before.mean(axis=2, keepdims=True), image=image)

    def observed(self, mean: Floats, covariance: Floats) -> "Rhythm":
        """Given the window's posterior of the weights, from which this rhythm's own prediction is divided out."""
        posterior, prior = np.linalg.inv(covariance), np.linalg.inv(self.beat.covariance)
        information, potential = posterior - prior, posterior @ mean - prior @ self.beat.mean
        scattered = np.linalg.solve(np.eye(len(mean)) + information @ SCATTER, np.c_[information, potential])
        misfit = ((WEIGHTS @ scattered[:, :-1] - 2 * scattered[:, -1]) * WEIGHTS).sum(axis=1)
        return replace(self, image=(1 + TEMPERING * (misfit - misfit.min()) / TAIL) ** (-TAIL / 2 - 1))

    @property
    def phase(self) -> float | None:
        mean = _CIRCLE @ self.belief.sum(axis=(0, 1))
        return float(np.angle(mean) / (2 * np.pi) % 1) if abs(mean) > 0.72 else None

    @property
    def rate_bpm(self) -> float | None:
        rates = self.belief.sum(axis=(0, 2))
        centre = rates @ np.log(RATES_BPM)
        return float(np.exp(centre)) if rates @ (np.log(RATES_BPM) - centre) ** 2 < 0.19**2 else None


def in_hindsight(rhythms: Sequence[Rhythm]) -> list[Beat]:
    """For each of some successive frames, its beat as all the others' images tell it."""
    return [_beat(belief) for belief in _backward_pass(rhythms)][::-1]


def smoothed(rhythms: Sequence[Rhythm]) -> list[Rhythm]:
    """The same as beliefs, each standing alone."""
    return [Rhythm(belief) for belief in _backward_pass(rhythms)][::-1]


def _backward_pass(rhythms: Sequence[Rhythm]) -> Iterator[Floats]:
    later = np.ones_like(rhythms[-1].before)
    for rhythm in reversed(rhythms):
        later = later * rhythm.ecg
        yield rhythm.before * later
        later = later * rhythm.image
        later = _carried(later / later.sum(), SPEED, JUMP, rhythm.step_s, rhythm.may_begin, True)


def _beat(belief: Floats) -> Beat:
    return Beat(*_moments(belief, SPEED, WEIGHTS, _SLOPES, SCATTER))


@kernel
def _moments(
    belief: Floats, speed: Floats, weights: Floats, slopes: Floats, scatter: Floats
) -> tuple[Floats, Floats, Floats]:
    phases, flow = np.zeros(len(weights)), np.zeros(len(weights))
    for kind in range(len(belief)):
        for rate in range(len(speed)):
            for phase in range(len(weights)):
                phases[phase] += belief[kind, rate, phase]
                flow[phase] += belief[kind, rate, phase] * speed[rate, phase]
    total = phases.sum()
    mean, covariance, rates = np.zeros(len(scatter)), scatter.copy(), np.zeros(len(scatter))
    for i in range(len(mean)):
        for phase in range(len(weights)):
            mean[i] += phases[phase] * weights[phase, i] / total
            rates[i] += flow[phase] * slopes[phase, i] / total
        for j in range(i + 1):
            for phase in range(len(weights)):
                covariance[i, j] += (
                    phases[phase] * (weights[phase, i] - mean[i]) * (weights[phase, j] - mean[j]) / total
                )
            covariance[j, i] = covariance[i, j]
    return mean, covariance, rates


@kernel
def _carried(values: Floats, speed: Floats, jump: Floats, step_s: float, may_begin: float, backwards: bool) -> Floats:
    """Moves each cell along its phase, or does the transpose. What passes the R wave draws a new rate."""
    kinds, rates, phases = values.shape
    if step_s <= 0:
        return np.ones_like(values) if backwards else values  # a belief that stands alone hears nothing of the next
    steps = max(int(np.ceil(step_s / 0.07)), 1)
    to = np.empty((rates, phases))
    for rate in range(rates):
        for phase in range(phases):
            cell = phase + speed[rate, phase] * step_s / steps * phases
            border = END_SYSTOLE * phases - 0.5 if phase < END_SYSTOLE * phases else phases - 0.5
            beyond = speed[rate, int(border + 1) % phases] / speed[rate, phase]
            to[rate, phase] = cell if cell <= border else border + (cell - border) * beyond
    spill = int(to.max()) + 2 - phases
    for _ in range(steps):
        moved, longer = np.empty_like(values), np.empty((rates, phases + spill))  # longer by the next beat's start
        for kind in range(kinds):
            given, result = values[kind], moved[kind]
            longer[:] = 0
            if backwards:
                longer[:, :phases] = given
            else:
                for rate in range(rates):
                    for phase in range(phases):
                        below = int(to[rate, phase])
                        share = (to[rate, phase] - below) * given[rate, phase]
                        longer[rate, below] += given[rate, phase] - share
                        longer[rate, below + 1] += share
                result[:] = longer[:, :phases]
            for rate in range(rates):
                for cell in range(spill):
                    # What may not begin waits at the end of diastole.
                    if backwards:
                        longer[rate, phases + cell] = 0.3 * (1 - may_begin) * given[rate, phases - 2]
                    else:
                        result[rate, phases - 2] += 0.3 * (1 - may_begin) * longer[rate, phases + cell]
                    for new in range(rates):
                        if backwards:
                            longer[rate, phases + cell] += may_begin * jump[kind, rate, new] * given[new, cell]
                        else:
                            result[new, cell] += may_begin * jump[kind, rate, new] * longer[rate, phases + cell]
            if backwards:
                for rate in range(rates):
                    for phase in range(phases):
                        below = int(to[rate, phase])
                        share = to[rate, phase] - below
                        result[rate, phase] = (1 - share) * longer[rate, below] + share * longer[rate, below + 1]
        for rate in range(rates):
            for phase in range(phases):
                mixed = 0.0005 * (moved[0, rate, phase] + moved[1, rate, phase] + moved[2, rate, phase]) / kinds + 1e-12
                for kind in range(kinds):
                    moved[kind, rate, phase] = 0.9995 * moved[kind, rate, phase] + mixed
        values = moved
    return values

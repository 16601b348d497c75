"""Where the heart is in its cycle, and how fast it beats.

A hidden Markov model on a grid of irregularity, rate and phase. It holds every phase at once, so it starts from
nothing and survives an irregular beat. It hears R waves, and the beat's weights as the window measures them, and it
gives the window the mean and covariance of those weights: expectation propagation between the two.
Each phase has fixed weights, which is what keeps the beat from trading places with the shape or the breath.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from guidance.arrays import Floats, Ints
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
ECG_TIMEOUT_S, LONGEST_STEP_S = 2.5, 0.07
WAITING = 0.3  # of what may not begin, the share that waits at the end of diastole
UNANNOUNCED = 0.35  # while an ECG is heard, the chance that a beat begins a frame before it is told of

WEIGHTS = beat_weights(PHASES)
SCATTER = np.diag(np.square([0.13, 0.15, 0.15, 0.2, 0.2]))  # of the weights at one phase, from beat to beat
TEMPERING, TAIL = 0.6, 8.0  # neighbouring frames err alike, and now and then wildly
_SLOPES = (np.roll(WEIGHTS, -1, 0) - np.roll(WEIGHTS, 1, 0)) * len(PHASES) / 2
_ANY_PHASE = np.full((len(PHASES), 1), 1e-4 / len(PHASES))  # what is left for a phase that was ruled out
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
        before = _carried(self.belief, step_s, may_begin)
        if r_wave:
            since_r_s, spread_s = r_wave
            late = (np.where(PHASES < 0.7, PHASES, PHASES - 1) / SPEED - since_r_s) / np.hypot(spread_s, 0.012)
            before, ecg = before + before @ _ANY_PHASE, np.exp(-0.5 * late**2) + 1e-4
        elif since_r_s < ECG_TIMEOUT_S:
            ecg = np.where((since_r_s - 0.25 > PHASES / SPEED) & (PHASES < END_SYSTOLE), 0.3, 1.0)
        return Rhythm(before, ecg, 1.0, step_s, may_begin, since_r_s)

    def following(self, earlier: "Rhythm", image: Floats) -> "Rhythm":
        """The same frame, after another belief about the one before, and with another reading of its image."""
        before = _carried(earlier.belief, self.step_s, self.may_begin)
        return replace(self, before=before + before @ _ANY_PHASE, image=image)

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
        later = _carried(later / later.sum(), rhythm.step_s, rhythm.may_begin, True)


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


def _carried(values: Floats, step_s: float, may_begin: float, backwards: bool = False) -> Floats:
    """Moves each cell along its phase, or does the transpose. What passes the R wave draws a new rate."""
    if step_s <= 0:
        return np.ones_like(values) if backwards else values  # a belief that stands alone hears nothing of the next
    steps = int(np.ceil(step_s / LONGEST_STEP_S))
    moves = _moves(round(step_s / steps, 4))
    for _ in range(steps):
        values = (_backwards if backwards else _forwards)(values, *moves, JUMP, may_begin)
    return values


@lru_cache(64)
def _moves(step_s: float) -> tuple[Ints, Floats, int]:
    """By rate and phase: the cell reached, and the share that goes one further; and how many lie in the next beat."""
    cells = np.arange(len(PHASES))
    border = np.where(PHASES < END_SYSTOLE, END_SYSTOLE, 1) * len(PHASES) - 0.5
    to = cells + SPEED * step_s * len(PHASES)
    to = np.minimum(to, border) + np.maximum(to - border, 0) * SPEED[:, (border + 1).astype(int) % len(PHASES)] / SPEED
    return to.astype(np.uint32), to % 1, max(int(to.max()) + 2 - len(PHASES), 1)


@kernel
def _forwards(values: Floats, to: Ints, share: Floats, spill: int, jump: Floats, may_begin: float) -> Floats:
    kinds, rates, phases = values.shape
    moved, longer, begun = np.empty_like(values), np.empty(phases + spill), np.empty((spill, rates))
    for kind in range(kinds):
        begun[:] = 0
        for rate in range(rates):
            longer[:] = 0
            for phase in range(phases):
                further = share[rate, phase] * values[kind, rate, phase]
                longer[to[rate, phase]] += values[kind, rate, phase] - further
                longer[to[rate, phase] + 1] += further
            for cell in range(spill):
                longer[phases - 2] += WAITING * (1 - may_begin) * longer[phases + cell]
                for new in range(rates):
                    begun[cell, new] += may_begin * longer[phases + cell] * jump[kind, rate, new]
            for phase in range(phases):
                moved[kind, rate, phase] = longer[phase]
        for rate in range(rates):
            for cell in range(spill):
                moved[kind, rate, cell] += begun[cell, rate]
    return _mixed(moved)


@kernel
def _backwards(values: Floats, to: Ints, share: Floats, spill: int, jump: Floats, may_begin: float) -> Floats:
    kinds, rates, phases = values.shape
    moved, longer, begun = np.empty_like(values), np.empty(phases + spill), np.empty((spill, rates))
    for kind in range(kinds):
        for rate in range(rates):
            for cell in range(spill):
                begun[cell, rate] = values[kind, rate, cell]
        for rate in range(rates):
            for phase in range(phases):
                longer[phase] = values[kind, rate, phase]
            for cell in range(spill):
                total = 0.0
                for new in range(rates):
                    total += jump[kind, rate, new] * begun[cell, new]
                longer[phases + cell] = may_begin * total + WAITING * (1 - may_begin) * longer[phases - 2]
            for phase in range(phases):
                here, further = longer[to[rate, phase]], longer[to[rate, phase] + 1]
                moved[kind, rate, phase] = here + share[rate, phase] * (further - here)
    return _mixed(moved)


@kernel
def _mixed(values: Floats) -> Floats:
    """A rhythm may change its kind."""
    by_kind = values.reshape(3, -1)
    for k in range(by_kind.shape[1]):
        mixed = 0.0005 * (by_kind[0, k] + by_kind[1, k] + by_kind[2, k]) / 3 + 1e-12
        for kind in range(3):
            by_kind[kind, k] = 0.9995 * by_kind[kind, k] + mixed
    return values

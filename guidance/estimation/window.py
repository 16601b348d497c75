"""A fixed-lag smoother over one block of unknowns that all frames share, and a small state for each frame.

Every frame in the window is relinearised and re-solved from the last solution. A frame that leaves is marginalised
into the prior exactly once, so the cost per frame is constant, and a linear problem gives the batch solution.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas

from guidance.arrays import Floats
from guidance.compiled import kernel
from guidance.estimation.gaussian import cholesky, inverse


class Normal(NamedTuple):
    """Views into the normal equations `information @ step = gradient`, for the shared block and one frame.

    With whitened residuals r (observed minus predicted) and Jacobians S and F of the prediction, a measurement adds
    S'S to `shared`, F'S to `cross`, F'F to `frame`, S'r to `shared_gradient` and F'r to `frame_gradient`.
    Only the lower triangle of `shared` is read.
    """

    shared: Floats
    cross: Floats
    frame: Floats
    shared_gradient: Floats
    frame_gradient: Floats


class Measurement(Protocol):
    def linearise(self, shared: Floats, frame: Floats, normal: Normal) -> None:
        """Add this measurement's terms, at the given estimate, to the normal equations."""


@dataclass(frozen=True, eq=False)
class Transition:
    """`state = matrix @ previous + offset`, plus Gaussian noise. A zero matrix makes a fresh start."""

    matrix: Floats
    offset: Floats
    noise: Floats  # covariance, positive definite


@dataclass(eq=False)
class Slot:
    """One frame in the window. Its state may be set to a better first guess before solving."""

    state: Floats
    transition: Transition
    measurements: list[Measurement] = field(default_factory=list)


class Window:
    """Call `push` for each frame, give the slot its measurements, then `solve`.

    The shared block is by far the largest, so it is kept apart from the frames' blocks and copied once a solve.
    """

    def __init__(self, shared_mean: Floats, shared_information: Floats, frame_size: int, length: int) -> None:
        self.shared = np.array(shared_mean, float)
        self.slots: list[Slot] = []
        self.length = length
        n, m = self._n, self._m = len(self.shared), frame_size
        self._departed = np.zeros(m)
        # Over the shared block and the last frame to have left, with its gradient at `_prior_at`.
        self._prior = Normal(
            np.array(shared_information, float, order="F"), np.zeros((m, n)), np.eye(m), np.zeros(n), np.zeros(m)
        )
        self._prior_at = self.shared.copy(), self._departed.copy()
        self._factor = _Factor(*np.zeros((3, 0, 0)))

    @property
    def newest(self) -> Floats:
        return self.slots[-1].state if self.slots else self._departed

    def push(self, transition: Transition) -> Slot:
        """Open a frame at its predicted state, retiring the oldest while the window is full."""
        while len(self.slots) >= self.length:
            self.retire()
        self.slots.append(Slot(transition.matrix @ self.newest + transition.offset, transition))
        return self.slots[-1]

    def solve(self, iterations: int = 1, tolerance: float = 1e-3) -> None:
        """Gauss-Newton on the whole window, until a step gains less than `tolerance` in chi-square."""
        for _ in range(iterations):
            normal = self._assemble(self.slots, self._prior.shared.copy(order="F"))
            frames, tie, shared = self._factor = _factorise(normal, self._m)
            on_frames = _solve(frames, normal.frame_gradient)
            on_shared = _solve(shared, normal.shared_gradient - on_frames @ tie)
            shared_step = _solve(shared, on_shared, transposed=True)
            self.shared, step = (
                self.shared + shared_step,
                _solve(frames, on_frames - tie @ shared_step, transposed=True),
            )
            states = np.array([self._departed, *(slot.state for slot in self.slots)])
            self._departed, *moved = states + step.reshape(-1, self._m)
            for slot, state in zip(self.slots, moved, strict=True):
                slot.state = state
            if on_shared @ on_shared + on_frames @ on_frames < tolerance:
                break

    def root(self, by_shared: Floats, by_frame: Floats, slot: int = -1) -> Floats:
        """A matrix R whose R'R is the covariance of `by_shared @ shared + by_frame @ state`, as of the last solve.

        It has the precision of `by_shared`; single takes half the time.
        """
        (frames, tie, shared), start = self._factor, self._m * (slot + 1 + len(self.slots) * (slot < 0))
        on_frames = np.zeros((len(frames) - start, len(by_frame)))
        on_frames[: self._m] = by_frame.T
        on_frames = _solve(frames[start:, start:], on_frames).astype(by_shared.dtype)
        left = by_shared - on_frames.T @ tie[start:].astype(by_shared.dtype)
        return np.concatenate([on_frames, _solve(shared.astype(by_shared.dtype, copy=False), left.T)])

    def covariance(self, slot: int = -1) -> Floats:
        """The joint covariance of the shared block and one frame's state, in that order, as of the last solve."""
        identity = np.eye(self._n + self._m)
        root = self.root(identity[:, : self._n], identity[:, self._n :], slot)
        return root.T @ root

    def frame_covariance(self) -> Floats:
        """The covariance of the newest state alone, as of the last solve."""
        root = self.root(np.zeros((self._m, self._n)), np.eye(self._m))
        return root.T @ root

    def retire(self) -> None:
        """Fold the oldest frame into the prior, at its present linearisation."""
        slot = self.slots.pop(0)
        # The frame that left before is tied to nothing in the window any more, so it is integrated out.
        self._prior = _without_first(self._assemble([slot], self._prior.shared), self._m)
        self._departed = slot.state
        self._prior_at = self.shared.copy(), self._departed.copy()

    def forget(self, change: Transition) -> None:
        """Pass what the frames that have left say of the shared block through a transition. Solve again afterwards."""
        self._move_prior()
        prior, n = self._prior, self._n
        covariance = inverse(np.block([[prior.shared, prior.cross.T], [prior.cross, prior.frame]]))
        step = covariance @ np.r_[prior.shared_gradient, prior.frame_gradient]
        step[:n] = change.matrix @ (self.shared + step[:n]) + change.offset - self.shared
        covariance[:n] = change.matrix @ covariance[:n]
        covariance[:, :n] = covariance[:, :n] @ change.matrix.T
        covariance[:n, :n] += change.noise
        information = inverse(covariance)
        blocks = np.asfortranarray(information[:n, :n]), information[n:, :n], information[n:, n:]
        self._prior = Normal(*blocks, *np.split(information @ step, [n]))

    def copy(self) -> "Window":
        """An independent window with the same frames."""
        twin = copy(self)
        twin.slots = [replace(slot, measurements=list(slot.measurements)) for slot in self.slots]
        twin._prior = self._prior._replace(shared=self._prior.shared.copy(order="F"))
        return twin

    def shared_information(self) -> Floats:
        """What all frames so far say of the shared block, with the frames' own states integrated out."""
        normal = self._assemble(self.slots, self._prior.shared.copy(order="F"))
        lower = np.tril(_without_first(normal, len(normal.frame)).shared)
        return lower + np.tril(lower, -1).T

    def _assemble(self, slots: list[Slot], shared: Floats) -> Normal:
        """The normal equations, with the frames [departed, *slots] as one. `shared` is the prior's, to be added to."""
        self._move_prior()
        m, size = self._m, self._m * (1 + len(slots))
        cross, frames, gradient = np.zeros((size, self._n)), np.zeros((size, size)), np.zeros(size)
        cross[:m], frames[:m, :m], gradient[:m] = self._prior.cross, self._prior.frame, self._prior.frame_gradient
        shared_gradient = self._prior.shared_gradient.copy()
        if slots:
            _add_transitions(frames, gradient, self._departed, slots)
        for place, slot in enumerate(slots, 1):
            own = slice(place * m, place * m + m)
            normal = Normal(shared, cross[own], frames[own, own], shared_gradient, gradient[own])
            for measurement in slot.measurements:
                measurement.linearise(self.shared, slot.state, normal)
        return Normal(shared, cross, frames, shared_gradient, gradient)

    def _move_prior(self) -> None:
        """Bring the prior's gradient to the present estimate."""
        prior, shared, frame = self._prior, self.shared - self._prior_at[0], self._departed - self._prior_at[1]
        if shared.any() or frame.any():
            self._prior = prior._replace(
                shared_gradient=prior.shared_gradient
                - blas.dsymv(1.0, prior.shared, shared, lower=1)
                - frame @ prior.cross,
                frame_gradient=prior.frame_gradient - prior.cross @ shared - prior.frame @ frame,
            )
            self._prior_at = self.shared.copy(), self._departed.copy()


def _add_transitions(frames: Floats, gradient: Floats, departed: Floats, slots: list[Slot]) -> None:
    """To the lower block triangle of the frames' information, and to their gradient."""
    matrices = np.array([slot.transition.matrix for slot in slots])
    stiffness = np.linalg.inv([slot.transition.noise for slot in slots])
    states = np.array([departed, *(slot.state for slot in slots)])[..., None]
    misses = matrices @ states[:-1] + np.array([slot.transition.offset for slot in slots])[..., None] - states[1:]
    coupling, pulls, before = stiffness @ matrices, stiffness @ misses, np.arange(len(slots))
    blocks, gradients = frames.reshape(2 * (len(states), len(departed))), gradient.reshape(states.shape)
    blocks[before + 1, :, before + 1], blocks[before + 1, :, before] = stiffness, -coupling
    blocks[before, :, before] += matrices.mT @ coupling
    gradients[1:] += pulls
    gradients[:-1] -= matrices.mT @ pulls


class _Factor(NamedTuple):
    """The lower Cholesky factor [[frames, 0], [tie', shared]]."""

    frames: Floats
    tie: Floats
    shared: Floats


def _factorise(normal: Normal, frame_size: int) -> _Factor:
    frames, tie = cholesky(normal.frame), normal.cross
    _substitute(frames, tie, frame_size)
    return _Factor(frames, tie, cholesky(blas.dsyrk(-1.0, tie.T, 1.0, normal.shared, lower=1, overwrite_c=1), True))


@kernel
def _substitute(lower: Floats, right: Floats, block: int) -> None:
    """Solves in place. A frame is tied only to the one before, so most of the factor is zero."""
    for i in range(len(lower)):
        for j in range(max(i // block - 1, 0) * block, i):
            factor = lower[i, j]
            if factor != 0:
                for k in range(right.shape[1]):
                    right[i, k] -= factor * right[j, k]
        scale = 1 / lower[i, i]
        for k in range(right.shape[1]):
            right[i, k] *= scale


def _without_first(normal: Normal, count: int) -> Normal:
    """Integrates out the first `count` of the frames' unknowns. The shared block is updated in place."""
    factor = cholesky(normal.frame[:count, :count])
    on_shared, on_frame = _solve(factor, normal.cross[:count]), _solve(factor, normal.frame[count:, :count].T)
    pull = _solve(factor, normal.frame_gradient[:count])
    return Normal(
        blas.dsyrk(-1.0, on_shared, 1.0, normal.shared, trans=1, lower=1, overwrite_c=1),
        normal.cross[count:] - on_frame.T @ on_shared,
        normal.frame[count:, count:] - on_frame.T @ on_frame,
        normal.shared_gradient - pull @ on_shared,
        normal.frame_gradient[count:] - pull @ on_frame,
    )


def _solve(lower: Floats, right: Floats, transposed: bool = False) -> Floats:
    """SciPy's `solve_triangular` without its checks, which take longer than the small solves do."""
    if not right.size:
        return right
    if right.ndim == 1:
        return blas.dtrsv(lower, right, lower=1, trans=transposed)
    return (blas.strsm if lower.dtype == np.float32 else blas.dtrsm)(1.0, lower, right, lower=1, trans_a=transposed)

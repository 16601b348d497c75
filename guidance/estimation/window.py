"""A fixed-lag smoother over one block of unknowns that all frames share, and a small state for each frame.

Every frame in the window is relinearised and re-solved from the last solution. A frame that leaves is marginalised
into the prior exactly once, so the cost per frame is constant, and a linear problem gives the batch solution.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack

from guidance.arrays import Floats, Ints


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

    def __post_init__(self) -> None:
        self.stiffness = np.linalg.inv(self.transition.noise)


class Window:
    """Call `push` for each frame, give the slot its measurements, then `solve`."""

    def __init__(self, shared_mean: Floats, shared_information: Floats, frame_size: int, length: int) -> None:
        self.shared = np.array(shared_mean, float)
        self.slots: list[Slot] = []
        self.length = length
        self._n, self._m = len(self.shared), frame_size
        # The prior is in information form, over the shared block and the last frame to have left.
        self._information = np.zeros((self._n + frame_size,) * 2, order="F")
        self._information[: self._n, : self._n] = shared_information
        self._information[self._n :, self._n :] = np.eye(frame_size)
        self._potential = np.r_[shared_information @ self.shared, np.zeros(frame_size)]
        self._departed = np.zeros(frame_size)
        self._factor = np.zeros((0, 0))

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
            information, gradient = self._assemble(self.slots)
            self._factor = _cholesky(information)
            step = blas.dtrsv(self._factor, blas.dtrsv(self._factor, gradient, lower=1), lower=1, trans=1)
            self.shared = self.shared + step[: self._n]
            self._departed, *states = self._states(self.slots) + step[self._n :].reshape(-1, self._m)
            for slot, state in zip(self.slots, states, strict=True):
                slot.state = state
            if step @ gradient < tolerance:
                break

    def root(self, by_shared: Floats, by_frame: Floats, slot: int = -1) -> Floats:
        """A matrix R whose R'R is the covariance of `by_shared @ shared + by_frame @ state`, as of the last solve."""
        start = self._n + self._m * (slot + 1 + len(self.slots) * (slot < 0))
        jacobian = np.zeros((len(self._factor), len(by_shared)), order="F")
        jacobian[: self._n], jacobian[start : start + self._m] = by_shared.T, by_frame.T
        return blas.dtrsm(1.0, self._factor, jacobian, lower=1, overwrite_b=1)

    def rough_covariance(self, by_shared: Floats, by_frame: Floats) -> Floats:
        """The covariance that `root` gives for the newest frame, in single precision and half the time."""
        jacobian = np.zeros((len(self._factor), len(by_shared)), np.float32, order="F")
        jacobian[: self._n], jacobian[-self._m :] = by_shared.T, by_frame.T
        root = blas.strsm(1.0, self._factor.astype(np.float32), jacobian, lower=1, overwrite_b=1)
        return (root.T @ root).astype(float)

    def covariance(self, slot: int = -1) -> Floats:
        """The joint covariance of the shared block and one frame's state, in that order, as of the last solve."""
        identity = np.eye(self._n + self._m)
        root = self.root(identity[:, : self._n], identity[:, self._n :], slot)
        return root.T @ root

    def frame_covariance(self) -> Floats:
        """The covariance of the newest state alone, as of the last solve."""
        corner = self._factor[-self._m :, -self._m :]
        inverse = blas.dtrsm(1.0, corner, np.eye(self._m), lower=1)
        return inverse.T @ inverse

    def retire(self) -> None:
        """Fold the oldest frame into the prior, at its present linearisation."""
        n, m = self._n, self._m
        slot = self.slots.pop(0)
        information, gradient = self._assemble([slot])
        potential = gradient + blas.dsymv(1.0, information, np.r_[self.shared, self._departed, slot.state], lower=1)
        # The frame that left before is tied to nothing in the window any more, so it is integrated out.
        gone, kept = slice(n, n + m), np.r_[:n, n + m : n + 2 * m]
        whiten = lapack.dtrtri(np.linalg.cholesky(information[gone, gone]), lower=1)[0]
        tie = whiten @ np.c_[information[gone, :n], information[n + m :, gone].T]
        prior = self._information
        prior[:n, :n], prior[n:, :n] = information[:n, :n], information[n + m :, :n]
        prior[n:, n:] = information[n + m :, n + m :]
        self._information = blas.dsyrk(-1.0, tie.T, 1.0, prior, lower=1, overwrite_c=1)
        self._potential = potential[kept] - tie.T @ (whiten @ potential[gone])
        self._departed = slot.state

    def loosen(self, indices: Ints, variances: Floats) -> None:
        """Let some shared unknowns take an independent random step, so that old evidence does not rule for ever."""
        columns = np.where(
            np.arange(len(self._potential))[:, None] < indices,
            self._information[indices].T,
            self._information[:, indices],
        )
        whiten = lapack.dtrtri(np.linalg.cholesky(columns[indices] + np.diag(1 / variances)), lower=1)[0]
        tie = columns @ whiten.T
        self._potential = self._potential - tie @ (whiten @ self._potential[indices])
        self._information = blas.dsyrk(-1.0, tie, 1.0, self._information, lower=1)

    def past(self) -> "Window":
        """An independent, empty window that knows only the frames that have left this one."""
        past = copy(self)
        past.slots, past._information = [], self._information.copy(order="F")
        return past

    def shared_information(self) -> Floats:
        """What all frames so far say of the shared block, with the frames' own states integrated out."""
        n, lower = self._n, np.tril(self._assemble(self.slots)[0])
        full = lower + np.tril(lower, -1).T
        return full[:n, :n] - full[:n, n:] @ np.linalg.solve(full[n:, n:], full[n:, :n])

    def _states(self, slots: list[Slot]) -> Floats:
        return np.array([self._departed, *(slot.state for slot in slots)])

    def _assemble(self, slots: list[Slot]) -> tuple[Floats, Floats]:
        """Lower triangle and right-hand side of the normal equations over [shared, departed, *slots]."""
        n, m = self._n, self._m
        size = n + m * (1 + len(slots))
        information, gradient = np.zeros((size, size), order="F"), np.zeros(size)
        information[: n + m, : n + m] = self._information
        at_estimate = blas.dsymv(1.0, self._information, np.r_[self.shared, self._departed], lower=1)
        gradient[: n + m] = self._potential - at_estimate
        shared, previous = np.zeros((n, n), order="F"), self._departed  # contiguous, for compiled measurements
        for place, slot in enumerate(slots):
            before, own = slice(n + place * m, n + place * m + m), slice(n + place * m + m, n + place * m + 2 * m)
            matrix = slot.transition.matrix
            pull = slot.stiffness @ (matrix @ previous + slot.transition.offset - slot.state)
            coupling = slot.stiffness @ matrix
            information[before, before] += matrix.T @ coupling
            information[own, before] -= coupling
            information[own, own] += slot.stiffness
            gradient[before] -= matrix.T @ pull
            gradient[own] += pull
            normal = Normal(shared, information[own, :n], information[own, own], gradient[:n], gradient[own])
            for measurement in slot.measurements:
                measurement.linearise(self.shared, slot.state, normal)
            previous = slot.state
        information[:n, :n] += shared
        return information, gradient


def _cholesky(information: Floats) -> Floats:
    factor, failure = lapack.dpotrf(information, lower=1, overwrite_a=1, clean=0)
    if failure:
        raise np.linalg.LinAlgError("the window's information matrix is not positive definite")
    return factor

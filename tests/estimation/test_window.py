from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import least_squares

from guidance.estimation.window import Transition, Window

SHARED, FRAME = 5, 3


@dataclass
class Linear:
    by_shared: np.ndarray
    by_frame: np.ndarray
    observed: np.ndarray

    def linearise(self, shared, frame, normal):
        add(normal, self.by_shared, self.by_frame, self.observed - self.by_shared @ shared - self.by_frame @ frame)


def add(normal, by_shared, by_frame, residual):
    normal.shared[:] += by_shared.T @ by_shared
    normal.cross[:] += by_frame.T @ by_shared
    normal.frame[:] += by_frame.T @ by_frame
    normal.shared_gradient[:] += by_shared.T @ residual
    normal.frame_gradient[:] += by_frame.T @ residual


def random_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T + 0.1 * np.eye(size)


def linear_steps(rng, count):
    for index in range(count):
        matrix = rng.normal(size=(FRAME, FRAME)) * 0.6 * (index % 6 > 0)
        transition = Transition(matrix, rng.normal(size=FRAME), random_covariance(rng, FRAME))
        yield transition, Linear(rng.normal(size=(2, SHARED)), rng.normal(size=(2, FRAME)), rng.normal(size=2))


def solve_batch(mean, covariance, steps):
    """Whitened least squares over every frame at once; returns the shared block and the last frame."""
    size = SHARED + FRAME * len(steps)
    pick = np.eye(size)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    rows, values, previous = [whiten @ pick[:SHARED]], [whiten @ mean], np.zeros((FRAME, size))
    for index, (transition, measured) in enumerate(steps):
        own = pick[SHARED + FRAME * index :][:FRAME]
        whiten = np.linalg.inv(np.linalg.cholesky(transition.noise))
        rows += [
            whiten @ (own - transition.matrix @ previous),
            measured.by_shared @ pick[:SHARED] + measured.by_frame @ own,
        ]
        values += [whiten @ transition.offset, measured.observed]
        previous = own
    design, keep = np.vstack(rows), np.r_[:SHARED, size - FRAME : size]
    full = np.linalg.inv(design.T @ design)
    return (full @ design.T @ np.concatenate(values))[keep], full[np.ix_(keep, keep)]


@pytest.mark.parametrize("length", [1, 2, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_linear_problem_equals_the_batch_solution_after_every_frame(seed, length):
    rng = np.random.default_rng(seed)
    mean, covariance = rng.normal(size=SHARED), random_covariance(rng, SHARED)
    window, steps = Window(mean, np.linalg.inv(covariance), FRAME, length), list(linear_steps(rng, 12))
    for count, (transition, measured) in enumerate(steps, start=1):
        window.push(transition).measurements.append(measured)
        window.solve()
        expected_mean, expected_covariance = solve_batch(mean, covariance, steps[:count])
        assert len(window.slots) == min(count, length)
        assert_allclose(np.r_[window.shared, window.newest], expected_mean, atol=1e-8)
        assert_allclose(window.covariance(), expected_covariance, atol=1e-8)
        assert_allclose(window.frame_covariance(), expected_covariance[SHARED:, SHARED:], atol=1e-8)
        assert_allclose(np.linalg.inv(window.shared_information()), expected_covariance[:SHARED, :SHARED], atol=1e-8)


def test_a_copy_goes_on_without_the_original():
    rng = np.random.default_rng(0)
    window, steps = Window(rng.normal(size=SHARED), np.eye(SHARED), FRAME, 2), list(linear_steps(rng, 6))

    def take(window, some):
        for transition, measured in some:
            window.push(transition).measurements.append(measured)
            window.solve()

    take(window, steps[:3])
    twin = window.copy()
    take(twin, steps[3:])
    take(window, steps[3:])
    assert_allclose(window.covariance(), twin.covariance())
    assert_allclose(window.shared, twin.shared)


def test_frames_in_the_window_are_relinearised():
    """A gain times a per-frame value: a filter would freeze each frame at its first, poor linearisation."""

    @dataclass
    class Product:
        observed: float

        def linearise(self, shared, frame, normal):
            add(normal, 10 * frame[None], 10 * shared[None], 10 * (self.observed - shared * frame))

    nominal, observed = np.array([1.0, 2.0, 0.5, 1.5]), np.array([3.3, 5.8, 1.4, 4.6])
    window = Window(np.ones(1), np.eye(1) / 4, 1, 4)
    for value, seen in zip(nominal, observed, strict=True):
        window.push(Transition(np.zeros((1, 1)), np.array([value]), np.eye(1) / 25)).measurements.append(Product(seen))
        window.solve(30, 1e-14)
    best = least_squares(
        lambda x: np.r_[(x[0] - 1) / 2, 5 * (x[1:] - nominal), 10 * (x[0] * x[1:] - observed)], np.ones(5)
    )
    assert_allclose(np.r_[window.shared, *(slot.state for slot in window.slots)], best.x, atol=1e-4)


def test_a_first_guess_written_in_place_does_not_move_the_prior():
    window = Window(np.zeros(SHARED), np.eye(SHARED), FRAME, 2)
    window.shared[:] = 3
    window.solve()
    assert_allclose(window.shared, 0, atol=1e-12)


def test_forgetting_passes_the_shared_block_through_a_transition():
    rng = np.random.default_rng(1)
    window = Window(rng.normal(size=SHARED), np.eye(SHARED), FRAME, 1)
    for transition, measured in linear_steps(rng, 3):
        window.push(transition).measurements.append(measured)
        window.solve()
    mean, covariance = np.r_[window.shared, window.newest], window.covariance()
    change = Transition(rng.normal(size=(SHARED, SHARED)), rng.normal(size=SHARED), random_covariance(rng, SHARED))
    window.retire()
    window.forget(change)
    window.solve()
    matrix = block_diag(change.matrix, np.eye(FRAME))
    assert_allclose(np.r_[window.shared, window.newest], matrix @ mean + np.pad(change.offset, (0, FRAME)), atol=1e-8)
    assert_allclose(window.covariance(), matrix @ covariance @ matrix.T + np.pad(change.noise, (0, FRAME)), atol=1e-8)

"""Rigid motions as 4x4 matrices, named `a_from_b` so that adjacent names match in a product."""

import cv2
import numpy as np

from guidance.arrays import Floats


def transform(a_from_b: Floats, points: Floats) -> Floats:
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def compose(rotation: Floats, shift_mm: Floats) -> Floats:
    a_from_b = np.eye(4)
    a_from_b[:3, :3], a_from_b[:3, 3] = rotation, shift_mm
    return a_from_b


def invert(a_from_b: Floats) -> Floats:
    back = a_from_b[:3, :3].T
    return compose(back, -back @ a_from_b[:3, 3])


def cross_matrix(vector: Floats) -> Floats:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def rotation_matrix(turn_rad: Floats) -> Floats:
    """From a rotation vector, by Rodrigues' formula."""
    angle = float(np.sqrt(turn_rad @ turn_rad)) + 1e-12
    cross = cross_matrix(turn_rad / angle)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * (cross @ cross)


def rotation_vector(rotation: Floats) -> Floats:
    return cv2.Rodrigues(np.asarray(rotation, float))[0].ravel()  # SciPy's checks take fifty times as long


def rigid(turn_rad: Floats, shift_mm: Floats, about_mm: Floats | None = None) -> Floats:
    """Turn by a rotation vector about a point (the origin by default), then shift."""
    rotation = rotation_matrix(np.asarray(turn_rad, float))
    pivot = np.zeros(3) if about_mm is None else about_mm
    return compose(rotation, pivot - rotation @ pivot + shift_mm)


def best_fit(moving: Floats, fixed: Floats, weights: Floats | None = None, scale: bool = False) -> Floats:
    """The least-squares fixed_from_moving for paired points (Umeyama 1991); a similarity if `scale`."""
    share = np.full(len(moving), 1 / len(moving)) if weights is None else weights / weights.sum()
    here, there = moving - share @ moving, fixed - share @ fixed
    left, spread, right = np.linalg.svd((there.T * share) @ here)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    linear = (left * signs) @ right
    if scale:
        linear *= (spread @ signs) / (share @ (here**2).sum(axis=1))
    return compose(linear, share @ fixed - linear @ (share @ moving))


def spread_directions(count: int) -> Floats:
    """Unit vectors spread evenly over the sphere, on a Fibonacci spiral."""
    height = 1 - (2 * np.arange(count) + 1) / count
    turn = np.pi * (3 - np.sqrt(5)) * np.arange(count)
    radius = np.sqrt(1 - height**2)
    return np.c_[radius * np.cos(turn), radius * np.sin(turn), height]

"""Vectors, and polylines as (n, d) arrays of points."""

import numpy as np

from guidance.arrays import Floats, Mask


def unit(vectors: Floats) -> Floats:
    return vectors / (lengths(vectors)[..., None] + 1e-30)


def lengths(vectors: Floats) -> Floats:
    """Several times as fast as `np.linalg.norm` along a short axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def arc_length(points: Floats) -> Floats:
    """Distance along the line from its first point to each point."""
    return np.append(0.0, np.linalg.norm(points[1:] - points[:-1], axis=1).cumsum())


def line_length(points: Floats) -> float:
    return float(arc_length(points)[-1])


def distances(points: Floats, point: Floats) -> Floats:
    return np.linalg.norm(points - point, axis=-1)


def nearest_point(points: Floats, point: Floats) -> int:
    return int(distances(points, point).argmin())


def tangents_of(points: Floats) -> Floats:
    return unit(np.gradient(points, axis=0))


def stretches(marked: Mask) -> list[list[int]]:
    """The start and the stop of each run of marked points."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist()


def even_positions(points: Floats, step: float) -> Floats:
    """Fractional indices, both ends included, of points about `step` apart along the line."""
    along = arc_length(points)
    count = max(round(along[-1] / step), 1) + 1
    return np.interp(np.linspace(0, along[-1], count), along, np.arange(len(points)))


def sample(values: Floats, positions: Floats) -> Floats:
    """Per-point values, (n,) or (n, d), interpolated at fractional indices."""
    below = np.minimum(positions.astype(int), len(values) - 2)
    share = (positions - below).reshape(-1, *[1] * (values.ndim - 1))
    return values[below] * (1 - share) + values[below + 1] * share


def resample(points: Floats, step: float) -> Floats:
    return sample(points, even_positions(points, step))


def angle_deg(chords: Floats, directions: Floats) -> Floats:
    """Between vectors and unit vectors, along the last axis."""
    cosines = (chords * directions).sum(axis=-1) / (np.linalg.norm(chords, axis=-1) + 1e-9)
    return np.degrees(np.arccos(cosines.clip(-1, 1)))

"""Right-sided bones blended from spheres, ellipsoids and cones, in LPS millimetres. Each seed is another person.

Seed 0 is the average person. The knee's bones share one frame at full extension, about the middle of the condyles.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from skimage.measure import marching_cubes

from guidance.arrays import Floats
from guidance.geometry.mesh import Mesh

Field = Callable[[Floats], Floats]  # roughly the signed distance from a solid
VOXEL_MM = 2.0


class _Person:
    def __init__(self, seed: int) -> None:
        self._random, self._spread = np.random.default_rng(seed), float(seed != 0)
        self.size = float(np.exp(self.about(0, 0.05)))

    def about(self, mean: ArrayLike, sd: float) -> Floats:
        return np.asarray(mean) + self._spread * sd * self._random.normal(size=np.shape(mean))

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike) -> Field:
        return _ellipsoid(self.about(centre, 1.0), np.asarray(radii) * self.about([1, 1, 1], 0.04))

    def cone(self, start: ArrayLike, end: ArrayLike, radii: ArrayLike) -> Field:
        return _cone(self.about(start, 1.0), self.about(end, 1.5), self.about(radii, 0.8))


@cache
def distal_femur(seed: int = 0, length_mm: float = 140.0) -> Mesh:
    person = _Person(seed)
    parts = [
        person.ellipsoid([25, 9, 0], [13, 22, 21]),
        person.ellipsoid([-24, 6, 1], [14, 24, 20]),
        person.ellipsoid([-17, -18, 7], [12, 17, 22]),
        person.ellipsoid([13, -15, 3], [12, 15, 19]),
        person.ellipsoid([1, -6, 15], [38, 16, 19]),
        person.ellipsoid([33, 4, 18], [8, 8, 11]),
        person.cone([-1, -8, 30], [-6, -12, 75], [22, 15]),
        person.cone([-6, -12, 85], [-18, -16, 220], [15, 13]),
    ]
    return _solid(parts, person.size, [-54, -48, -32], [54, 44, length_mm])


@cache
def tibia(seed: int = 0, length_mm: float = 150.0) -> Mesh:
    person = _Person(seed)
    parts = [
        person.ellipsoid([19, 5, -37], [19, 23, 9]),
        person.ellipsoid([-20, 6, -36], [18, 20, 9]),
        person.ellipsoid([0, 5, -27], [4, 6, 6]),
        person.ellipsoid([-6, -18, -64], [8, 9, 16]),
        person.ellipsoid([0, 3, -48], [29, 21, 15]),
        person.cone([0, 2, -58], [-1, -4, -100], [18, 13]),
        person.cone([-1, -4, -110], [0, -4, -240], [13, 10]),
    ]
    return _solid(parts, person.size, [-52, -40, -length_mm], [52, 42, -10])


@cache
def patella(seed: int = 0) -> Mesh:
    person = _Person(seed)
    return _solid([person.ellipsoid([-3, -48, 8], [21, 9, 20])], person.size, [-36, -70, -24], [32, -26, 40])


@cache
def fibula(seed: int = 0) -> Mesh:
    person = _Person(seed)
    parts = [person.ellipsoid([-38, 22, -62], [10, 10, 13]), person.cone([-37, 22, -75], [-32, 18, -240], [6, 6])]
    return _solid(parts, person.size, [-62, 2, -150], [-16, 44, -36])


@cache
def proximal_femur(seed: int = 0, length_mm: float = 140.0) -> Mesh:
    """About the centre of the head."""
    person = _Person(seed)
    base = person.about([-38, 8, -32], 2.5)
    parts = [
        _ellipsoid(np.zeros(3), np.full(3, person.about(23.0, 0.7))),
        _cone(0.35 * base, base, person.about([13, 17], 0.7)),
        person.ellipsoid(base + np.array([-12, 4, 6]), [13, 19, 24]),
        person.ellipsoid(base + np.array([14, 14, -32]), [9, 8, 11]),
        person.cone(base + np.array([-3, 0, -14]), base + np.array([-1, -3, -55]), [18, 15]),
        person.cone(base + np.array([-1, -3, -65]), base + np.array([12, -16, -190]), [14.5, 13]),
    ]
    return _solid(parts, person.size, [-84, -34, -length_mm], [34, 50, 34])


@cache
def pelvis(head_radius_mm: float) -> Mesh:
    """A socket round a head at the origin, with the ilium above it and the ring of the pubis and ischium below."""
    r, person = head_radius_mm, _Person(0)
    parts = [
        person.ellipsoid([0.35 * r, 0.2 * r, 0.35 * r], [r + 4, r + 5, r + 4]),
        person.cone([4, 6, 35], [0, 15, 90], [20, 18]),
        person.cone([26, -14, 5], [85, -32, -18], [10, 8]),
        person.cone([20, 22, -12], [24, 30, -58], [12, 13]),
        person.cone([24, 30, -58], [84, -24, -38], [9, 7]),
    ]
    return _solid(parts, 1.0, [-36, -48, -80], [100, 52, 100], hollow=_ellipsoid(np.zeros(3), np.full(3, r + 2.5)))


def _ellipsoid(centre: Floats, radii: Floats) -> Field:
    return lambda points: (np.linalg.norm((points - centre) / radii, axis=-1) - 1) * radii.min()


def _cone(start: Floats, end: Floats, radii: Floats) -> Field:
    def distance(points: Floats) -> Floats:
        along = np.clip((points - start) @ (end - start) / ((end - start) ** 2).sum(), 0, 1)
        return np.linalg.norm(points - start - along[..., None] * (end - start), axis=-1) - np.interp(
            along, [0, 1], radii
        )

    return distance


def _solid(parts: Sequence[Field], size: float, low: ArrayLike, high: ArrayLike, hollow: Field | None = None) -> Mesh:
    """The smooth union of the parts, closed by a flat cap where it leaves the box."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    axes = [np.arange(a, b, VOXEL_MM) for a, b in zip(low, high, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    blend_mm = 2.2
    field = -blend_mm * np.log(sum(np.exp(-part(points) / blend_mm) for part in parts) + 1e-30)
    if hollow:
        field = np.maximum(field, -hollow(points))
    vertices, faces, _, _ = marching_cubes(np.pad(field, 1, constant_values=1e3), 0.0, allow_degenerate=False)
    return Mesh(size * (low + VOXEL_MM * (vertices.astype(float) - 1)), faces.astype(np.int64))

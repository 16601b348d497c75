"""X-ray images of meshes: cortex over spongy bone, in flesh, with scatter, blur, noise and a round field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from guidance.arrays import Floats, Pixels
from guidance.geometry.camera import Camera
from guidance.geometry.curves import unit
from guidance.geometry.mesh import Mesh
from guidance.geometry.thickness import thickness_map

# Attenuation for each millimetre; those of bone are what it adds to the flesh that it displaces.
FLESH, SPONGY, CORTEX, METAL = 0.012, 0.0035, 0.016, 0.25


@dataclass(frozen=True, eq=False)
class Body:
    mesh: Mesh  # closed
    metal: bool = False

    @classmethod
    def continued(cls, mesh: Mesh, direction: int) -> "Body":
        """A bone whose cut, at its upper (1) or lower (-1) end, is drawn out of the picture along the shaft."""
        height = direction * mesh.vertices_mm[:, 2]
        depth = height.max() - height
        near, far = (mesh.vertices_mm[(depth > a) & (depth < a + 12)].mean(axis=0) for a in (6, 36))
        return cls(Mesh(mesh.vertices_mm + 150 * (depth < 4)[:, None] * unit(near - far), mesh.faces))

    @cached_property
    def marrow_mm(self) -> Floats:
        """The inner face of the cortex, which is thick along a shaft (z) and thin where the bone flares."""
        points, normals = self.mesh.vertices_mm, self.mesh.normals
        sparse = np.arange(0, len(points), len(points) // 600 + 1)
        around = sparse[KDTree(points[sparse]).query(points, 40)[1]]
        slope = np.sqrt((normals[around, 2] ** 2).mean(axis=1))
        return points - normals * (0.8 + 3.2 * np.exp(-((slope / 0.22) ** 2)))[:, None]


@dataclass(frozen=True, eq=False)
class Limb:
    """Flesh round a line segment."""

    ends_mm: Floats  # (2, 3)
    radius_mm: float


def exposure(
    camera: Camera, bodies: Sequence[tuple[Body, Floats]], limbs: Sequence[Limb], random: np.random.Generator
) -> Floats:
    """What reaches the detector through bodies, each with its world_from_body. 1 is white."""
    shape = camera.rows, camera.columns
    spongy, dense = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for body, world_from_body in bodies:
        seen = body.mesh.faces, camera.projection @ world_from_body, *shape
        whole = thickness_map(body.mesh.vertices_mm, *seen)
        if body.metal:
            dense += METAL * whole
        else:
            marrow = np.minimum(thickness_map(body.marrow_mm, *seen), whole)
            spongy += marrow
            dense += CORTEX * (whole - marrow)
    trabeculae = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), 2.5)
    flesh = cv2.resize(_flesh_mm(camera.resized(96, 96), limbs), shape[::-1], interpolation=cv2.INTER_CUBIC)
    through = cv2.GaussianBlur(
        np.exp(-FLESH * flesh - SPONGY * (spongy + 3 * np.sqrt(spongy) * trabeculae) - dense), (0, 0), 0.8
    )
    scatter = cv2.resize(cv2.blur(cv2.resize(through, (32, 32), interpolation=cv2.INTER_AREA), (9, 9)), shape[::-1])
    signal = through + 0.15 * scatter
    return signal / (2.2 * np.percentile(signal[::8, ::8], 30))


def detected(signal: Floats, random: np.random.Generator, noise: float = 0.02) -> Pixels:
    """An 8-bit image of an exposure. `noise` is the relative noise at mid grey."""
    noisy = signal + noise * np.sqrt(signal / 2) * random.standard_normal(signal.shape, np.float32)
    y, x = np.ogrid[-1 : 1 : signal.shape[0] * 1j, -1 : 1 : signal.shape[1] * 1j]
    return np.clip(255 * noisy * (x**2 + y**2 < 0.98), 0, 255).astype(np.uint8)


def _flesh_mm(camera: Camera, limbs: Sequence[Limb]) -> Pixels:
    pixels = np.stack(np.meshgrid(np.arange(camera.columns), np.arange(camera.rows)), axis=-1).reshape(-1, 2)
    chords = np.zeros(len(pixels))
    for limb in limbs:
        start, end = camera.project(limb.ends_mm)
        along = np.clip((pixels - start) @ unit(end - start), 0, np.linalg.norm(end - start))
        away_mm = np.linalg.norm(pixels - start - along[:, None] * unit(end - start), axis=1) * camera.pixel_mm(
            limb.ends_mm[0]
        )
        chords += (2 * np.sqrt(np.maximum(limb.radius_mm**2 - away_mm**2, 0))) ** 4
    return cv2.GaussianBlur((chords**0.25).reshape(camera.rows, camera.columns).astype(np.float32), (0, 0), 1.0)

"""X-ray shadows of tubes and ellipsoids. Each adds its attenuation along every ray to an image."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel
from guidance.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class Tubes:
    """A segment runs from each point to its `upstream` point."""

    points_mm: Floats
    upstream: Ints
    radius_mm: Floats
    attenuation_per_mm: Floats

    @classmethod
    def along(cls, points_mm: Floats, radius_mm: Floats | float, attenuation_per_mm: Floats | float) -> "Tubes":
        ones = np.ones(len(points_mm))
        return cls(points_mm, np.maximum(np.arange(len(ones)) - 1, 0), radius_mm * ones, attenuation_per_mm * ones)

    @classmethod
    def joined(cls, parts: list["Tubes"]) -> "Tubes":
        starts = np.cumsum([0] + [len(part.points_mm) for part in parts])
        return cls(
            np.vstack([part.points_mm for part in parts]),
            np.concatenate([part.upstream + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.radius_mm for part in parts]),
            np.concatenate([part.attenuation_per_mm for part in parts]),
        )

    def cast(self, image: Floats, camera: Camera) -> None:
        length_mm = np.linalg.norm(self.points_mm - self.points_mm[self.upstream], axis=1)
        radius_px = self.radius_mm / camera.pixel_mm(self.points_mm)
        drawn_px = np.maximum(radius_px, 1.0)  # a thinner tube would fall between pixels: widen and dilute it
        weight = length_mm * self.attenuation_per_mm * (radius_px / drawn_px) ** 2
        _cast_segments(image, camera.project(self.points_mm), self.upstream, drawn_px, weight)


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    centre_mm: Floats
    semi_axes_mm: Floats  # (3, 3), one in each row
    attenuation_per_mm: float

    def cast(self, image: Floats, camera: Camera) -> None:
        sphere_from_world = np.linalg.inv(self.semi_axes_mm.T)
        rays = sphere_from_world @ np.linalg.inv(camera.projection[:, :3])
        _cast_sphere(image, rays, sphere_from_world @ (camera.source_mm - self.centre_mm), self.attenuation_per_mm)


@kernel
def _cast_segments(image: Floats, points_px: Floats, upstream: Ints, radius_px: Floats, weight: Floats) -> None:
    """A ray's path in a tube is as long as the stretch of its axis within one radius of the ray.

    That adds up over segments with no seams, and darkens crossings and foreshortened stretches as it should.
    """
    rows, columns = image.shape
    for point in range(len(points_px)):
        if weight[point] == 0:
            continue
        x, y = points_px[point, 0], points_px[point, 1]
        dx, dy = points_px[upstream[point], 0] - x + 1e-3, points_px[upstream[point], 1] - y
        radius, length = radius_px[point], np.sqrt(dx * dx + dy * dy)
        cos, sin, gain = dx / length, dy / length, weight[point] / length
        left, right = max(int(x + min(dx, 0) - radius), 0), min(int(x + max(dx, 0) + radius) + 1, columns)
        for row in range(max(int(y + min(dy, 0) - radius), 0), min(int(y + max(dy, 0) + radius) + 1, rows)):
            line = image[row, left : max(right, left)]
            for step in range(len(line)):
                along = (left + step - x) * cos + (row - y) * sin
                across = (row - y) * cos - (left + step - x) * sin
                half = np.sqrt(max(radius * radius - across * across, 0.0))
                line[step] += gain * max(min(along + half, length) - max(along - half, 0.0), 0.0)


@kernel
def _cast_sphere(image: Floats, rays: Floats, source: Floats, attenuation_per_mm: float) -> None:
    """`rays` takes (column, row, 1) to the step for one millimetre of depth, in the space of the unit sphere."""
    sx, sy, sz = source[0], source[1], source[2]
    ax, ay, az = rays[0, 0], rays[1, 0], rays[2, 0]
    outside = sx * sx + sy * sy + sz * sz - 1
    for row in range(image.shape[0]):
        bx, by, bz = rays[0, 1] * row + rays[0, 2], rays[1, 1] * row + rays[1, 2], rays[2, 1] * row + rays[2, 2]
        for column in range(image.shape[1]):
            x, y, z = ax * column + bx, ay * column + by, az * column + bz
            square, towards = x * x + y * y + z * z, x * sx + y * sy + z * sz
            chord_mm = 2 * np.sqrt(max(towards * towards - square * outside, 0.0)) / square
            image[row, column] += attenuation_per_mm * chord_mm

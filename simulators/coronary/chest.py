"""What lies behind and before the heart: spine, ribs, lungs and diaphragm. The origin is the heart's centre."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from guidance.arrays import Floats
from guidance.geometry.camera import Camera
from guidance.geometry.curves import unit
from simulators.coronary.shadows import Ellipsoid, Tubes
from simulators.coronary.shapes import meander

MIDLINE_MM = -25.0
MOTTLE_PX, MOTTLE_STEP_MM = 384, 1.0


class Chest:
    def __init__(self, rng: Generator, clutter: float) -> None:
        """`clutter` scales everything that could be taken for a vessel; 1 is usual."""
        self._spine = _spine(rng, clutter)
        self._ribs = _ribs(rng, clutter)
        self._lung_vessels = _lung_vessels(rng, clutter)
        self._domes = [
            Ellipsoid(rng.normal(centre_mm, [8, 8, 6]), np.diag([85, 90, 80]) * rng.uniform(0.9, 1.1, 3), density)
            for centre_mm, density in (([-80, 10, -110], 0.0046), ([35, 15, -122], rng.uniform(0.002, 0.0045)))
        ]
        self._mediastinum = Ellipsoid(np.array([MIDLINE_MM, 35, 50]), np.diag([36.0, 75, 260]), 0.0022)
        self._diaphragm_per_heart = 1 / rng.uniform(0.35, 0.85)
        noise = rng.normal(size=(MOTTLE_PX, MOTTLE_PX)).astype(np.float32)
        layers = [size * sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for size, sigma in ((0.035, 1.2), (0.08, 4))]
        self._mottle = clutter * (layers[0] + layers[1].T)

    def cast(self, image: Floats, camera: Camera, descent_mm: float) -> None:
        """`descent_mm` is how far the breath has lowered the heart."""
        down_mm = np.array([0, 0, -descent_mm])
        self._spine.cast(image, camera)
        self._mediastinum.cast(image, camera)
        replace(self._ribs, points_mm=self._ribs.points_mm - 0.2 * down_mm).cast(image, camera)
        lungs_mm = self._lung_vessels.points_mm
        stretched_mm = lungs_mm + np.clip(0.8 - lungs_mm[:, 2:] / 100, 0, 2) * down_mm
        replace(self._lung_vessels, points_mm=stretched_mm).cast(image, camera)
        for dome in self._domes:
            replace(dome, centre_mm=dome.centre_mm + self._diaphragm_per_heart * down_mm).cast(image, camera)

        anchor_mm = np.array([20, 50, 0]) + 0.7 * down_mm
        (column, row), scale = camera.project(anchor_mm), MOTTLE_STEP_MM / float(camera.pixel_mm(anchor_mm))
        placed = np.array([[scale, 0, column - scale * MOTTLE_PX / 2], [0, scale, row - scale * MOTTLE_PX / 2]])
        image += cv2.warpAffine(self._mottle, placed, image.shape[::-1], borderMode=cv2.BORDER_REFLECT)


def _spine(rng: Generator, clutter: float) -> Tubes:
    """A column, and at each vertebra two end plates, two pedicles and a spinous process."""
    centre_mm, pitch_mm = rng.normal([MIDLINE_MM, 88, 0], [4, 6, 10]), rng.uniform(22, 27)
    heights_mm = np.arange(-8, 9) * pitch_mm
    parts = [Tubes.along(centre_mm + np.outer([-220, 220], [0, 0, 1]), 17.0, 0.005)]
    angles = np.linspace(0, 2 * np.pi, 13)
    ring = np.c_[np.cos(angles), np.sin(angles), np.zeros(13)]
    for height_mm in heights_mm:
        middle_mm = centre_mm + np.array([rng.normal(0, 1), 0, height_mm])
        for plate in (-0.39, 0.39):
            plate_mm = middle_mm + ring * [18, 14, 0] + [0, 0, plate * pitch_mm] + rng.normal(0, 0.4, ring.shape)
            parts.append(Tubes.along(plate_mm, 1.4, 0.009 * clutter))
        for ends_mm in ([[-12, 14, 4], [-13, 28, 5]], [[12, 14, 4], [13, 28, 5]], [[0, 32, 0], [0, 55, -16]]):
            parts.append(Tubes.along(middle_mm + ends_mm, 3.8, 0.004 * clutter))
    return Tubes.joined(parts)


def _ribs(rng: Generator, clutter: float) -> Tubes:
    """Hollow bones that slope down from the spine to the front."""
    width_mm, depth_mm, pitch_mm = rng.uniform([125, 88, 24], [150, 105, 30])
    angles = np.linspace(0.15, 2.65, 22)
    density = rng.uniform(0.006, 0.018) * clutter
    parts = []
    for height_mm in (np.arange(-4, 7) + rng.random()) * pitch_mm:
        for side in (-1, 1):
            drop_mm = 30 * angles + rng.normal(0, 1.5)
            line_mm = np.c_[MIDLINE_MM + side * width_mm * np.sin(angles), depth_mm * np.cos(angles) + 22, -drop_mm]
            line_mm[:, 2] += height_mm
            radius_mm = rng.uniform(4.8, 6.2)
            parts += [Tubes.along(line_mm, radius_mm, density), Tubes.along(line_mm, radius_mm - 1.2, -0.8 * density)]
    return Tubes.joined(parts)


def _lung_vessels(rng: Generator, clutter: float) -> Tubes:
    """Faint tapering lines that fan out from each hilum."""
    parts = []
    for side in (-1, 1) * 18:
        heading = unit(rng.normal([side * 0.8, 0.1, -0.45], 0.5))
        along_mm = np.linspace(0, rng.uniform(45, 95), 14) + rng.uniform(0, 40)
        line_mm = np.array([MIDLINE_MM + side * 50, 45, 35]) + np.outer(along_mm, heading)
        radius_mm = np.linspace(rng.uniform(1.2, 3), 0.6, 14)
        parts.append(Tubes.along(line_mm + 2 * meander(rng, along_mm, 60), radius_mm, 0.011 * clutter))
    return Tubes.joined(parts)

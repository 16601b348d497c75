"""One view from one position of the C-arm: turns its frames into observations, and follows the table."""

import math
from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.coronary.sensing.assumed import usual_geometry
from guidance.coronary.sensing.observation import Observation
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.imaging.drift import Drift
from guidance.imaging.field import Field
from guidance.messages import Frame
from guidance.vessels.features import find_features

FASTEST_PAN_MM_S = 70.0
PAN_ERROR, PAN_S = 0.12, 1.5  # of its length, and alike throughout it: the background lies at another depth
LEAST_LIKENESS = 0.45  # for two backgrounds to be the same
FIELD_EVERY_S = 0.5  # the shutters may be moved during a run
HEART_OFF_CENTRE_MM = 50.0


class Pan(NamedTuple):
    by_mm: Floats
    slack_mm: float
    likeness: float  # of the background to the last one, once moved


def observe(frames: Sequence[Frame]) -> tuple[Observation, ...]:
    """The views of one instant. What a geometry lacks is given its usual value."""
    views = []
    for frame in frames:
        geometry = usual_geometry(frame)
        camera, pixel_mm = _camera(geometry, *frame.pixels.shape)
        features = find_features(frame.pixels, pixel_mm, frame.vessel_probability)
        delay_s, assumed = frame.time_s - frames[0].time_s, frame.geometry.primary_deg is None
        views.append(Observation(features, geometry, camera, pixel_mm, delay_s, frame.live, assumed))
    return tuple(views)


@lru_cache(4)
def _camera(geometry: Geometry, rows: int, columns: int) -> tuple[Camera, float]:
    """With a pixel's size at the isocentre."""
    camera = geometry.camera(rows, columns)
    return camera, (geometry.source_isocentre_mm or 0) / camera.focal_px


def turn_deg(a: Geometry, b: Geometry) -> float:
    """How far the arm has turned between two geometries; infinite if the picture's scale or layout differs."""
    if a == b:
        return 0.0
    assert a.source_detector_mm and b.source_detector_mm
    layout = ("pixel_mm", "flip_columns", "flip_rows", "centre_px", "source_isocentre_mm")
    if any(getattr(a, name) != getattr(b, name) for name in layout):
        return np.inf
    angles = ("primary_deg", "secondary_deg", "rotation_deg")
    turned = np.linalg.norm([(getattr(a, name) or 0) - (getattr(b, name) or 0) for name in angles])
    # Raising the detector by 1% moves the tree about as much as a turn of half a degree.
    return float(turned + 50 * abs(np.log(a.source_detector_mm / b.source_detector_mm)))


class Scene:
    """The background of one view: ribs, spine and diaphragm, which the table carries along with the heart."""

    def __init__(self, first: Observation) -> None:
        self.geometry, self.shape, self._camera = first.geometry, first.features.shape, first.camera
        self._size = first.halved[0].shape[::-1]
        self._drift, self._field, self._field_s = Drift(), Field(first.halved[0]), 0.0

    def pan(self, view: Observation, step_s: float | None) -> Pan:
        """The move since the last frame, less what the geometry reports. `step_s` is None at the start of a run."""
        told_mm, turned_mm = self._move_to(view)
        (smooth, behind), pixel_mm = self._sized(view), view.pixel_mm * self.shape[1] / self._size[0]
        self._field_s += np.inf if step_s is None else step_s
        if self._field_s > FIELD_EVERY_S:
            self._field, self._field_s = Field(smooth), 0.0
        band = self._field.band_pass(behind)
        reach_px = min(band.shape) // 3
        if step_s is not None:
            reach_px = min(max(int(FASTEST_PAN_MM_S * step_s / pixel_mm), 3), 12)
        by_px, likeness = self._drift.follow(band, self._field, reach_px, told_mm / pixel_mm)
        if likeness < LEAST_LIKENESS:
            return Pan(np.zeros(2), np.inf if step_s is None else turned_mm + min(30 * step_s, 6.0), likeness)
        moved_mm = math.hypot(*by_px) * pixel_mm
        if step_s is None:
            slack_mm = 1 + 2 * PAN_ERROR * moved_mm
        else:
            slack_mm = PAN_ERROR * moved_mm * math.sqrt(PAN_S / min(max(step_s, 0.01), PAN_S))
        return Pan(by_px * pixel_mm - told_mm, turned_mm + slack_mm, likeness)

    def copy(self) -> "Scene":
        twin = copy(self)
        twin._drift = copy(self._drift)
        return twin

    def _sized(self, view: Observation) -> list[Floats]:
        """Raising the detector a little can change the size of the maps."""
        return [image if image.shape[::-1] == self._size else cv2.resize(image, self._size) for image in view.halved]

    def _move_to(self, view: Observation) -> tuple[Floats, float]:
        """The shift in the image that the geometry itself reports, and how far a turn may have moved the heart."""
        told_mm, turned_deg = np.zeros(2), turn_deg(self.geometry, view.geometry)
        if view.geometry.table_mm != self.geometry.table_mm:
            centre = self._camera.source_mm + (self.geometry.source_isocentre_mm or 0) * self._camera.beam
            told_mm = (view.camera.project(centre) - self._camera.project(centre)) * view.pixel_mm
        self.geometry, self._camera = view.geometry, view.camera
        return told_mm, HEART_OFF_CENTRE_MM * math.radians(turned_deg)

"""What one view of the C-arm shows apart from the tree: contrast, clutter, landmarks and the table's moves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.sensing.evidence import Clutter, Evidence
from guidance.coronary.sensing.injection import ContrastGauge
from guidance.coronary.sensing.landmarks import Landmarks
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.imaging.attenuation import Attenuation, attenuation
from guidance.imaging.drift import Drift, without_lines
from guidance.imaging.field import Field
from guidance.imaging.patches import Readings
from guidance.imaging.ridges import scale_space
from guidance.messages import Frame

FASTEST_PAN_MM_S = 70.0
PAN_ERROR = 0.15  # of its length
LEAST_LIKENESS = 0.45  # for two backgrounds to be the same
FIELD_EVERY_S = 0.5  # the shutters may be moved during a run
SAME_ANGLE_DEG = 1.5
HEART_OFF_CENTRE_MM = 50.0


class Survey(NamedTuple):
    landmarks: Readings  # with the table's moves taken out
    carried_mm: Floats  # those of the moves that the geometry did not report


@dataclass(frozen=True, eq=False)
class Sight:
    """One frame of one view, as the tracker needs it."""

    frame: Frame
    camera: Camera
    evidence: Evidence
    contrast: bool  # more is opaque than was at the start of the run
    rise: float  # by how much
    delay_s: float  # after the first view's frame
    pan_mm: Floats  # since the last frame of this scene, in whichever run
    pan_mm_s: Floats
    panned_mm: Floats  # in all, as the background shows it
    slack_mm: float  # how unsure the pan is; infinite if the scene is not recognised
    survey: Callable[[], "Survey"]  # made on first asking, since an overlay on well-filled vessels does without it

    def mm_from_world(self, points_mm: Floats) -> Floats:
        return self.evidence.image.mm_from_px(self.camera.project(points_mm))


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
    def __init__(self, frame: Frame) -> None:
        self.geometry, self.shape = frame.geometry, frame.pixels.shape
        self._camera = frame.geometry.camera(*self.shape)
        self._binning: int | None = None  # kept, so that raising the detector a little does not void the landmarks
        image = self._image(frame)
        self._clutter, self.gauge = Clutter(image), ContrastGauge()
        self._drift, self._landmarks = Drift(), Landmarks(2 * image.pixel_mm)
        self._pictured = self.geometry  # when the landmarks were chosen
        self._panned_mm = self._told_mm = self._correction_mm = np.zeros(2)
        self._field_s = 0.0  # since it was found
        self._binning = image.binning
        self._field: Field | None = None

    def _image(self, frame: Frame) -> Attenuation:
        assert self.geometry.source_isocentre_mm
        return attenuation(frame.pixels, self.geometry.source_isocentre_mm / self._camera.focal_px, self._binning)

    def see(self, frame: Frame, delay_s: float, step_s: float | None, breath: float | None) -> Sight:
        """`step_s` is None for the first frame of a run. `breath` is the respiration signal, in about millimetres."""
        told_mm, slack_mm = self._move_to(frame.geometry)
        image = self._image(frame)
        evidence = Evidence(image, self._clutter, scale_space(image))
        fine, level, coarse = evidence.levels
        if step_s is None or not self._field:
            self._field, self._field_s, self.gauge = Field(coarse.smooth), 0.0, ContrastGauge()
        plain = without_lines(level.smooth)
        contrast = self.gauge.read(level.smooth - plain, level.pixel_mm, float(fine.texture.mean())) and frame.live
        behind = self._field.band_pass(plain)

        drift_mm, unsure_mm = self._follow_drift(behind, self._field, level.pixel_mm, step_s, told_mm)
        if step_s is None:
            self._clutter.frames = min(self._clutter.frames, 3 if np.isfinite(unsure_mm) else 0)
        if np.isinf(unsure_mm) or turn_deg(self._pictured, self.geometry) > SAME_ANGLE_DEG:
            self._landmarks.forget(level.pixel_mm)
            self._pictured = self.geometry
        pan_mm, self._told_mm = drift_mm + self._correction_mm, self._told_mm + told_mm
        self._clutter.shift_mm += pan_mm
        self._panned_mm = self._panned_mm + pan_mm
        # The respiration signal joins the patches as one more landmark, which moves along one axis.
        heard = Readings(np.array([[breath or 0, 0]]), np.eye(2)[None] * (0 if breath is None else 10), np.ones(1, int))
        survey = partial(self._survey, level.smooth, behind, drift_mm, step_s or 0.2, contrast, heard, frame.live)
        return Sight(
            frame=frame,
            camera=self._camera,
            evidence=evidence,
            contrast=contrast,
            rise=self.gauge.rise,
            delay_s=delay_s,
            pan_mm=pan_mm - told_mm,  # a move that the geometry reports is already in the camera
            pan_mm_s=pan_mm / (step_s or np.inf),
            panned_mm=self._panned_mm,
            slack_mm=slack_mm + unsure_mm,
            survey=cache(survey),
        )

    def _survey(
        self, image: Floats, behind: Floats, drift_mm: Floats, step_s: float, wet: bool, heard: Readings, live: bool
    ) -> Survey:
        assert self._field
        bands = self._field.band_pass(image), behind
        patches, self._correction_mm = self._landmarks.read(bands, self._field, drift_mm, step_s, not wet)
        panned_mm = self._panned_mm + self._correction_mm
        patches = patches._replace(position_mm=patches.position_mm - panned_mm)
        readings = Readings(*map(np.concatenate, zip(patches, heard, strict=True)))
        return Survey(readings._replace(information=readings.information * live), panned_mm - self._told_mm)

    def settle(self, sight: Sight, vessels_seen: bool, step_s: float) -> None:
        """Once the tracker has had its say: a frame without contrast shows what the clutter is."""
        if vessels_seen and not sight.contrast and self.gauge.unproven:
            self._clutter.forget()  # the run began with the vessels filled
            self.gauge.began_filled()
        sight.survey()
        self._field_s += step_s
        if self._field_s > FIELD_EVERY_S:
            self._field, self._field_s = Field(sight.evidence.levels[-1].smooth), 0.0
        self.gauge.adapt(vessels_seen, step_s)
        if not vessels_seen and self.gauge.dry and sight.frame.live:
            self._clutter.learn(sight.evidence, step_s)

    def _move_to(self, geometry: Geometry) -> tuple[Floats, float]:
        """The shift in the image that the geometry itself reports, and how far a turn may have moved the heart."""
        told_mm = np.zeros(2)
        if geometry == self.geometry:
            return told_mm, 0.0
        assert geometry.source_isocentre_mm
        camera, turned_deg = geometry.camera(*self.shape), turn_deg(self.geometry, geometry)
        if geometry.table_mm != self.geometry.table_mm:
            centre = self._camera.source_mm + geometry.source_isocentre_mm * self._camera.beam
            told_mm = (camera.project(centre) - self._camera.project(centre)) * camera.pixel_mm(centre)
        self.geometry, self._camera = geometry, camera
        return told_mm, HEART_OFF_CENTRE_MM * np.radians(turned_deg)

    def _follow_drift(
        self, band: Floats, field: Field, pixel_mm: float, step_s: float | None, told_mm: Floats
    ) -> tuple[Floats, float]:
        """The background's move since the last frame, and its uncertainty."""
        reach_px = (
            min(band.shape) // 5 if step_s is None else min(max(int(FASTEST_PAN_MM_S * step_s / pixel_mm), 3), 12)
        )
        by_px, likeness = self._drift.follow(band, field, reach_px, told_mm / pixel_mm)
        if likeness < LEAST_LIKENESS:
            return told_mm, np.inf if step_s is None else min(15 * step_s, 4.0)
        return by_px * pixel_mm, PAN_ERROR * np.hypot(*by_px) * pixel_mm + (step_s is None)

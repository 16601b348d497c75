"""What one view of the C-arm shows apart from the vessels: its clutter, its landmarks and the table's moves."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.evidence import Clutter, Evidence
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.imaging.attenuation import attenuation
from guidance.imaging.patches import Patches, Readings, backdrop, band_pass, common_shift
from guidance.messages import Frame

SLOWEST_PAN_MM_S = 5.0  # breathing moves the background too, but more slowly
SAME_ANGLE_DEG = 1.5
FIRST_LOOK_S = 0.45  # injections start later than this after the pedal, as a rule
CONTRAST_MM = 25.0  # of new line, above what this scene usually shows
LONGEST_INJECTION_S = 10.0
LANDMARK_PATIENCE_S = 8.0


@dataclass(frozen=True, eq=False)
class Sight:
    """One frame of one view, as the tracker needs it."""

    frame: Frame
    camera: Camera
    evidence: Evidence
    delay_s: float  # after the first view's frame
    pan_mm: Floats  # since the last frame of this scene, in whichever run
    pan_mm_s: Floats
    slack_mm: float  # how unsure the pan is
    landmarks: Readings
    generation: Ints  # of each landmark
    contrast: bool  # there are more new lines than clutter explains


def turn_deg(a: Geometry, b: Geometry) -> float:
    """How far the arm has turned between two geometries; infinite if the picture's scale or layout differs."""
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
        self._pictured = frame.geometry  # when the landmarks were chosen
        self._clutter: Clutter | None = None
        self._backdrop: Floats | None = None
        self._usual_fresh_mm = self._age_s = self._contrast_s = 0.0

    def see(self, frame: Frame, delay_s: float, step_s: float | None, breath: float | None) -> Sight:
        """`step_s` is None for the first frame of a run. `breath` is the respiration signal, in about millimetres."""
        slack_mm, told_mm = 0.0, np.zeros(2)
        assert frame.geometry.source_isocentre_mm
        if frame.geometry != self.geometry:
            camera = frame.geometry.camera(*self.shape)
            # The heart may lie some centimetres from the isocentre that it turns about.
            slack_mm = 50 * np.radians(turn_deg(self.geometry, frame.geometry))
            if frame.geometry.table_mm != self.geometry.table_mm:
                centre = self._camera.source_mm + frame.geometry.source_isocentre_mm * self._camera.beam
                told_mm = (camera.project(centre) - self._camera.project(centre)) * camera.pixel_mm(centre)
            self.geometry, self._camera = frame.geometry, camera
        image = attenuation(frame.pixels, frame.geometry.source_isocentre_mm / self._camera.focal_px)
        if self._clutter is None or self._image_shape != image.values.shape:
            self._clutter, self._backdrop, self._image_shape = Clutter(image), None, image.values.shape
        evidence = Evidence(image, self._clutter)
        level = evidence.levels[1]
        band, behind = band_pass(level.smooth), backdrop(level.smooth)

        pan_mm, unsure_mm = self._pan(behind, level.pixel_mm, step_s)
        self._clutter.shift_mm += pan_mm
        if self._backdrop is None:
            self._patches = Patches(level.pixel_mm)
        if step_s is None:
            self._age_s = self._contrast_s = 0.0
            self._clutter.frames = min(self._clutter.frames, 3 if unsure_mm < 5 else 0)
        if unsure_mm >= 5 or turn_deg(self._pictured, self.geometry) > SAME_ANGLE_DEG:
            self._patches.unseen_s[:] = np.inf
        self._backdrop = behind
        contrast = evidence.fresh_mm.sum() > CONTRAST_MM + 1.5 * self._usual_fresh_mm
        stale = self._patches.unseen_s > LANDMARK_PATIENCE_S
        if stale.all() or (stale.sum() > 4 and not contrast):
            self._patches.renew(band, stale)
            self._pictured = self.geometry if stale.all() else self._pictured
        landmarks = self._patches.read(band, pan_mm * ~stale[:, None], step_s or 0.2)
        # The respiration signal joins the patches as one more landmark, which moves along one axis.
        heard = np.eye(2) * (0 if breath is None else 10)
        landmarks = Readings(np.r_[landmarks.position_mm, [[breath or 0, 0]]], np.r_[landmarks.information, [heard]])
        generation = np.r_[self._patches.generation, 1]
        # A move that the geometry reports is already in the camera.
        return Sight(
            frame,
            self._camera,
            evidence,
            delay_s,
            pan_mm - told_mm,
            pan_mm / (step_s or np.inf),
            slack_mm + unsure_mm,
            landmarks,
            generation,
            bool(contrast),
        )

    def settle(self, sight: Sight, vessels_seen: bool, step_s: float) -> None:
        """Once the tracker has had its say: a frame without contrast shows what the clutter is."""
        assert self._clutter
        self._age_s += step_s
        self._contrast_s = self._contrast_s + step_s if sight.contrast else 0.0
        if vessels_seen:
            if self._age_s < FIRST_LOOK_S:  # the run began with the vessels filled
                self._clutter.forget()
        elif self._age_s < FIRST_LOOK_S or not 0 < self._contrast_s < LONGEST_INJECTION_S:
            if self._age_s > FIRST_LOOK_S:
                self._usual_fresh_mm += min(step_s, 1) * (sight.evidence.fresh_mm.sum() - self._usual_fresh_mm)
            self._clutter.learn(sight.evidence, step_s)

    def _pan(self, behind: Floats, pixel_mm: float, step_s: float | None) -> tuple[Floats, float]:
        """The table's move since the last frame, and its uncertainty."""
        if self._backdrop is None:
            return np.zeros(2), np.inf
        if step_s is None:
            shift_px, correlation = common_shift(self._backdrop, behind, min(behind.shape) // 5)
            moved = np.hypot(*shift_px) * pixel_mm > 2  # less is the breath
            return shift_px * pixel_mm * moved, 0.7 + moved if correlation > 0.35 else np.inf
        shift_px, correlation = common_shift(self._backdrop, behind, int(np.clip(70 * step_s / pixel_mm, 3, 12)))
        distance_mm = np.hypot(*shift_px) * pixel_mm
        if correlation < 0.2:
            return np.zeros(2), min(15 * step_s, 4.0)
        if distance_mm < max(SLOWEST_PAN_MM_S * step_s, 0.3):
            return np.zeros(2), 0.0
        return shift_px * pixel_mm, 0.1 + 0.2 * distance_mm

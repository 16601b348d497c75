"""What one view of the C-arm shows apart from the tree: contrast, clutter, landmarks and the table's moves."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.coronary.sensing.evidence import Clutter, Evidence
from guidance.coronary.sensing.injection import ContrastGauge
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.imaging.attenuation import Attenuation, attenuation
from guidance.imaging.patches import Patches, Readings, backdrop, band_pass, common_shift, without_lines
from guidance.imaging.ridges import scale_space
from guidance.messages import Frame

SLOWEST_PAN_MM_S = 5.0  # breathing moves the background too, but more slowly
SAME_ANGLE_DEG = 1.5
LANDMARK_PATIENCE_S = 8.0
HEART_OFF_CENTRE_MM = 50.0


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
    landmarks: Readings
    generation: Ints  # of each landmark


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
        self._open(self._image(frame))

    def _open(self, image: Attenuation) -> None:
        self._clutter, self._patches, self.gauge = Clutter(image), Patches(2 * image.pixel_mm), ContrastGauge()
        self._pictured = self.geometry  # when the landmarks were chosen
        self._panned_mm = np.zeros(2)
        self._binning = image.binning
        self._backdrop: Floats | None = None

    def _image(self, frame: Frame) -> Attenuation:
        assert self.geometry.source_isocentre_mm
        return attenuation(frame.pixels, self.geometry.source_isocentre_mm / self._camera.focal_px)

    def see(self, frame: Frame, delay_s: float, step_s: float | None, breath: float | None) -> Sight:
        """`step_s` is None for the first frame of a run. `breath` is the respiration signal, in about millimetres."""
        told_mm, slack_mm = self._move_to(frame.geometry)
        image = self._image(frame)
        if image.binning != self._binning:
            self._open(image)
            slack_mm = 10.0
        evidence = Evidence(image, self._clutter, scale_space(image))
        level = evidence.levels[1]
        plain = without_lines(level.smooth)
        behind = backdrop(plain)
        pan_mm, unsure_mm = self._pan(behind, level.pixel_mm, step_s)
        self._backdrop = behind
        self._clutter.shift_mm += pan_mm
        self._panned_mm = self._panned_mm + pan_mm
        if step_s is None:
            self.gauge = ContrastGauge()
            self._clutter.frames = min(self._clutter.frames, 3 if np.isfinite(unsure_mm) else 0)
        contrast = self.gauge.read(level.smooth - plain, level.pixel_mm) and frame.live

        if np.isinf(unsure_mm) or turn_deg(self._pictured, self.geometry) > SAME_ANGLE_DEG:
            self._patches.unseen_s[:] = np.inf
        band, stale = band_pass(level.smooth), self._patches.unseen_s > LANDMARK_PATIENCE_S
        self._patches.carry(pan_mm)
        if stale.all() or (stale.sum() > 4 and not contrast):
            self._patches.renew(band, stale)
            self._pictured = self.geometry if stale.all() else self._pictured
        patches = self._patches.read(band, step_s or 0.2)
        # The respiration signal joins the patches as one more landmark, which moves along one axis.
        heard = np.eye(2) * (0 if breath is None else 10)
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
            slack_mm=slack_mm + (unsure_mm if step_s is None or np.isfinite(unsure_mm) else 0),
            landmarks=Readings(
                np.r_[patches.position_mm, [[breath or 0, 0]]], np.r_[patches.information, [heard]] * frame.live
            ),
            generation=np.r_[self._patches.generation, 1],
        )

    def settle(self, sight: Sight, vessels_seen: bool, step_s: float) -> None:
        """Once the tracker has had its say: a frame without contrast shows what the clutter is."""
        if vessels_seen and not sight.contrast and self.gauge.unproven:
            self._clutter.forget()  # the run began with the vessels filled
            self.gauge.began_filled()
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

    def _pan(self, behind: Floats, pixel_mm: float, step_s: float | None) -> tuple[Floats, float]:
        """The table's move since the last frame, and its uncertainty."""
        if self._backdrop is None:
            return np.zeros(2), np.inf
        if step_s is None:
            shift_px, correlation = common_shift(self._backdrop, behind, min(behind.shape) // 5)
            moved = np.hypot(*shift_px) * pixel_mm > 2  # less is the breath
            return shift_px * pixel_mm * moved, 0.7 + moved if correlation > 0.3 else np.inf
        shift_px, correlation = common_shift(self._backdrop, behind, int(np.clip(70 * step_s / pixel_mm, 3, 12)))
        distance_mm = np.hypot(*shift_px) * pixel_mm
        if correlation < 0.2:
            return np.zeros(2), min(15 * step_s, 4.0)
        if distance_mm < max(SLOWEST_PAN_MM_S * step_s, 0.3):
            return np.zeros(2), 0.0
        return shift_px * pixel_mm, 0.1 + 0.2 * distance_mm

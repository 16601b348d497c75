"""Decides when to take a roadmap from the images, and when a fuller one should replace it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from guidance.arrays import Pixels
from guidance.coronary.injection import FIRST_LOOK_S
from guidance.coronary.registration import Registration
from guidance.coronary.roadmap.extraction import Vessel, extract_vessels
from guidance.coronary.roadmap.trimming import Trimmer
from guidance.coronary.scene import Sight
from guidance.coronary.vessels import Vessels
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame
from guidance.records import Anatomy, Estimate

SHORTEST_MM = 50.0
GAIN = ((1.2, 2.4), (1.05, 1.35))  # by the seconds of contrast so far: the later, the fewer beats are left
FULL, WASHING_OUT = 0.85, 0.6  # of the injection's peak
FILLING_S, INJECTION_OVER_S = 0.75, 1.0
PATIENCE_S, ASTRAY_S = 0.18, 0.8  # for a new roadmap to be found, and for the old one to be found again
USUAL_FIELD_MM = 160.0  # across the detector, as cardiologists magnify it


def usual_geometry(frame: Frame) -> Geometry:
    """The frame's own geometry, with usual values for whatever it lacks."""
    given, pitch_mm = frame.geometry, USUAL_FIELD_MM / min(frame.pixels.shape)
    if not given.missing:
        return given
    detector_mm = given.source_detector_mm or (given.source_isocentre_mm or 750) / 0.75
    usual = {"primary_deg": 0.0, "secondary_deg": 0.0, "pixel_mm": (pitch_mm, pitch_mm)}
    usual |= {"source_detector_mm": detector_mm, "source_isocentre_mm": 0.75 * detector_mm}
    return given.model_copy(update={name: usual[name] for name in given.missing})


class Mapper:
    """The roadmap of one C-arm position. A new one is made a slice for each frame, while the old one is followed."""

    def __init__(self) -> None:
        self.registration: Registration | None = None
        self._trimmer: Trimmer | None = None
        self._learnt_s = 0.0
        self.begin()

    @property
    def anatomy(self) -> Anatomy | None:
        return self._trimmer.anatomy if self._trimmer else None

    def trimmed(self, result: Estimate, sight: Sight, step_s: float) -> Estimate:
        """An estimate of the whole roadmap, cut down to `anatomy`."""
        if self._trimmer and result["views"]:
            view = result["views"][0]
            if result["state"] == "tracking":
                self._trimmer.hear(np.vstack([line["points_px"] for line in view["branches"]]), sight.evidence, step_s)
            view["branches"] = self._trimmer.cut(view["branches"])
            if "tree" in result:
                result["tree"] = self._trimmer.cut(result["tree"])
        return result

    def begin(self) -> None:
        """Start on a run."""
        self._job: Iterator[Registration | None] | None = None
        self._candidate: Registration | None = None
        self._before: Pixels | None = None
        self._run_s = self._wet_s = self._dry_s = self._astray_s = self._peak = self._taken_rise = 0.0
        self._taken_s = -np.inf

    def watch(self, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> None:
        """Take a frame that the present roadmap, if any, has already been tracked on."""
        self._keep_time(sight, step_s)
        if self._candidate:
            self._try(self._candidate, sight, step_s, r_wave)
        elif not self._job and self._due(sight):
            self._job = self._make(sight, self._before if sight.contrast else None)
            self._taken_s, self._taken_rise = self._run_s, sight.rise
        # Slow frame rates leave time for more slices and have fewer frames to spare, as does having nothing to track.
        for _ in range(int(np.clip(step_s / 0.03, 1, 4)) + (not self.registration)):
            self._candidate = next(self._job, None) if self._job else self._candidate

    def _keep_time(self, sight: Sight, step_s: float) -> None:
        self._run_s += step_s
        self._dry_s = 0.0 if sight.contrast else self._dry_s + step_s
        self._wet_s += step_s * sight.contrast
        self._astray_s = 0.0 if self._followed else self._astray_s + step_s * sight.contrast
        self._learnt_s += step_s * self._followed
        self._peak = max(self._peak, sight.rise)
        if self._dry_s > INJECTION_OVER_S:
            self._wet_s = self._peak = self._taken_rise = 0.0
        if not sight.contrast and not self._followed and sight.rise <= 0:
            self._before = sight.frame.pixels

    @property
    def _followed(self) -> bool:
        lock = self.registration and self.registration.lock
        return bool(lock and lock.tracking and lock.identity.chance > 0.5)

    def _due(self, sight: Sight) -> bool:
        waited_s = self._run_s - self._taken_s
        if not sight.contrast:  # but the run may have begun with the vessels filled
            return not self.registration and not self._wet_s and 0.3 < self._run_s < FIRST_LOOK_S and waited_s > 0.8
        if not self.registration:
            return waited_s > 0.15
        # A tree takes about a second to fill; after that only slow flow or a pan shows more.
        pause_s = np.clip(self._wet_s / 3, 0.3, 1.5) if self._followed else 0.3
        filled = self._wet_s > FILLING_S or sight.rise > 2 * self._taken_rise > 0
        return filled and waited_s > pause_s and sight.rise > FULL * self._peak

    def _make(self, sight: Sight, before: Pixels | None) -> Iterator[Registration | None]:
        image = sight.evidence.image
        found = yield from extract_vessels(sight.frame.pixels, image.pixel_mm / image.binning, before)
        tree = _on_isocentre_plane(found, sight)
        if tree.length_mm > max(SHORTEST_MM, self._length_to_beat_mm()):
            yield None
            vessels = Vessels(tree, "angiogram")
            self._job = None
            yield Registration(vessels)
        self._job = None

    @property
    def _gain(self) -> float:
        """How much fuller a new roadmap must be, since it has to learn the heartbeat afresh."""
        return float(np.interp(max(self._wet_s, self._learnt_s + FILLING_S), *GAIN))

    def _length_to_beat_mm(self) -> float:
        if not self.registration or self._astray_s > ASTRAY_S:
            return 0.0
        lock, length_mm = self.registration.lock, self.registration.vessels.tree.length_mm
        if not (lock and self._followed):
            return 0.7 * length_mm  # a puff that is slow to be recognised must not cost the whole roadmap
        return self._gain * length_mm * float(lock.views[0].placement.in_view.mean())

    def _try(self, candidate: Registration, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> None:
        """The heart has moved on since the picture was taken, so a new roadmap has to be found before it is used."""
        if self.registration and candidate.unsure_s == 0:
            candidate.rhythm = deepcopy(self.registration.rhythm)
        seen = sight if sight.contrast else replace(sight, contrast=True, evidence=sight.evidence.naive())
        candidate.track([seen], step_s, r_wave)
        if self.registration and sight.rise < WASHING_OUT * self._peak:
            self._candidate = None
        elif candidate.lock and candidate.lock.identity.chance > 0.7:
            self._candidate = None
            if not self._followed or _matched_mm(candidate) > self._gain * _matched_mm(self.registration):
                self.registration, self._trimmer, self._learnt_s = candidate, Trimmer(candidate.vessels), 0.0
        elif candidate.unsure_s > PATIENCE_S:
            self._candidate = None


def _matched_mm(registration: Registration | None) -> float:
    fit = registration and registration.lock and registration.lock.views[0].fit
    return fit.matched_mm if fit else 0.0


def _on_isocentre_plane(found: Sequence[Vessel], sight: Sight) -> Tree:
    camera, depth_mm = sight.camera, sight.frame.geometry.source_isocentre_mm
    assert depth_mm
    return Tree(
        tuple(
            Branch(
                f"vessel {index + 1}",
                camera.unproject(vessel.points_px, depth_mm),
                vessel.parent,
                vessel.radius_px * depth_mm / camera.focal_px,
            )
            for index, vessel in enumerate(found)
        )
    )

"""Decides when to take a roadmap from the images, and when a fuller one should replace it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from guidance.arrays import Pixels
from guidance.coronary.injection import FIRST_LOOK_S, WET_RISE
from guidance.coronary.registration import Registration
from guidance.coronary.roadmap.extraction import Vessel, extract_vessels
from guidance.coronary.scene import Sight
from guidance.coronary.vessels import Vessels
from guidance.geometry.carm import Geometry
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame

SHORTEST_MM = 50.0
FULLER = 1.1  # a new roadmap must be this much longer than the one it replaces, which has learnt the beat
PATIENCE_S = 0.5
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
        self.begin()

    def begin(self) -> None:
        """Start on a run."""
        self._job: Iterator[Registration | None] | None = None
        self._candidate: Registration | None = None
        self._before: Pixels | None = None
        self._run_s = self._peak_s = self._peak = self._taken_rise = 0.0
        self._taken_s = -np.inf

    def watch(self, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> None:
        """Take a frame that the present roadmap, if any, has already been tracked on."""
        if not sight.contrast and sight.rise <= 0 and not self._followed:
            self._before, self._peak, self._taken_rise = sight.frame.pixels, 0.0, 0.0
        self._run_s += step_s
        if sight.rise > 1.03 * self._peak:
            self._peak, self._peak_s = sight.rise, self._run_s
        if self._candidate:
            self._try(self._candidate, sight, step_s, r_wave)
        elif not self._job and self._due(sight):
            self._job = self._make(sight, self._before if sight.contrast else None)
            self._taken_s, self._taken_rise = self._run_s, sight.rise
        # Slow frame rates leave time for more slices, and have fewer frames to spare.
        for _ in range(int(np.clip(step_s / 0.03, 1, 4)) if self._job else 0):
            self._candidate = next(self._job, None) if self._job else self._candidate

    @property
    def _followed(self) -> bool:
        lock = self.registration and self.registration.lock
        return bool(lock and lock.tracking and lock.identity.chance > 0.5)

    def _due(self, sight: Sight) -> bool:
        waited_s = self._run_s - self._taken_s
        if not sight.contrast:  # but the run may have begun with the vessels filled
            return (
                not self.registration
                and not self._peak > WET_RISE
                and 0.3 < self._run_s < FIRST_LOOK_S
                and waited_s > 0.8
            )
        if not self._followed:
            return waited_s > 0.25 and sight.rise > 0.6 * self._peak
        at_peak = self._run_s - self._peak_s > 0.12 and sight.rise > 0.9 * self._peak
        fuller = sight.rise > (1.08 if at_peak else 1.6) * self._taken_rise
        return (fuller and waited_s > 0.3) or (at_peak and waited_s > 1.5)  # a pan may have brought more into view

    def _make(self, sight: Sight, before: Pixels | None) -> Iterator[Registration | None]:
        image = sight.evidence.image
        found = yield from extract_vessels(sight.frame.pixels, image.pixel_mm / image.binning, before)
        tree = _on_isocentre_plane(found, sight)
        if tree.length_mm > max(SHORTEST_MM, FULLER * self._length_in_view_mm()):
            vessels = Vessels(tree, "angiogram")
            yield None
            self._job = None
            yield Registration(vessels)
        self._job = None

    def _length_in_view_mm(self) -> float:
        if not (self._followed and self.registration and self.registration.lock):
            return 0.0
        return float(
            self.registration.lock.views[0].placement.in_view.mean() * self.registration.vessels.tree.length_mm
        )

    def _try(self, candidate: Registration, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> None:
        """The heart has moved on since the picture was taken, so a new roadmap has to be found before it is used."""
        if self.registration and candidate.unsure_s == 0:
            candidate.rhythm = deepcopy(self.registration.rhythm)
        seen = sight if sight.contrast else replace(sight, contrast=True, evidence=sight.evidence.naive())
        candidate.track([seen], step_s, r_wave)
        if candidate.lock and candidate.lock.identity.chance > 0.7:
            self.registration, self._candidate = candidate, None
        elif candidate.unsure_s > PATIENCE_S:
            self._candidate = None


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

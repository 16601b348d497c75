"""Decides when to take a roadmap from the images, and when a fuller one should replace it."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from guidance.arrays import Pixels
from guidance.coronary.model.vessels import Vessels
from guidance.coronary.overlay import estimate
from guidance.coronary.registration import Registration
from guidance.coronary.roadmap.extraction import Vessel, extract_vessels
from guidance.coronary.roadmap.heritage import Heritage
from guidance.coronary.roadmap.trial import Moment, Trial, sound
from guidance.coronary.roadmap.trimming import Trimmer
from guidance.coronary.sensing.injection import FIRST_LOOK_S
from guidance.coronary.sensing.scene import Sight
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame
from guidance.records import Anatomy, Estimate
from guidance.work import Work

SHORTEST_MM = 50.0
# The share of a new roadmap that must be new for it to be worth following, by the age of the old one.
WORTH_WHILE = ((0.0, 3.0), (0.1, 0.19))
KEPT = 0.7  # of the old one's length, at the least; its new stretches are not shown yet
FULL = 0.7  # of the injection's peak
FILLING_S, INJECTION_OVER_S = 0.75, 1.0
ASTRAY_S = 0.8  # for the present roadmap to be found again


class Mapper:
    """The roadmap of one C-arm position. A new one is made a slice for each frame, while the old one is followed."""

    def __init__(self) -> None:
        self.registration: Registration | None = None
        self._trimmer: Trimmer | None = None
        # Of the last overlay. It changes only with the next, so that a repeated image can be given the same one.
        self.anatomy: Anatomy | None = None
        self.begin()

    def begin(self) -> None:
        """Start on a run, and let go of the last one's frames."""
        self._job: Iterator[None] | None = None
        self._moments: deque[Moment] = deque()  # since the frame that the job works on
        self._before: Pixels | None = None
        self._run_s = self._wet_s = self._dry_s = self._astray_s = self._peak = self._taken_rise = 0.0
        self._taken_s = -np.inf

    def watch(self, sight: Sight, step_s: float, r_wave: tuple[float, float] | None) -> None:
        """Take a frame that the present roadmap, if any, has already been tracked on."""
        self._keep_time(sight, step_s)
        if self.registration and self._trimmer and not self._trimmer.closed:
            self._trimmer.hear(estimate(self.registration, [sight], 0.0, False), sight, step_s)
        if not self._job and self._due(sight):
            self._taken_s, self._taken_rise = self._run_s, sight.rise
            # Slow frame rates leave time for more slices and have fewer frames to spare, as does having no roadmap.
            self._job = self._make(sight, slices=int(np.clip(step_s / 0.022, 1, 6)) + 2 * (not self.registration))
        if self._job:
            self._moments.append(Moment.of(sight, step_s, r_wave))
            if next(self._job, True):
                self._job, self._moments = None, deque()

    def trimmed(self, result: Estimate) -> Estimate:
        """An estimate of the whole roadmap, cut down to `anatomy`."""
        self.anatomy = self._trimmer.anatomy if self._trimmer else None
        if self._trimmer and result["views"]:
            result["views"][0]["branches"] = self._trimmer.cut(result["views"][0]["branches"])
            if "tree" in result:
                result["tree"] = self._trimmer.cut(result["tree"])
        return result

    def _keep_time(self, sight: Sight, step_s: float) -> None:
        self._run_s += step_s
        self._dry_s = 0.0 if sight.contrast else self._dry_s + step_s
        self._wet_s += step_s * sight.contrast
        self._astray_s = 0.0 if self._followed else self._astray_s + step_s * sight.contrast
        self._peak = max(self._peak, sight.rise)
        if self._dry_s > INJECTION_OVER_S:
            self._wet_s = self._peak = self._taken_rise = 0.0
        if not sight.contrast and not self._followed and sight.rise <= 0:
            self._before = sight.frame.pixels

    @property
    def _followed(self) -> bool:
        return bool(self.registration and sound(self.registration))

    def _due(self, sight: Sight) -> bool:
        waited_s = self._run_s - self._taken_s
        if not sight.contrast:  # but the run may have begun with the vessels filled
            return not self.registration and not self._wet_s and 0.3 < self._run_s < FIRST_LOOK_S and waited_s > 0.8
        if not self.registration:
            return waited_s > 0.15
        # A tree takes about a second to fill; after that only slow flow, another phase or a pan shows more.
        pause_s = np.clip(self._wet_s / 5, 0.3, 1.5) if self._followed else 0.3
        filled = self._wet_s > FILLING_S or sight.rise > 1.6 * self._taken_rise > 0
        return filled and waited_s > pause_s and sight.rise > FULL * self._peak

    def _make(self, sight: Sight, slices: int) -> Iterator[None]:
        """Yields once for each frame."""
        image, before = sight.evidence.image, self._before if sight.contrast else None
        pixel_mm = image.pixel_mm / image.binning
        known, record, heritage = [], None, None
        if self.registration and self.registration.lock and self._trimmer and self._followed:
            whole = estimate(self.registration, [sight], 0.0, False)
            pairs = zip(
                self._trimmer.cut(whole["views"][0]["branches"]), self._trimmer.anatomy["branches"], strict=True
            )
            known = [Vessel(line["points_px"], each["radius_mm"] / pixel_mm, each["parent"]) for line, each in pairs]
            record = self._trimmer.record(whole, sight)
            heritage = Heritage(self.registration.lock, self.registration.rhythm, sight)
        to_beat_mm = self._length_to_beat_mm(known, sight.frame)
        found = yield from _grouped(extract_vessels(sight.frame.pixels, pixel_mm, before, known), slices)
        tree = _on_isocentre_plane(found, sight)
        if tree.length_mm < max(SHORTEST_MM, to_beat_mm):
            return
        if record and record.share_new(sight.mm_from_world(tree.points_mm)) < np.interp(record.age_s, *WORTH_WHILE):
            return
        vessels = Vessels(tree, "angiogram")
        trimmer = Trimmer(vessels)
        if record:
            trimmer.inherit(record, sight.mm_from_world(vessels.points_mm))
        trial = Trial(vessels, trimmer, self._moments, heritage)
        while not trial.over:
            yield
            trial.work()
        if trial.caught_up and trimmer.length_mm > KEPT * to_beat_mm:
            self.registration, self._trimmer = trial.registration, trimmer

    def _length_to_beat_mm(self, shown: list[Vessel], frame: Frame) -> float:
        if not self._trimmer or self._astray_s > ASTRAY_S:
            return 0.0
        if not shown:
            return self._trimmer.length_mm  # a puff that is slow to be recognised must not cost the whole roadmap
        points_px = np.vstack([vessel.points_px for vessel in shown])
        in_view = ((points_px > 0) & (points_px < frame.pixels.shape[::-1])).all(1).mean()
        return float(in_view * self._trimmer.length_mm)


def _grouped(extraction: Work[list[Vessel]], slices: int) -> Generator[None, None, list[Vessel]]:
    try:
        while True:
            for _ in range(slices):
                next(extraction)
            yield
    except StopIteration as end:
        return end.value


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

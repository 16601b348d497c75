"""Keeps the fullest injection at each angle of a live study, and says when they would make a better 3D tree."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from guidance.coronary.reconstruction.aligning import LEAST_SEPARATION_DEG
from guidance.coronary.reconstruction.phases import Cine, frames_to_offer
from guidance.coronary.reconstruction.solving import reconstruct
from guidance.coronary.reconstruction.views import View, features_of, separation_deg
from guidance.coronary.sensing.observation import Instant
from guidance.errors import Refusal
from guidance.geometry.camera import Camera
from guidance.geometry.tree import Tree
from guidance.messages import Frame

LEAST_STEP_S, FEWEST_FRAMES, MOST_FRAMES = 0.055, 6, 90
MOST_VIEWS = 5  # of each tree
SAME_VIEW_DEG = 10.0
PUFF, FULLER = 0.5, 1.15  # in the length of artery: of a tree's fullest injection, and of the last at this angle


@dataclass(frozen=True)
class Injection:
    frames: tuple[Frame, ...] = ()  # those with contrast, at the size that the front end reads
    side: str | None = None
    fullest_mm: float = 0.0

    def turn_deg(self, other: "Injection") -> float:
        return separation_deg(_camera(self.frames[0]), _camera(other.frames[0]))

    def views(self) -> list[View]:
        cine, frames = Cine(), self.frames
        features = [features_of(frame.pixels, _camera(frame)) for frame in frames]
        for each in features:
            cine.add(each)
        r_waves = [index for index, frame in enumerate(frames) if frame.r_wave]
        chosen = frames_to_offer([cine], [frame.time_s for frame in frames], r_waves)
        return [View(cine.traced(features[index]), _camera(frames[index]), index) for index in chosen]


def tree_of(injections: tuple[Injection, ...]) -> Tree | None:
    """It takes seconds. None if they agree on no tree."""
    try:
        return reconstruct({str(index): each.views() for index, each in enumerate(injections)}).tree
    except Refusal:
        return None


@dataclass(eq=False)
class Collection:
    _kept: list[Injection] = field(default_factory=list)
    _present: Injection = Injection()

    def begin(self) -> None:
        """Start on a run."""
        self._kept, self._present = self._with_present(), Injection()

    def add(self, frame: Frame, instant: Instant, side: str | None) -> None:
        """`side` is the tree that the frame is thought to show."""
        view, present = instant.views[0], self._present
        frames = present.frames
        if frame.geometry.missing or not view.contrast or len(frames) >= MOST_FRAMES:
            return
        if frames and frame.time_s - frames[-1].time_s < LEAST_STEP_S:
            return
        small = replace(_shrunk(frame, *view.features.attenuation.shape), r_wave=bool(instant.r_wave))
        if view.artery_mm >= present.fullest_mm or not present.side:
            present = replace(present, side=side, fullest_mm=view.artery_mm)
        self._present = replace(present, frames=(*frames, small))

    def ready(self) -> dict[str, tuple[Injection, ...]]:
        """By side, where there are views enough for depth."""
        kept = self._with_present()
        sides = {side: tuple(each for each in kept if each.side == side) for side in ("left", "right")}
        return {
            side: own
            for side, own in sides.items()
            if any(one.turn_deg(other) >= LEAST_SEPARATION_DEG for one in own for other in own)
        }

    def _with_present(self) -> list[Injection]:
        present = self._present
        if len(present.frames) < FEWEST_FRAMES or not present.side:
            return self._kept
        own = [each for each in self._kept if each.side == present.side]
        rivals = [each for each in own if each.turn_deg(present) < SAME_VIEW_DEG]
        if not rivals and len(own) >= MOST_VIEWS:
            rivals = [min(own, key=lambda each: each.fullest_mm)]
        needed_mm = [FULLER * each.fullest_mm for each in rivals] + [PUFF * each.fullest_mm for each in own]
        if present.fullest_mm < np.max(needed_mm, initial=0):
            return self._kept
        return [each for each in self._kept if each not in rivals] + [present]


def _camera(frame: Frame) -> Camera:
    return frame.geometry.camera(*frame.pixels.shape)


def _shrunk(frame: Frame, rows: int, columns: int) -> Frame:
    geometry, scale = frame.geometry, np.divide(frame.pixels.shape[::-1], (columns, rows))
    update = {"pixel_mm": tuple(scale * geometry.pixel_mm)}
    if geometry.centre_px:
        update["centre_px"] = tuple(np.add(geometry.centre_px, 0.5) / scale - 0.5)
    pixels = cv2.resize(frame.pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    return Frame(frame.index, frame.time_s, pixels, geometry.model_copy(update=update))

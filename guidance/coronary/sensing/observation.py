"""One frame of one view, as the tracker needs it: features in image millimetres, a camera, and the table's move."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.coronary.model.rhythm import Rhythm
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.imaging.drift import without_lines
from guidance.vessels.features import Features

X, Y, TANGENT_X, TANGENT_Y, DIRECTED, RADIUS, PROBABILITY, WORTH = range(8)  # the columns of `centres`
HAZE = (0.18, 0.75)  # the front end's probabilities for no artery and for a sure one
# The log odds gained by explaining a millimetre of artery. A tree lacks many twigs, but hardly a wide vessel.
WORTH_BY_RADIUS = ((0.35, 1.3), (0.2, 1.6))
BLUR_PX = 1.1


@dataclass(frozen=True, eq=False)
class Observation:
    features: Features
    geometry: Geometry
    camera: Camera
    pixel_mm: float  # at the isocentre
    delay_s: float  # after the first view's frame
    live: bool
    angles_assumed: bool

    @property
    def cell_mm(self) -> float:
        """The size of a pixel of the features' maps."""
        return self.pixel_mm * self.features.step_px

    @cached_property
    def centres(self) -> Floats:
        """(n, 8): the candidates for the tree's nodes, about 1 mm apart, in order of Y. A repeated image has none."""
        found, scale = self.features.centres, self.pixel_mm
        points_mm, radius_mm = scale * found.points_px, scale * found.radius_px
        along_mm = np.where(np.abs(found.tangents[:, 0]) > 0.707, points_mm[:, 0], points_mm[:, 1])
        stride = max(round(1 / self.cell_mm), 1)
        kept = ((along_mm / self.cell_mm + 0.25).astype(int) % stride == 0) & (found.probability > HAZE[0]) & self.live
        probability = np.interp(found.probability, HAZE, (0, 1))
        worth = probability * np.interp(radius_mm, *WORTH_BY_RADIUS) * stride * self.cell_mm
        table = np.column_stack([points_mm, found.tangents, found.directed, radius_mm, probability, worth])[kept]
        return table[np.argsort(table[:, Y], kind="stable")].astype(np.float32)

    @cached_property
    def artery_mm(self) -> float:
        return self.features.length_px * self.pixel_mm * self.live

    @cached_property
    def contrast(self) -> bool:
        return self.live and self.features.opacified

    def cells(self, points_mm: Floats) -> Floats:
        """Image millimetres as pixels of the maps."""
        return self.features.map_from_px(points_mm / self.pixel_mm)

    @cached_property
    def smoothed(self) -> tuple[Floats, float]:
        """The attenuation, blurred by BLUR_PX, and the noise that is left in it."""
        image = cv2.GaussianBlur(self.features.attenuation, (7, 7), BLUR_PX)
        curvature = 2 * image[::6, 1:-1:6] - image[::6, :-2:6] - image[::6, 2::6]
        return image, float(np.partition(np.abs(curvature).ravel(), half := curvature.size // 2)[half]) + 5e-4

    @cached_property
    def halved(self) -> tuple[Floats, Floats]:
        """In pixels of twice `cell_mm`: the attenuation, and what lies behind its lines."""
        image = self.smoothed[0][::2, ::2].copy()
        return image, without_lines(image)

    @cached_property
    def lines(self) -> Floats:
        """At that size: the attenuation of all that is narrow and no artery."""
        return (self.halved[0] - self.halved[1]) * (
            1 - cv2.dilate(self.features.maps.lumen[::2, ::2].copy(), np.ones((3, 3)))
        )


@dataclass(frozen=True, eq=False)
class Instant:
    """All views of one moment, and what has happened since the one before."""

    views: tuple[Observation, ...]
    step_s: float
    pans_mm: Floats  # (views, 2): the table's move that the geometry did not report
    slack_mm: Floats  # (views,): its uncertainty; infinite where the scene is not recognised
    r_wave: tuple[float, float] | None  # how long ago one fell that no earlier instant told of, and the uncertainty
    breath: float | None  # the respiration signal, in any unit
    rhythm: Rhythm | None = None  # where it is already known, in place of the track's own

    @property
    def contrast(self) -> bool:
        return any(view.contrast for view in self.views)

    @property
    def artery_mm(self) -> float:
        return max(view.artery_mm for view in self.views)

    def after(self, skipped: "Instant | None") -> "Instant":
        """With what happened before a frame that was not learnt from."""
        if not skipped:
            return self
        r_wave = self.r_wave or (skipped.r_wave and (skipped.r_wave[0] + self.step_s, skipped.r_wave[1]))
        step_s, pans_mm = self.step_s + skipped.step_s, self.pans_mm + skipped.pans_mm
        return Instant(self.views, step_s, pans_mm, self.slack_mm + skipped.slack_mm, r_wave, self.breath, self.rhythm)

"""One frame of one view, as the tracker needs it: features in image millimetres, a camera, and the table's move."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.compiled import kernel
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
BLUR = cv2.getGaussianKernel(7, BLUR_PX, cv2.CV_32F)


@dataclass(frozen=True, eq=False)
class Observation:
    features: Features
    geometry: Geometry
    camera: Camera
    pixel_mm: float  # at the isocentre
    delay_s: float  # after the first view's frame
    live: bool
    angles_assumed: bool

    @cached_property
    def cell_mm(self) -> float:
        """The size of a pixel of the features' maps."""
        return self.pixel_mm * self.features.step_px

    @cached_property
    def centres(self) -> Floats:
        """(n, 8): the candidates for the tree's nodes, about 1 mm apart, in order of Y. A repeated image has none."""
        table = _in_mm(*self.features.centres, self.pixel_mm, self.cell_mm)[: None if self.live else 0]
        return table.take(table[:, Y].argsort(kind="stable"), axis=0)

    @cached_property
    def worth(self) -> float:
        """Of all its centreline points."""
        return float(self.centres[:, WORTH].sum())

    @cached_property
    def artery_mm(self) -> float:
        return self.features.length_px * self.pixel_mm * self.live

    @cached_property
    def contrast(self) -> bool:
        return self.live and self.features.opacified

    @cached_property
    def cell_from_mm(self) -> Floats:
        """The scale and the offset, each across and down, from image millimetres to pixels of the maps."""
        cells = self.features.map_from_px(np.array([[1 / self.pixel_mm], [0.0]]))
        cells[0] -= cells[1]
        return cells

    def cells(self, points_mm: Floats) -> Floats:
        return points_mm * self.cell_from_mm[0] + self.cell_from_mm[1]

    @cached_property
    def smoothed(self) -> tuple[Floats, float]:
        """The attenuation, blurred by BLUR_PX, and the noise that is left in it."""
        image = cv2.sepFilter2D(self.features.attenuation, -1, BLUR, BLUR)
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


@kernel
def _in_mm(
    points_px: Floats,
    tangents: Floats,
    directed: Floats,
    radius_px: Floats,
    probability: Floats,
    pixel_mm: float,
    cell_mm: float,
) -> Floats:
    table, count, stride = np.empty((len(points_px), 8), np.float32), 0, max(round(1 / cell_mm), 1)
    (thin_mm, wide_mm), (if_thin, if_wide) = WORTH_BY_RADIUS
    for k in range(len(table)):
        row, radius_mm = table[count], pixel_mm * radius_px[k]
        row[X], row[Y] = pixel_mm * points_px[k, 0], pixel_mm * points_px[k, 1]
        row[TANGENT_X], row[TANGENT_Y], row[DIRECTED] = tangents[k, 0], tangents[k, 1], directed[k]
        row[RADIUS], row[PROBABILITY] = radius_mm, min((probability[k] - HAZE[0]) / (HAZE[1] - HAZE[0]), 1.0)
        worth = if_thin + (if_wide - if_thin) * min(max((radius_mm - thin_mm) / (wide_mm - thin_mm), 0.0), 1.0)
        row[WORTH] = row[PROBABILITY] * worth * stride * cell_mm
        along_mm = row[X] if abs(tangents[k, 0]) > 0.707 else row[Y]
        count += (int(along_mm / cell_mm + 0.25) % stride == 0) & (probability[k] > HAZE[0])
    return table[:count]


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

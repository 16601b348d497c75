"""The lesions in one frame: dips in each traced artery's width, as measured in the frame's own pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.special import i0e, i1e

from guidance.arrays import Floats, Pixels
from guidance.geometry.curves import arc_length, unit
from guidance.geometry.lesions import Lesion, find_lesions
from guidance.imaging.attenuation import attenuation
from guidance.imaging.sampling import sampled
from guidance.vessels.features import Features
from guidance.vessels.tracing import Vessel

FIELD_MM = 140.0  # the side of a square frame at the heart, where the pixels' size is not known
LEAST_REFERENCE_MM, LEAST_VESSEL_MM = 2.0, 30.0  # a thinner or shorter artery cannot be graded
LEAST_PERCENT, LEAST_LENGTH_MM = 30.0, 3.0  # less is noise
BEFORE_MM, BEYOND_MM = 1.0, 4.0  # of artery that must be seen on each side of the tightest place
SAME_MM = 2.0  # two branches that are traced through one narrowing report it once
LEAST_CENTRE = 0.4  # where the network sees no centreline, the tracing has only bridged a gap
LEAST_COURSE_MM, COURSE_POINTS = 1.8, 40  # a twig seems wide at its fork, but never is again beyond it
SIDE_SAMPLES, CORE_SAMPLES, SHADOW_SAMPLES = 20, 4, 12  # from the axis, in tenths of the vessel's usual radius
CALIBRE_POINTS = 31  # over which that is taken
DIAMETERS_MM = np.linspace(0.4, 12, 117)  # the blur hides any difference between thinner ones
BLUR_MM = 0.35  # of focal spot, detector, motion and the smoothing here together, as a standard deviation


@dataclass(frozen=True, eq=False)
class Stenosis:
    vessel: int  # the index of the one that it lies on
    point_px: Floats  # the tightest place
    lesion: Lesion  # along that vessel in the picture, so a foreshortened one seems shorter


def assumed_pixel_mm(pixels: Pixels) -> float:
    return FIELD_MM / float(np.sqrt(pixels.size))


def find_stenoses(pixels: Pixels, pixel_mm: float, features: Features, vessels: Sequence[Vessel]) -> list[Stenosis]:
    """The tightest first."""
    image = cv2.GaussianBlur(attenuation(pixels), (0, 0), 0.25 * features.step_px)
    centres, found = cv2.dilate(features.maps.centre, np.ones((3, 3))), []
    for index, vessel in enumerate(vessels):
        along_mm = arc_length(vessel.points_px) * pixel_mm
        if along_mm[-1] < LEAST_VESSEL_MM:
            continue
        seen = sampled(centres, features.map_from_px(vessel.points_px)) > LEAST_CENTRE
        diameter_mm = np.where(seen, _diameters_mm(image, pixel_mm, vessel), np.nan)
        for lesion in find_lesions(along_mm, diameter_mm, LEAST_PERCENT):
            flanked = along_mm[seen][0] + BEFORE_MM < lesion.at_mm < along_mm[seen][-1] - BEYOND_MM
            at = np.searchsorted(along_mm, lesion.at_mm)
            course_mm = 2 * vessel.radius_px[at:][:COURSE_POINTS].max() * pixel_mm
            wide = lesion.reference_mm > LEAST_REFERENCE_MM and course_mm > LEAST_COURSE_MM
            if flanked and wide and lesion.length_mm > LEAST_LENGTH_MM:
                found.append(Stenosis(index, vessel.points_px[at], lesion))
    found.sort(key=lambda each: -each.lesion.stenosis_percent)
    return [
        each
        for rank, each in enumerate(found)
        if all(np.linalg.norm(each.point_px - tighter.point_px) * pixel_mm > SAME_MM for tighter in found[:rank])
    ]


def _diameters_mm(image: Floats, pixel_mm: float, vessel: Vessel) -> Floats:
    """That of the round tube whose blurred shadow has the same area for its depth."""
    sample_px = (median_filter(vessel.radius_px, CALIBRE_POINTS, mode="nearest") + 0.25 / pixel_mm) / 10
    normals = unit(gaussian_filter1d(np.gradient(vessel.points_px, axis=0), 2, axis=0))[:, ::-1] * [1, -1]
    across_px = np.outer(sample_px, np.arange(-SIDE_SAMPLES, SIDE_SAMPLES + 1))
    profiles = sampled(image, vessel.points_px[:, None] + across_px[..., None] * normals[:, None])
    profiles = gaussian_filter1d(profiles, 0.7, axis=0)
    sides = np.stack([profiles[:, SIDE_SAMPLES:], profiles[:, SIDE_SAMPLES::-1]])
    sides -= sides[..., -SHADOW_SAMPLES:].min(2).mean(0)[:, None]
    depth = sides[..., : CORE_SAMPLES + 1].max((0, 2)).clip(1e-3)
    # Outwards a shadow only fades. What rises again is a neighbour.
    shadow = np.minimum.accumulate(sides[..., : SHADOW_SAMPLES + 1], axis=2).clip(0)
    width_mm = np.trapezoid(shadow).sum(0) / depth * sample_px * pixel_mm
    spread = (DIAMETERS_MM / (4 * BLUR_MM)) ** 2
    return np.interp(width_mm, np.sqrt(2 * np.pi) * BLUR_MM / (i0e(spread) + i1e(spread)), DIAMETERS_MM)

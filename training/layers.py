"""Labelled layers of attenuation. X-ray shadows add, so any artery can be laid over any background."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from guidance.arrays import Floats, Ints, Mask, Pixels

SIDE_PX = 512
LEVELS = 4096  # attenuation is stored as 16-bit integers, this many to 1
RADIUS_LEVELS = 12  # to a pixel
CENTRE_SIGMA_PX = 1.7
UNNAMED = 255


@dataclass(frozen=True, eq=False)
class Backdrop:
    """Anything but arteries: a chest, devices, or both."""

    shadow: Pixels
    labels: Pixels  # (rows, columns, 4) of 0 to 255: catheter, wire, device unsure, unused
    tips_px: Floats | None  # (n, 2) of catheters; None if there is one whose tip is not known


@dataclass(frozen=True, eq=False)
class Angiogram:
    """An opacified tree and nothing else."""

    shadow: Pixels
    smooth_labels: Pixels  # (rows, columns, 4): lumen, centre, share of the way from ostium to far end, radius
    sharp_labels: Pixels  # (rows, columns, 4): name, flow across and down about 128, artery unsure
    routes_px: list[Floats]  # ways that a wire could take from the ostium


@dataclass(frozen=True, eq=False)
class Centrelines:
    """Points at most a pixel apart."""

    cells_px: Ints  # (n, 2) as column and row
    radius_px: Floats
    name: Ints
    flow: Floats  # (n, 2): unit, or zero where unknown


def stored(attenuation: Floats) -> Pixels:
    """Blurred a little, since it will be sampled at half this size."""
    return (cv2.GaussianBlur(attenuation.astype(np.float32), (0, 0), 0.6) * LEVELS).clip(-32000, 32000).astype(np.int16)


def backdrop(
    shadow: Floats, catheter: Mask | None, wire: Mask | None, unsure: Mask | None, tips_px: Floats | None
) -> Backdrop:
    masks = [np.zeros(shadow.shape, bool) if mask is None else mask for mask in (catheter, wire, unsure, None)]
    return Backdrop(stored(shadow), cv2.GaussianBlur(255 * np.dstack(masks).astype(np.uint8), (3, 3), 0.6), tips_px)


def angiogram(
    shadow: Floats, lumen: Mask, unsure: Mask, along: Floats, lines: Centrelines, routes_px: list[Floats]
) -> Angiogram:
    """Each pixel takes the name, radius and flow of the nearest centreline; where lines cross, of the wider."""
    index = np.full(lumen.shape, -1)
    order = np.argsort(lines.radius_px)
    index[lines.cells_px[order, 1], lines.cells_px[order, 0]] = order
    gap_px, (rows, columns) = distance_transform_edt(index < 0, return_indices=True)
    nearest = index[rows, columns]
    smooth = [
        255 * cv2.GaussianBlur(lumen.astype(np.float32), (3, 3), 0.6),
        255 * np.exp(-0.5 * (gap_px / CENTRE_SIGMA_PX) ** 2),
        255 * along,
        RADIUS_LEVELS * lines.radius_px[nearest],
    ]
    sharp = [lines.name[nearest], 128 + 127 * lines.flow[nearest], 255 * unsure]
    smooth_labels, sharp_labels = (np.dstack(maps).round().clip(0, 255).astype(np.uint8) for maps in (smooth, sharp))
    return Angiogram(stored(shadow), smooth_labels, sharp_labels, routes_px)


def widened(mask: Mask, by_px: float) -> Mask:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5) <= by_px

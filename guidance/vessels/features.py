"""All that the rest of the product knows of one frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.compiled import kernel
from guidance.errors import Refusal
from guidance.imaging.attenuation import attenuation
from guidance.vessels.channels import ARTERIES, FLOW, LOG_RADIUS, NAMES, REGRESSION_GAIN, SIDE_PX, TIP
from guidance.vessels.maps import LOGITS, PROBABILITIES, Maps, given_maps, network_maps

MAP_PIXEL_MM = (0.36, 0.8)  # the network was trained on pixels of about these sizes
LONGEST_MAP_PX = 2 * SIDE_PX
LEAST_PROBABILITY = 0.1
WIDE_PX, LEAST_WIDE, LEAST_THIN = 1.3, 24, 130  # in the maps' pixels: a radius, and two lengths
LEAST_TIP, TIP_REACH_CELLS, MOST_TIPS = 0.15, 3, 2
REGRESSIONS = LOGITS / REGRESSION_GAIN


class Centres(NamedTuple):
    """Points on arteries' centrelines, about one map pixel apart, in order of their rows."""

    points_px: Floats  # (n, 2): the frame's column and row, to a fraction of a pixel
    tangents: Floats  # (n, 2): unit, and downstream as far as that is known
    directed: Floats  # from 0 to 1: how surely the tangent points downstream
    radius_px: Floats
    probability: Floats


@dataclass(frozen=True, eq=False)
class Features:
    """What one frame shows. Nothing in it changes, and it refers to no other frame."""

    shape: tuple[int, int]  # the frame's rows and columns
    attenuation: Floats  # at the maps' size
    maps: Maps
    centres: Centres

    @property
    def step_px(self) -> float:
        """The size of a map's pixel, in the frame's."""
        return max(self.shape) / max(self.attenuation.shape)

    @property
    def length_px(self) -> float:
        """Of opacified artery in view, counting only what is more likely than not."""
        return 1.1 * self.step_px * np.count_nonzero(self.centres.probability > 0.5)

    @property
    def opacified(self) -> bool:
        """An injection shows a wide artery, or in its wash-out many thin ones. A lung's vessels or a rib do neither."""
        probability, wide = self.centres.probability, self.centres.radius_px > WIDE_PX * self.step_px
        counts = np.count_nonzero([wide & (probability > 0.6), probability > 0.75], axis=1)
        return bool((counts >= (LEAST_WIDE, LEAST_THIN)).any())

    def probability(self, of: Literal["artery", "catheter", "device"] = "artery") -> Floats:
        """(rows, columns) at the frame's own size. Devices are catheters, wires, leads and clips."""
        maps = self.maps
        small = {"artery": maps.lumen, "catheter": maps.catheter, "device": np.maximum(maps.catheter, maps.wire)}[of]
        return cv2.resize(small, self.shape[::-1])

    def map_from_px(self, points_px: Floats) -> Floats:
        return (points_px + 0.5) * (np.array(self.attenuation.shape) / self.shape)[::-1] - 0.5

    def arteries_at(self, points_px: Floats) -> Floats:
        """(n, len(ARTERIES)): the log probability of each name, up to a constant for each point."""
        columns, rows = (self.map_from_px(points_px) / 2 + 0.25).astype(int).T
        coarse = self.maps.coarse
        return LOGITS[
            coarse[rows.clip(0, len(coarse) - 1), columns.clip(0, coarse.shape[1] - 1), NAMES:][:, : len(ARTERIES)]
        ]

    @cached_property
    def tips(self) -> Floats:
        """(n, 3): column, row and probability of each catheter's tip, the likeliest first."""
        found: list[list[float]] = []
        heat = cv2.LUT(np.ascontiguousarray(self.maps.coarse[..., TIP]), PROBABILITIES)
        while len(found) < MOST_TIPS and (peak := cv2.minMaxLoc(heat))[1] > LEAST_TIP:
            corner = np.maximum(np.array(peak[3]) - TIP_REACH_CELLS, 0)
            near = heat[corner[1] :, corner[0] :][: 2 * TIP_REACH_CELLS + 1, : 2 * TIP_REACH_CELLS + 1]
            moments = cv2.moments(near * near)
            centre = corner + np.array([moments["m10"], moments["m01"]]) / moments["m00"]
            found.append([*(2 * centre + 1) * self.step_px - 0.5, peak[1]])
            cv2.circle(heat, peak[3], 3 * TIP_REACH_CELLS, 0.0, cv2.FILLED)
        return np.reshape(found, (-1, 3))


def find_features(pixels: Pixels, pixel_mm: float | None = None, probability: Floats | None = None) -> Features:
    """Find the arteries and devices in one X-ray frame.

    Parameters
    ----------
    pixels : (rows, columns) ndarray
        Brightness from 0 up, with vessels dark.
    pixel_mm : float, optional
        The size of a pixel at the heart.
    probability : (rows, columns) ndarray, optional
        Your own map of vessels, from 0 to 1, in the network's place.

    Examples
    --------
    >>> import guidance
    >>> features = guidance.find_features(guidance.read_run("run.dcm").frames[-1])
    >>> features.opacified, features.probability("artery").shape
    (True, (256, 256))
    """
    rows, columns = pixels.shape
    step_px = np.sqrt(rows * columns) / SIDE_PX
    if pixel_mm:
        step_px = np.clip(step_px * pixel_mm, *MAP_PIXEL_MM) / pixel_mm
    step_px = max(step_px, max(rows, columns) / LONGEST_MAP_PX)
    size = max(round(columns / step_px), 8), max(round(rows / step_px), 8)
    image = attenuation(pixels, size)
    if probability is None:
        maps = network_maps(image)
    elif probability.shape != pixels.shape or not 0 <= probability.min() <= probability.max() <= 1:
        raise Refusal(f"the vessel probabilities must have the frame's shape, {pixels.shape}, and lie from 0 to 1")
    else:
        maps = given_maps(cv2.resize(probability.astype(np.float32), size, interpolation=cv2.INTER_AREA))
    found = _centres(cv2.GaussianBlur(maps.centre, (3, 3), 0.6), maps.centre, maps.coarse, REGRESSIONS)
    scale = np.array([columns, rows]) / size
    centres = Centres(
        (found[:, :2] + 0.5) * scale - 0.5,
        found[:, 2:4].copy(),
        found[:, 4].copy(),
        found[:, 5] * scale.mean(),
        found[:, 6].copy(),
    )
    for array in (image, *centres):
        array.flags.writeable = False
    return Features((rows, columns), image, maps, centres)


@kernel
def _centres(smooth: Floats, centre: Floats, coarse: Pixels, values: Floats) -> Floats:
    """Where the slope across a ridge vanishes (Steger, IEEE TPAMI 20:113, 1998), with the coarse maps read there."""
    rows, columns = smooth.shape
    found, count = np.empty((rows * columns // 3, 7)), 0
    for y in range(1, rows - 1):
        above, here, below = smooth[y - 1], smooth[y], smooth[y + 1]
        for x in range(1, columns - 1):
            if here[x] < 0.8 * LEAST_PROBABILITY or centre[y, x] < LEAST_PROBABILITY or count == len(found):
                continue
            xx, yy = 2 * here[x] - here[x - 1] - here[x + 1], 2 * here[x] - above[x] - below[x]
            before, after = (here[x - 1], here[x + 1]) if xx > yy else (above[x], below[x])
            if here[x] <= before or here[x] < after:
                continue
            xy = (above[x + 1] + below[x - 1] - above[x - 1] - below[x + 1]) / 4
            across = (xx + yy) / 2 + np.sqrt((xx - yy) ** 2 / 4 + xy * xy)
            nx, ny = (across - yy, xy) if xx > yy else (xy, across - xx)
            size = np.sqrt(nx * nx + ny * ny) + 1e-12
            # The ridge is nearly a Gaussian, whose logarithm is a parabola.
            rise, fall = np.log(here[x] / (before + 1e-6)), np.log(here[x] / (after + 1e-6))
            offset = min(max((rise - fall) / (2 * (rise + fall) + 1e-9), -0.5), 0.5)
            cell, row = coarse[y >> 1, x >> 1], found[count]
            along = (nx * values[cell[FLOW + 1]] - ny * values[cell[FLOW]]) / size
            sign = 1 / size if along >= 0 else -1 / size
            row[0], row[1] = x + offset * (xx > yy), y + offset * (xx <= yy)
            row[2], row[3], row[4] = -ny * sign, nx * sign, min(abs(along), 1.0)
            row[5], row[6] = np.exp(values[cell[LOG_RADIUS]]), min(centre[y, x] * (1.1 + 0.7 * offset * offset), 1.0)
            count += 1
    return found[:count]

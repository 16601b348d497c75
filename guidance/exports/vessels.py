"""A picture of what the front end found in one frame: each artery's lumen in its own colour, and devices in orange."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from guidance.arrays import Pixels
from guidance.display.greys import greys
from guidance.formats.output import png, write_whole
from guidance.vessels.channels import ARTERIES
from guidance.vessels.features import Features
from guidance.vessels.stenoses import Stenosis
from guidance.vessels.tracing import Vessel

COLOURS = (
    (255, 110, 110),
    (255, 255, 255),
    (26, 255, 213),
    (255, 235, 90),
    (110, 170, 255),
    (255, 140, 255),
    (170, 255, 120),
)
DEVICE = (255, 150, 40)
LESION = (255, 255, 255)
LEAST_SIDE_PX, SUBPIXEL_BITS = 1024, 4


def save_picture(
    pixels: Pixels, features: Features, vessels: Sequence[Vessel], stenoses: Sequence[Stenosis], path: Path
) -> None:
    scale = max(LEAST_SIDE_PX / max(pixels.shape), 1)
    grey = cv2.resize(greys(pixels), None, fx=scale, fy=scale)
    tint = 0.6 * cv2.resize(features.probability("device").astype(np.float32), grey.shape[::-1])
    picture = cv2.merge([cv2.blendLinear(grey, np.full_like(grey, level), 1 - tint, tint) for level in DEVICE])
    for vessel in vessels:
        line = (vessel.points_px + 0.5) * scale - 0.5
        across = np.gradient(line, axis=0)[:, ::-1] * [1, -1]
        across *= (scale * vessel.radius_px / (np.linalg.norm(across, axis=1) + 1e-9))[:, None]
        for stretch in np.split(np.arange(len(line)), np.flatnonzero(np.diff(vessel.artery)) + 1):
            edges = [((line + side * across)[stretch] * 2**SUBPIXEL_BITS).astype(np.int32) for side in (-1, 1)]
            cv2.polylines(picture, edges, False, COLOURS[vessel.artery[stretch[0]]], 1, cv2.LINE_AA, SUBPIXEL_BITS)
        if vessel.parent < 0:
            cv2.circle(picture, line[0].astype(int).tolist(), 8, COLOURS[vessel.artery[0]], 2, cv2.LINE_AA)
    for each in stenoses:
        column, row = ((each.point_px + 0.5) * scale).astype(int).tolist()
        cv2.circle(picture, (column, row), 18, LESION, 1, cv2.LINE_AA)
        label = f"{each.lesion.stenosis_percent:.0f}%"
        cv2.putText(picture, label, (column + 22, row), cv2.FONT_HERSHEY_SIMPLEX, 0.6, LESION, 1, cv2.LINE_AA)
    for row, artery in enumerate(sorted({int(index) for vessel in vessels for index in vessel.artery})):
        name, at = ARTERIES[artery] or "unnamed", (12, len(picture) - 14 - 26 * row)
        cv2.putText(picture, name, at, cv2.FONT_HERSHEY_SIMPLEX, 0.7, COLOURS[artery], 1, cv2.LINE_AA)
    write_whole(path, png(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)))

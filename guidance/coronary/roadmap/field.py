"""The part of an image that the X-ray beam reaches."""

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.imaging.attenuation import Attenuation
from guidance.imaging.ridges import Level

SHUTTER_STEP = 0.18  # in attenuation over about 4 mm, along most of a side
DEEPEST_SHUTTER = 0.27
LETTER_STEP, LETTER_MARGIN = 0.3, 0.15
BLACK_BELOW_USUAL, BLACK_SPREAD = 1.0, 0.2


def clearance_mm(points_mm: Floats, attenuation: Attenuation, coarse: Level) -> Floats:
    """How far each point lies inside the image, the collimator's shutters and any black surround; 0 on text."""
    image = coarse.smooth
    black = image > max(np.median(image[::4, ::4]) + BLACK_BELOW_USUAL, image.max() - BLACK_SPREAD)
    lit = 1 - cv2.morphologyEx(black.astype(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    for turns in range(4):
        np.rot90(lit, turns)[: _shutter_depth(np.rot90(image, turns)) + 1] = 0
    distances = cv2.distanceTransform(lit, cv2.DIST_L2, 3)
    lettered = cv2.resize(_lettering(attenuation.values), lit.shape[::-1]) > 0
    distances[lettered & (distances < LETTER_MARGIN * min(lit.shape))] = 0
    columns, rows = np.clip(points_mm / coarse.pixel_mm + 0.5, 0, np.array(image.shape[::-1]) - 1).astype(int).T
    return distances[rows, columns] * coarse.pixel_mm


def _lettering(values: Floats) -> Pixels:
    """Around strokes that are thin, nearly white, and far brighter than what lies beside them."""
    square = np.ones((5, 5), np.uint8)
    letters = (cv2.morphologyEx(values, cv2.MORPH_BLACKHAT, square) > LETTER_STEP) & (values < values.min() + 0.15)
    return cv2.dilate(letters.astype(np.uint8), square, iterations=2)


def _shutter_depth(image: Floats) -> int:
    """How many rows at the top a shutter hides."""
    edge = image[: int(DEEPEST_SHUTTER * len(image)) + 5, ::4]
    steps = np.sort(edge[:-4] - edge[4:], axis=1)[:, edge.shape[1] // 3]
    return int(steps.argmax()) + 1 if steps.max() > SHUTTER_STEP else 0

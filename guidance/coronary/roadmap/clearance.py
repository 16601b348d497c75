"""Where in a picture a line may be a vessel: inside the beam, and not on burnt-in text."""

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.imaging.attenuation import Attenuation
from guidance.imaging.field import Field
from guidance.imaging.ridges import Level

LETTER_STEP, LETTER_MARGIN = 0.3, 0.15


def clearance_mm(points_mm: Floats, attenuation: Attenuation, coarse: Level) -> Floats:
    """How far each point lies inside the field; 0 on text."""
    clear_px = Field(coarse.smooth).clearance_px
    lettered = cv2.resize(_lettering(attenuation.values), clear_px.shape[::-1]) > 0
    clear_px[lettered & (clear_px < LETTER_MARGIN * min(clear_px.shape))] = 0
    columns, rows = np.clip(points_mm / coarse.pixel_mm + 0.5, 0, np.array(clear_px.shape[::-1]) - 1).astype(int).T
    return clear_px[rows, columns] * coarse.pixel_mm


def _lettering(values: Floats) -> Pixels:
    """Around strokes that are thin, nearly white, and far brighter than what lies beside them."""
    square = np.ones((5, 5), np.uint8)
    letters = (cv2.morphologyEx(values, cv2.MORPH_BLACKHAT, square) > LETTER_STEP) & (values < values.min() + 0.15)
    return cv2.dilate(letters.astype(np.uint8), square, iterations=2)

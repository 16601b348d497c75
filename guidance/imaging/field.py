"""The part of an image that the X-ray beam reaches. The rest is fixed to the detector, not to the patient."""

from functools import cached_property

import cv2
import numpy as np

from guidance.arrays import Floats

SHUTTER_STEP = 0.18  # in attenuation over about 4 mm, along most of a side
DEEPEST_SHUTTER = 0.27
BLACK_BELOW_USUAL, BLACK_SPREAD = 1.0, 0.2
PENUMBRA_PX = 3


class Field:
    """Found in an attenuation image of about 1 mm pixels, and valid for others of that size."""

    def __init__(self, image: Floats) -> None:
        black = image > max(np.median(image[::4, ::4]) + BLACK_BELOW_USUAL, image.max() - BLACK_SPREAD)
        lit = 1 - cv2.morphologyEx(black.astype(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
        for turns in range(4):
            np.rot90(lit, turns)[: _shutter_depth(np.rot90(image, turns)) + 1] = 0
        # How far each pixel lies inside the image, the collimator's shutters and any black surround.
        self.clearance_px: Floats = cv2.distanceTransform(lit, cv2.DIST_L2, 3)

    @cached_property
    def _open(self) -> tuple[Floats, Floats]:
        inside = (self.clearance_px > PENUMBRA_PX).astype(np.float32)
        return inside, inside / (_blurred(inside) + 1e-6)

    def band_pass(self, image: Floats) -> Floats:
        """Takes away the brightness and its slope, which change with the dose, and all that is outside the field."""
        inside, over_share = self._open
        shown = image * inside
        return shown - _blurred(shown) * over_share


def _blurred(image: Floats) -> Floats:
    return cv2.blur(cv2.blur(image, (11, 11)), (11, 11))


def _shutter_depth(image: Floats) -> int:
    """How many rows at the top a shutter hides."""
    edge = image[: int(DEEPEST_SHUTTER * len(image)) + 5, ::4]
    steps = np.sort(edge[:-4] - edge[4:], axis=1)[:, edge.shape[1] // 3]
    return int(steps.argmax()) + 1 if steps.max() > SHUTTER_STEP else 0

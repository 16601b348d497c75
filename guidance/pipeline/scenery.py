"""Notices that the C-arm has moved when nothing says so, from the ribs, spine and diaphragm behind the vessels."""

from collections import deque

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.geometry.carm import Geometry
from guidance.messages import Frame

SIDE_PX = 64
MARGIN_PX = 8  # leaves out the collimator, and is also how far a pan may carry the picture in one step
KEPT, KEPT_EVERY_S = 120, 0.25
ESTABLISHED = 5  # images; one alone may be a logo, or the last patient's held image
# The least correlation that counts as the same view. Between runs the C-arm has had time to turn. Within one it has
# not, while contrast and the table change the picture fast, so there only a plain cut is believed.
SAME_IN_A_RUN, SAME_AFTER_A_PAUSE = 0.42, 0.7


class Scenery:
    """What one view has looked like under its present geometry."""

    def __init__(self) -> None:
        self._geometry: Geometry | None = None
        self._kept: deque[Floats] = deque(maxlen=KEPT)
        self._kept_s = 0.0
        self._last: Floats | None = None
        self._vouched: Pixels | None = None
        self._images = 0
        self._changed = False

    def has_changed(self, frame: Frame, stated: bool, after_pause: bool) -> bool:
        """`stated` means that the geometry has been given since the last image, so that it vouches for this one."""
        if frame.geometry != self._geometry or (stated and self._changed):
            self._kept.clear()
            self._geometry, self._last, self._vouched = frame.geometry, None, None
            self._images, self._changed = 0, False
        if stated or frame.geometry.primary_deg is None:
            self._vouched = frame.pixels  # looked at only if the statements stop
            self._images += 1
            return False
        if self._vouched is not None:
            self._last, self._vouched = _background(self._vouched), None
        picture = _background(frame.pixels)
        if picture.std() < 1e-4:  # the beam is off
            return self._changed
        if self._images >= ESTABLISHED:
            needed = SAME_AFTER_A_PAUSE if after_pause or self._changed else SAME_IN_A_RUN
            known = (earlier for earlier in (self._last, *reversed(self._kept)) if earlier is not None)
            self._changed = not any(_likeness(earlier, picture) >= needed for earlier in known)
        if not self._changed:
            self._last = picture
            self._images += 1
            if not self._kept or abs(frame.time_s - self._kept_s) >= KEPT_EVERY_S:
                self._kept.append(picture)
                self._kept_s = frame.time_s
        return self._changed


def _background(pixels: Pixels) -> Floats:
    """Small, with the vessels closed over, and free of exposure and shading."""
    coarse = cv2.resize(pixels, (4 * SIDE_PX, 4 * SIDE_PX), interpolation=cv2.INTER_NEAREST)
    small = cv2.resize(coarse.astype(np.float32), (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
    closed = cv2.morphologyEx(np.log(small + 0.05 * small.mean() + 1), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    inner = closed[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    return np.asarray(cv2.GaussianBlur(inner, (0, 0), 0.7) - cv2.GaussianBlur(inner, (0, 0), 3), np.float32)


def _likeness(earlier: Floats, later: Floats) -> float:
    centre = later[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    return float(cv2.matchTemplate(earlier, centre, cv2.TM_CCOEFF_NORMED).max())

"""The lines that stay where they are through a run, as ribs and the spine do. An artery comes, and beats."""

from dataclasses import dataclass

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.coronary.sensing.observation import Instant, Observation

WIDEST_PX, SLACK_PX = 9, 3  # of the maps: a line's width, and how far the breath may carry a rib
CORE = 0.06  # the least attenuation in the middle of a wide lumen, which may be too wide for a line
SETTLED_S = 0.6  # in a run that starts filled, the arteries have moved aside by then


@dataclass(frozen=True, eq=False)
class Backdrop:
    """The least attenuation of lines in all frames so far, as if the table were still, and as it seems to move.

    The breath can pass for the table's move. Whichever of the two is wrong wears away to nothing.
    """

    still: Floats
    carried: Floats
    age_s: float
    unmoved_px: Floats  # it is carried by whole pixels, so as to stay sharp

    @classmethod
    def after(cls, last: "Backdrop | None", instant: Instant) -> "Backdrop":
        view = instant.views[0]
        now = cv2.dilate(_lines(view), np.ones((SLACK_PX, SLACK_PX)))
        step_s = instant.step_s if view.contrast else SETTLED_S
        if not last or last.still.shape != now.shape:
            # A wide artery may never leave its place altogether.
            now[cv2.dilate(_wide_cores(view), np.ones((WIDEST_PX, WIDEST_PX))) * view.contrast > 0] = 0
            return cls(now, now, step_s, np.zeros(2))
        by_px = last.unmoved_px + instant.pans_mm[0] / view.cell_mm
        move = np.c_[np.eye(2), by_px.round()]
        carried = cv2.warpAffine(last.carried, move, now.shape[::-1], flags=cv2.INTER_NEAREST, borderValue=(9.0,))
        return cls(np.minimum(now, last.still), np.minimum(now, carried), last.age_s + step_s, by_px - by_px.round())


def contrast_in(view: Observation, backdrop: Backdrop | None) -> Floats:
    """The attenuation of the frame's lines, less what is always there."""
    lines = np.maximum(_lines(view), CORE * _wide_cores(view))
    if not backdrop or backdrop.age_s < SETTLED_S:
        return lines
    return lines - np.maximum(backdrop.still, backdrop.carried)


def _wide_cores(view: Observation) -> Floats:
    return (cv2.erode(view.features.maps.lumen, np.ones((4, 4))) > 0.5).astype(np.float32)


def _lines(view: Observation) -> Floats:
    return cv2.morphologyEx(view.smoothed[0], cv2.MORPH_TOPHAT, np.ones((WIDEST_PX, WIDEST_PX)))

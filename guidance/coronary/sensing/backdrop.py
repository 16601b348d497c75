"""The lines that stay where they are through a run, as ribs and the spine do. An artery comes, and beats."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from guidance.arrays import Floats, Ints
from guidance.vessels.features import Centres, Features

WIDEST_PX, SLACK_PX = 9, 3  # of the maps: a line's width, and how far the breath may carry a rib
SETTLED_FRAMES = 9  # in a run that starts filled, the arteries have moved aside by then
# The attenuation over the backdrop's of a line with no contrast and of one that surely has, over the main arteries'.
FILLED = (0.1, 0.3)
MAIN = (0.06, 0.18)  # the least and the most that theirs is taken to be
WORN = 1.5  # the least of many noisy, ill-aligned frames is this much too little
CATHETER = (0.25, 0.55)  # its probability, for a line to be doubted and to be left out
SWEPT_MEMORY = 0.95  # from frame to frame
CORE = 0.06  # the least attenuation in the middle of a lumen, which may be too wide to count as a line


@dataclass(frozen=True, eq=False)
class Backdrop:
    """The least attenuation of lines in all frames so far, as if the table were still, and as it seems to move.

    The breath can pass for the table's move. Whichever of the two is wrong wears away to nothing.
    """

    still: Floats
    carried: Floats
    swept: Floats  # the most attenuation of catheters and leads, which sway, just before the contrast; carried too
    frames: int  # one with no contrast is worth SETTLED_FRAMES
    unmoved_px: Floats  # it is carried by whole pixels, so as to stay sharp

    @classmethod
    def after(cls, last: "Backdrop | None", features: Features, pan_px: Floats | float = 0.0) -> "Backdrop":
        """`pan_px` is in the maps' pixels."""
        now = cv2.dilate(_lines(features), np.ones((SLACK_PX, SLACK_PX)))
        maps, opacified = features.maps, features.opacified
        frames = 1 if opacified else SETTLED_FRAMES
        devices = np.zeros_like(now) if opacified else now * (np.maximum(maps.catheter, maps.wire) > CATHETER[0])
        if not last or last.still.shape != now.shape:
            # A wide artery may never leave its place altogether.
            now[cv2.dilate(_cores(features), np.ones((WIDEST_PX, WIDEST_PX))) * opacified > 0] = 0
            return cls(now, now, devices, frames, np.zeros(2))
        by_px = last.unmoved_px + pan_px
        move, size = np.c_[np.eye(2), by_px.round()], now.shape[::-1]
        carried, swept = (
            cv2.warpAffine(image, move, size, flags=cv2.INTER_NEAREST, borderValue=(border,))
            for image, border in ((last.carried, 9.0), (last.swept, 0.0))
        )
        swept = swept if opacified else np.maximum(devices, SWEPT_MEMORY * swept)
        return cls(
            np.minimum(now, last.still), np.minimum(now, carried), swept, last.frames + frames, by_px - by_px.round()
        )

    def lines(self, where: tuple[Ints | slice, ...] = ()) -> Floats:
        """Their attenuation, as far as it is known yet."""
        least = np.maximum(self.still[where], self.carried[where])
        return np.maximum(WORN * least, self.swept[where]) * (self.frames >= SETTLED_FRAMES)

    def lines_at(self, cells: Floats) -> Floats:
        return self.lines(tuple(cells[:, ::-1].round().astype(int).clip(0, np.array(self.still.shape) - 1).T))


class Contrast:
    """Where a frame's lines are darker than its backdrop, and are no catheter."""

    def __init__(self, features: Features, backdrop: Backdrop | None) -> None:
        self._features, self._added = features, np.maximum(_lines(features), CORE * _cores(features))
        if backdrop and backdrop.still.shape == self._added.shape:
            self._added -= backdrop.lines()
        self._main = np.percentile(np.r_[self._added[features.maps.centre > 0.6], 0], 75).clip(*MAIN)

    def at(self, points_px: Floats) -> Floats:
        """From 0 to 1. What a pan has carried out of the picture is given the benefit of the doubt."""
        cells = self._features.map_from_px(points_px).T[::-1]
        added = np.interp(map_coordinates(self._added, cells, order=1, cval=1.0) / self._main, FILLED, (0, 1))
        return added * np.interp(map_coordinates(self._features.maps.catheter, cells, order=1), CATHETER, (1, 0))

    @property
    def centres(self) -> Centres:
        """The frame's, each as likely as there is contrast in it."""
        centres = self._features.centres
        return centres._replace(probability=centres.probability * self.at(centres.points_px))


def _cores(features: Features) -> Floats:
    return (cv2.erode(features.maps.lumen, np.ones((4, 4))) > 0.5).astype(np.float32)


def _lines(features: Features) -> Floats:
    smooth = cv2.GaussianBlur(features.attenuation, (7, 7), 1.1)
    return cv2.morphologyEx(smooth, cv2.MORPH_TOPHAT, np.ones((WIDEST_PX, WIDEST_PX)))

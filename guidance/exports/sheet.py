"""The views of an instant side by side at one size, for formats whose frames must all be alike."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Pixels
from guidance.display.drawing import fuse
from guidance.exports.result import Result

LEAST_SIDE_PX = 768  # colour is stored at half resolution, which would wash out the lines on a smaller picture
GREATEST_SIDE_PX = 1024
PAUSE_S = 0.5  # stands for the time between runs


@dataclass
class Sheet:
    """The first instant sets the size. Later ones are fitted inside it, on black."""

    rows: int = 0
    columns: int = 0
    time_s: float = 0.0  # of the last instant drawn, with the runs end to end
    _last: tuple[int, float] | None = None

    def draw(self, result: Result) -> Pixels:
        """(rows, columns, 3) RGB; both sides are even."""
        overlay, shapes = result.overlay, [view.pixels.shape for view in result.views]
        if self._last is None:
            longest = max(shapes[0])
            scale = min(max(longest, LEAST_SIDE_PX), GREATEST_SIDE_PX) / longest
            self.rows, self.columns = (2 * round(side * scale / 2) for side in shapes[0])
            self.columns *= len(shapes)
        else:
            run, time_s = self._last
            self.time_s += overlay["time_s"] - time_s if overlay["run"] == run else PAUSE_S
        self._last = overlay["run"], overlay["time_s"]

        sheet = np.zeros((self.rows, self.columns, 3), np.uint8)
        room = self.columns // len(shapes)
        for index, (rows, columns) in enumerate(shapes):
            scale = min(self.rows / rows, room / columns)
            picture = fuse(result.views[index].pixels, overlay, result.anatomy, index, scale=scale)
            top, left = (self.rows - picture.shape[0]) // 2, index * room + (room - picture.shape[1]) // 2
            sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
        return sheet

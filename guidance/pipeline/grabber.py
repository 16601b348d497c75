"""From a captured monitor picture to the X-ray image within it."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from guidance.arrays import Pixels
from guidance.errors import Refusal

FAINTEST_TEXT = 40  # grey levels
STROKE_PX = 4  # the least by which one digit differs from another

Start = Annotated[int, Field(ge=0)]
Extent = Annotated[int, Field(gt=0)]
Box = tuple[Start, Start, Extent, Extent]  # left, top, width and height in the captured picture


class Grabber(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    size_px: tuple[Extent, Extent]  # width and height of the picture that the boxes were measured on
    crop: Box | None = None
    masks: tuple[Box, ...] = ()
    angles: Box | None = None  # where the monitor prints the C-arm's angles
    flip_columns: bool = False
    flip_rows: bool = False
    invert: bool = False  # for a monitor that shows vessels bright

    @model_validator(mode="after")
    def _boxes_fit(self) -> Self:
        for left, top, width, height in filter(None, (self.crop, self.angles, *self.masks)):
            if left + width > self.size_px[0] or top + height > self.size_px[1]:
                raise ValueError(f"the box {[left, top, width, height]} is not inside size_px {list(self.size_px)}")
        return self

    def cut(self, captured: Pixels) -> Pixels:
        """A copy that holds nothing from outside the crop or under a mask."""
        if captured.shape[::-1] != self.size_px:
            raise Refusal(
                f"the grabber's picture is {list(captured.shape[::-1])} and its size_px is {list(self.size_px)}, "
                "so its crop and masks would be in the wrong places"
            )
        left, top, width, height = self.crop or (0, 0, *self.size_px)
        pixels = captured[top : top + height, left : left + width].copy()
        for mask_left, mask_top, mask_width, mask_height in self.masks:
            rows = np.clip([mask_top - top, mask_top - top + mask_height], 0, height)
            columns = np.clip([mask_left - left, mask_left - left + mask_width], 0, width)
            _fill(pixels, *rows, *columns)
        if self.invert:
            pixels = ~pixels
        return np.ascontiguousarray(pixels[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1])


class PrintedAngles:
    """Watches the angles that the monitor prints. It reads no digits: it only sees that they have changed."""

    def __init__(self, box: Box) -> None:
        left, top, width, height = box
        self._place = np.s_[top : top + height, left : left + width]
        self._vouched: Pixels | None = None

    def have_changed(self, captured: Pixels, stated: bool) -> bool:
        """Since the last picture with which the geometry was `stated`."""
        text = captured[self._place].astype(np.int32)
        if stated or self._vouched is None:
            self._vouched = text
        contrast = max(np.ptp(text), np.ptp(self._vouched), FAINTEST_TEXT)
        return bool(np.count_nonzero(np.abs(text - self._vouched) > contrast / 2) >= STROKE_PX)


def _fill(pixels: Pixels, top: int, bottom: int, left: int, right: int) -> None:
    """With the grey around the box, because a black bar would look like a vessel."""
    if top == bottom or left == right:
        return
    around = [
        pixels[max(top - 1, 0) : top, left:right],
        pixels[bottom : bottom + 1, left:right],
        pixels[top:bottom, max(left - 1, 0) : left],
        pixels[top:bottom, right : right + 1],
    ]
    rim = np.concatenate([side.ravel() for side in around])
    pixels[top:bottom, left:right] = np.median(rim) if len(rim) else 0
